"""Whole models under torch.compile, with no fallback op."""

import copy
import functools

import pytest
import torch
import training_workloads
from eager_twin import compile_whole
from kinks import holds_on_some_draw
from training_workloads import Logits, TrainingWorkload, token_loss

pytestmark = pytest.mark.filterwarnings("error::greenroom.torch.FallbackWarning")


def llama():
    import transformers

    config = transformers.LlamaConfig(
        num_hidden_layers=2,
        hidden_size=32,
        intermediate_size=48,
        num_attention_heads=4,
        num_key_value_heads=2,
        vocab_size=64,
        use_cache=False,
    )
    model = Logits(transformers.LlamaForCausalLM(config))
    return TrainingWorkload(model, token_loss, lambda g: torch.randint(64, (2, 2, 12), generator=g))


def mobilenet_v2():
    import torchvision

    blocks = [[1, 16, 1, 1], [6, 24, 2, 2], [6, 32, 2, 2]]
    model = torchvision.models.MobileNetV2(10, 0.5, blocks, dropout=0.0)
    torch.nn.init.kaiming_normal_(model.classifier[1].weight)

    def draw(generator):
        return torch.randn(4, 3, 32, 32, generator=generator), torch.arange(4)

    return TrainingWorkload(model, torch.nn.functional.cross_entropy, draw)


def build(name):
    if name in training_workloads.TRAINING_WORKLOADS:
        return training_workloads.build(name, reduced=True)
    torch.manual_seed(0)
    return {"llama": llama, "mobilenet_v2": mobilenet_v2}[name]()


def one_step(workload, model, call, dtype=torch.float32, draw=0):
    """The output, the gradients and the buffers, by name."""
    x, y = (t.to(dtype) if t.is_floating_point() else t for t in workload.batch(draw))
    output = call(x)
    workload.loss_fn(output, y).backward()
    gradients = {name: weight.grad for name, weight in model.named_parameters()}
    return {"output": output.detach(), **gradients, **dict(model.named_buffers())}


def distance(a, b):
    return (a.double() - b.double()).norm().item()


@pytest.mark.parametrize("name", [*training_workloads.TRAINING_WORKLOADS, "llama", "mobilenet_v2"])
def test_gradients_are_eagers(name):
    holds_on_some_draw(functools.partial(check_gradients, name))


def check_gradients(name, draw):
    workload = build(name)
    model, twin, wide = workload.model, *(copy.deepcopy(workload.model) for _ in range(2))
    ours = one_step(workload, model, compile_whole(model), draw=draw)
    eager = one_step(workload, twin, twin, draw=draw)
    exact = one_step(workload, wide.double(), wide, torch.float64, draw)
    assert eager["output"].std() > 0.01
    largest = max(weight.grad.norm() for weight in wide.parameters())
    for key, expected in eager.items():
        # A bias in front of a batch norm has no gradient, and so no relative error.
        if exact[key].double().norm() < 1e-12 * largest:
            assert ours[key].norm() < torch.finfo().eps * largest, key
            continue
        close = distance(ours[key], expected) <= 1e-4 * expected.double().norm()
        assert close or distance(ours[key], exact[key]) <= 2 * distance(expected, exact[key]), key


@pytest.mark.parametrize("name", ["resnet18", "gpt2"])
def test_inference_is_eagers(name):
    workload = build(name)
    x = workload.batch()[0]
    with torch.no_grad():
        workload.model(x)  # Sets the running statistics.
        expected = workload.model.eval()(x)
        assert expected.std() > 0.01
        assert distance(compile_whole(workload.model)(x), expected) <= 1e-5 * expected.norm()


@pytest.mark.parametrize("name", ["resnet18", "gpt2"])
def test_autocast_is_as_accurate_as_eagers(name):
    workload = build(name)
    model, twin, plain = workload.model, *(copy.deepcopy(workload.model) for _ in range(2))

    def under_autocast(call):
        return lambda x: torch.autocast("cpu", torch.bfloat16)(call)(x).float()

    def gradients(model, call):
        one_step(workload, model, call)
        return torch.cat([weight.grad.flatten() for weight in model.parameters()])

    exact = gradients(plain, plain)
    ours = gradients(model, under_autocast(compile_whole(model)))
    assert 0 < distance(ours, exact) <= 2 * distance(gradients(twin, under_autocast(twin)), exact)
