"""A write lands where eager mode puts it, and autograd learns of it."""

import greenroom
import numpy as np
import onnx
import pytest
import torch
from eager_twin import assert_same_as_eager, compile_whole, randn
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::greenroom.torch.FallbackWarning")


@pytest.mark.parametrize(
    "write", [torch.Tensor.neg_, lambda a: a.data.add_(1), lambda a: torch._foreach_mul_([a], 2)]
)
def test_inputs_that_overlap_only_in_some_calls(write):
    def function(a, b):
        write(a)
        return b * 2

    def calls(function):
        memory = torch.arange(8.0)
        seconds = [torch.ones(4), memory[2:6], memory[4:], torch.from_numpy(memory.numpy()[1:5])]
        return [function(memory[:4], second) for second in seconds], memory

    torch.testing.assert_close(calls(compile_whole(function)), calls(function))


def test_a_write_to_an_expanded_input():
    one = torch.ones(1)
    assert compile_whole(lambda a: a.zero_() + 2)(one.expand(3)).tolist() == [2, 2, 2]
    assert one == 0


def test_a_write_between_the_elements_of_an_input():
    def fill(x):
        x.as_strided((3,), (1,)).fill_(5)
        return x.sum()

    ours, theirs = torch.zeros(6), torch.zeros(6)
    assert compile_whole(fill)(ours[::3]) == fill(theirs[::3])
    assert torch.equal(ours, theirs)


def test_attention_reads_a_view_that_was_written_to_and_its_result_may_be_written():
    def attend(x):
        y = x.sin().mul_(2)
        return torch.nn.functional.scaled_dot_product_attention(x[:1], x[1:], y[1:, :, :3]).neg_()

    assert_same_as_eager(attend, randn(2, 5, 4))


def test_a_checkpointed_draw_of_pytorchs_is_the_same_in_the_backward_pass():
    x = torch.ones(64, requires_grad=True)
    scale = lambda x: x * torch.randint(1, 1000, x.shape)  # noqa: E731
    y = compile_whole(lambda x: checkpoint(scale, x, use_reentrant=False))(x)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


def test_a_session_that_writes_into_a_saved_tensor_tells_autograd():
    text = '<ir_version: 10, opset_import: ["": 21]> g (float[2] x) => (float[2] y) { y = Abs(x) }'
    session, x = greenroom.Session(onnx.parser.parse_model(text)), np.ones(2, np.float32)
    saved = torch.zeros(2)
    loss = saved @ torch.ones(2, requires_grad=True)
    session.run([x], outputs=[saved])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(greenroom.InvalidArgumentError, match="negated"):
        session.run([x], outputs=[torch._neg_view(saved)])
