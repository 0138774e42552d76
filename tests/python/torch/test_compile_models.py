"""Whole models under torch.compile, with no fallback op."""

import copy

import pytest
import torch
import training_accuracy
import training_workloads
from eager_twin import compile_whole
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


def compiled_step(model, loss_fn, optimizer):
    def step(x, y):
        result = loss_fn(compile_whole(model)(x), y)
        result[0].backward()
        optimizer.step()
        return result

    return step


def distance(a, b):
    return (a.double() - b.double()).norm().item()


@pytest.mark.parametrize("name", [*training_workloads.TRAINING_WORKLOADS, "llama", "mobilenet_v2"])
def test_gradients_outputs_and_buffers_are_eagers(name):
    workload = build(name)
    model, batch = workload.model, workload.batch()
    error = training_accuracy.gradient_error(model, workload.loss_fn, batch, compiled_step)
    assert error.met, error
    twin = copy.deepcopy(model)
    ours, eager = (
        [compile_whole(model)(batch[0]), *model.buffers()],
        [twin(batch[0]), *twin.buffers()],
    )
    assert eager[0].std() > 0.01
    for actual, expected in zip(ours, eager, strict=True):
        assert distance(actual, expected) <= 1e-4 * expected.double().norm() + 1e-6


@pytest.mark.parametrize("name", ["resnet18", "gpt2"])
def test_inference_is_eagers(name):
    workload = build(name)
    x = workload.batch()[0]
    with torch.no_grad():
        workload.model(x)  # Sets the running statistics.
        expected = workload.model.eval()(x)
        assert expected.std() > 0.01
        assert distance(compile_whole(workload.model)(x), expected) <= 1e-5 * expected.norm()


# A ResNet's ReLUs take other branches in bfloat16, in eager mode too.
@pytest.mark.parametrize(("name", "most"), [("resnet18", 0.5), ("gpt2", 0.02)])
def test_autocast_is_as_accurate_as_eagers(name, most):
    workload = build(name)
    model, twin, plain = workload.model, *(copy.deepcopy(workload.model) for _ in range(2))

    def under_autocast(call):
        return lambda x: torch.autocast("cpu", torch.bfloat16)(call)(x).float()

    def gradients(model, call):
        x, y = workload.batch()
        workload.loss_fn(call(x), y).backward()
        return torch.cat([weight.grad.flatten() for weight in model.parameters()])

    exact = gradients(plain, plain)
    ours = gradients(model, under_autocast(compile_whole(model)))
    assert 0 < distance(ours, exact) <= 2 * distance(gradients(twin, under_autocast(twin)), exact)
    assert distance(ours, exact) <= most * exact.norm()
