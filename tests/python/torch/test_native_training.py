"""Models that are trained from their ONNX files by the engine alone, beside PyTorch."""

import copy

import greenroom
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torchvision
import transformers
from greenroom import _core
from numpy.testing import assert_allclose

pytestmark = pytest.mark.filterwarnings("ignore")


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x, attention_mask=x > 0).logits.flatten(1)[:, -4:]


def language_model(name, **sizes):
    config = transformers.AutoConfig.for_model(name, vocab_size=50, num_labels=4, **sizes)
    decoder = name in ("gpt2", "llama")
    config.use_cache = False
    kind = (
        transformers.AutoModelForCausalLM
        if decoder
        else transformers.AutoModelForSequenceClassification
    )
    return Logits(kind.from_config(config))


def images(count):
    return torch.randn(count, 3, 32, 32)


def tokens(count):
    return torch.randint(1, 50, (count, 6))


def rows(count):
    return torch.randn(count, 5)


def mlp():
    return torch.nn.Sequential(torch.nn.Linear(5, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4))


def convolutional():
    block = torchvision.models.resnet.BasicBlock(4, 4)
    pools = torch.nn.MaxPool2d(3, 2), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
    return torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), block, *pools)


class Recurrent(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layers = kind(7, 37, num_layers=2, bidirectional=True, batch_first=True)
        self.head = torch.nn.Linear(74, 4)

    def forward(self, x):
        return self.head(self.layers(x)[0].mean(1))


class Warping(torch.nn.Module):
    """A spatial transformer."""

    def __init__(self):
        super().__init__()
        self.features = torch.nn.Conv2d(3, 4, 8, 8)
        self.flow = torch.nn.Conv2d(4, 2, 1)

    def forward(self, x):
        features = self.features(x)
        grid = self.flow(features).permute(0, 2, 3, 1)
        return torch.nn.functional.grid_sample(features, grid, align_corners=False).mean((2, 3))


class InParts(torch.nn.Module):
    """One exporter gives it sequences, and the other an If for the squeeze."""

    def __init__(self):
        super().__init__()
        self.cell = torch.nn.Linear(7, 8)

    def forward(self, x):
        state = 0
        for step in self.cell(x).unbind(1):
            value, gate = step.chunk(2, -1)
            state = (state * gate + value).tanh()
        return state.reshape(x.shape[0], -1, 4).squeeze(1)


def series(count):
    return torch.randn(count, 5, 7)


LAYERS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
MODELS = {
    "resnet": (convolutional, images),
    "convnext": (
        lambda: torchvision.models.ConvNeXt(
            [torchvision.models.convnext.CNBlockConfig(8, None, 2)], layer_scale=1.0, num_classes=4
        ),
        images,
    ),
    "vit": (
        lambda: torchvision.models.VisionTransformer(32, 16, 2, 2, 16, 32, num_classes=4),
        images,
    ),
    "bert": (lambda: language_model("bert", intermediate_size=32, **LAYERS), tokens),
    "gpt2": (lambda: language_model("gpt2", **LAYERS), tokens),
    "llama": (lambda: language_model("llama", intermediate_size=32, **LAYERS), tokens),
    "lstm": (lambda: Recurrent(torch.nn.LSTM), series),
    "gru": (lambda: Recurrent(torch.nn.GRU), series),
    "rnn": (lambda: Recurrent(torch.nn.RNN), series),
    "warping": (Warping, images),
}


def exported(module, draw, path, dynamo=False):
    """The file keeps the weights' names, and its batch norms."""
    options = {"do_constant_folding": False, "dynamic_axes": {"x": {0: "batch"}}}
    if dynamo:
        options = {"optimize": False, "dynamic_shapes": [{0: "batch"}]}
    names = {"input_names": ["x"], "output_names": ["logits"]}
    torch.onnx.export(module.eval(), (draw(3),), path, dynamo=dynamo, **names, **options)
    return _core.load_model(path)


def training_step(model, names, training_mode=False, edit=None, **settings):
    g = _core.GraphBuilder.of(model, names, training_mode)
    weights = [g.find(name) for name in names] + (edit(g) if edit else [])
    labels, rate = g.input("labels", "int64", ["batch"]), g.input("rate", "float32", [])
    (loss,) = g.op("ai.greenroom.CrossEntropyLoss", [g.find("logits"), labels])
    optimizer = _core.Optimizer()
    for name, value in settings.items():
        setattr(optimizer, name, value)
    g.output("loss", loss)
    g.output("norm", g.minimize(loss, weights, rate, optimizer))
    return g.build()


def compiled(model, **options):
    return _core.Engine(**options).compile(model, dynamic_shapes=True)


def take_step(session, x, y, rate):
    return [float(r.numpy()) for r in session.run([x.numpy(), y.numpy(), np.array(rate, "f")])]


def train_both(module, draw, session, optimizer, accumulation_steps=1, max_gradient_norm=np.inf):
    for step, count in enumerate([3, 5, 2, 4, 3, 6]):
        x, y = draw(count), torch.randint(4, (count,))
        for group in optimizer.param_groups:
            group["lr"] = rate = 0.02 / (1 + step)
        our_loss, our_norm = take_step(session, x, y, rate)
        loss = torch.nn.functional.cross_entropy(module(x), y)
        (loss / accumulation_steps).backward()
        assert our_loss == pytest.approx(loss.item(), rel=1e-4)
        if (step + 1) % accumulation_steps == 0:
            norm = torch.nn.utils.clip_grad_norm_(module.parameters(), max_gradient_norm)
            assert our_norm == pytest.approx(norm.item(), rel=1e-3)
            optimizer.step()
            optimizer.zero_grad()


def run_elsewhere(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})[0]


SGD = _core.Optimizer.Kind.SGD


@pytest.mark.parametrize("name", MODELS)
def test_a_model_trains_as_in_pytorch_and_its_export_runs_elsewhere(tmp_path, name):
    torch.manual_seed(0)
    make, draw = MODELS[name]
    module = make()
    with torch.no_grad():
        for weight in module.parameters():
            weight += 0.1 * torch.randn_like(weight)
    model = exported(module, draw, tmp_path / "model.onnx", dynamo=name in ("bert", "llama"))
    names = {name for name, _ in module.named_parameters(remove_duplicate=False)}
    session = compiled(training_step(model, sorted(names & set(model.weight_names)), kind=SGD))
    train_both(module, draw, session, torch.optim.SGD(module.parameters()))
    session.export_model(tmp_path / "trained.onnx", model)
    onnx.checker.check_model(tmp_path / "trained.onnx")
    x = draw(2)
    assert_allclose(run_elsewhere(tmp_path / "trained.onnx", x), module(x).detach(), atol=1e-4)


@pytest.mark.parametrize(("dynamo", "op"), [(False, "If"), (True, "SplitToSequence")])
def test_an_export_with_control_flow_or_sequences_trains(tmp_path, dynamo, op):
    torch.manual_seed(0)
    module = InParts()
    model = exported(module, series, tmp_path / "model.onnx", dynamo)
    assert op in {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
    session = compiled(training_step(model, model.weight_names, kind=SGD))
    train_both(module, series, session, torch.optim.SGD(module.parameters()))
    session.export_model(tmp_path / "trained.onnx", model)
    x = series(2)
    assert_allclose(run_elsewhere(tmp_path / "trained.onnx", x), module(x).detach(), atol=1e-4)


@pytest.mark.parametrize("shared", [{}, {"accumulation_steps": 3, "max_gradient_norm": 0.2}])
@pytest.mark.parametrize(
    ("ours", "kind", "theirs"),
    [
        ({"beta1": 0.8, "epsilon": 1e-3}, torch.optim.AdamW, {"betas": (0.8, 0.999), "eps": 1e-3}),
        ({"decay_only_matrices": True}, torch.optim.AdamW, {}),
        ({"kind": SGD}, torch.optim.SGD, {}),
        ({"kind": SGD, "momentum": 0.9}, torch.optim.SGD, {"momentum": 0.9}),
    ],
)
def test_the_optimizers_are_pytorchs(tmp_path, ours, kind, theirs, shared):
    torch.manual_seed(0)
    module = mlp()
    model = exported(module, rows, tmp_path / "model.onnx")
    step = training_step(model, model.weight_names, weight_decay=0.3, **ours, **shared)
    session = compiled(step)
    groups = [
        {"params": [p], "weight_decay": 0 if p.ndim < 2 and "decay_only_matrices" in ours else 0.3}
        for p in module.parameters()
    ]
    train_both(module, rows, session, kind(groups, **theirs), **shared)
    for name, weight in module.named_parameters():
        assert_allclose(session.read_variable(name).numpy(), weight.detach(), atol=1e-6)


def test_batch_norms_whose_equal_weights_the_file_stores_once_train_apart(tmp_path):
    torch.manual_seed(0)
    module = convolutional()
    model = exported(module, images, tmp_path / "model.onnx")
    assert "Identity" in {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
    step = training_step(model, model.weight_names, training_mode=True, kind=SGD)
    session = compiled(step)
    train_both(module.train(), images, session, torch.optim.SGD(module.parameters()))
    session.export_model(tmp_path / "trained.onnx", model)
    x = images(2)
    # ONNX's running variance is the biased one, and PyTorch's is not.
    assert_allclose(
        run_elsewhere(tmp_path / "trained.onnx", x), module.eval()(x).detach(), atol=1e-3
    )


def test_dropout_drops_in_training_mode_and_its_gradient_follows(tmp_path):
    source = onnx.parser.parse_model(
        '<ir_version: 6, opset_import: ["": 11]> graph () => (float[4000] y)'
        "{ y = Dropout<ratio = 0.25>(w) }"
    )
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4000, "f"), "w"))
    onnx.save(source, tmp_path / "model.onnx")
    g = _core.GraphBuilder.of(_core.load_model(tmp_path / "model.onnx"), ["w"], training_mode=True)
    g.output("y", g.find("y"))
    g.output(
        "dw", g.op("ai.greenroom.Gradient", [*g.op("ReduceSum", [g.find("y")]), g.find("w")])[0]
    )
    session = _core.Engine().compile(g.build())
    (y, dw), (later, _) = ([r.numpy() for r in session.run([])] for _ in range(2))
    assert_allclose(dw, y)
    assert (y == 0).mean() == pytest.approx(0.25, abs=0.05)
    assert (y != later).any()


def test_an_adapter_trains_beside_frozen_weights(tmp_path):
    torch.manual_seed(0)
    module = mlp()
    model = exported(module, rows, tmp_path / "model.onnx")
    down, up = torch.randn(5, 2), torch.zeros(2, 8)

    def add_adapter(g):
        weights = [g.variable("down", down.numpy().copy()), g.variable("up", up.numpy().copy())]
        hidden = g.find("/0/Gemm_output_0")
        (change,) = g.op("MatMul", [*g.op("MatMul", [g.find("x"), weights[0]]), weights[1]])
        g.replace(hidden, g.op("Add", [hidden, change])[0])
        return weights

    session = compiled(training_step(model, [], edit=add_adapter))
    serving = _core.GraphBuilder.of(model, [])
    add_adapter(serving)
    serving.output("logits", serving.find("logits"))

    twin = copy.deepcopy(module).requires_grad_(False)
    twin[0].adapter = torch.nn.ParameterList([down, up])
    twin[0].register_forward_hook(lambda m, x, y: y + x[0] @ m.adapter[0] @ m.adapter[1])
    train_both(twin, rows, session, torch.optim.Adam(twin[0].adapter))
    session.export_model(tmp_path / "trained.onnx", serving.build())
    x = rows(2)
    assert_allclose(run_elsewhere(tmp_path / "trained.onnx", x), twin(x).detach(), atol=1e-5)


@pytest.mark.parametrize("bits", [4, 8])
def test_an_adapter_trains_below_weights_that_stay_quantised(tmp_path, bits):
    torch.manual_seed(0)
    codes, scales = torch.randint(2**bits, (4, 2, 16)), torch.rand(4, 2) / 2**bits
    packed = codes if bits == 8 else codes[..., ::2] + 16 * codes[..., 1::2]
    module = torch.nn.Sequential(torch.nn.Linear(5, 32, False), torch.nn.Linear(32, 4, False))
    module[1].weight.data = ((codes - 2 ** (bits - 1)) * scales[..., None]).flatten(1)
    module[1].requires_grad_(False)
    source = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
        "graph (float[batch, 5] x) => (float[batch, 4] logits) { h = Gemm<transB = 1>(x, adapter)"
        f" logits = com.microsoft.MatMulNBits<K = 32, N = 4, bits = {bits}, block_size = 16>"
        "(h, codes, scales) }"
    )
    weights = {"adapter": module[0].weight.detach(), "codes": packed.byte(), "scales": scales}
    for name, weight in weights.items():
        source.graph.initializer.append(onnx.numpy_helper.from_array(weight.numpy(), name))
    onnx.save(source, tmp_path / "model.onnx")
    model = _core.load_model(tmp_path / "model.onnx")
    session = compiled(training_step(model, model.weight_names, kind=SGD))
    train_both(module, rows, session, torch.optim.SGD(module[0].parameters()))
    assert_allclose(session.read_variable("adapter").numpy(), module[0].weight.detach(), atol=1e-6)
    assert "BlockMatMulGrad" in session.describe()


def test_a_saved_step_resumes_from_a_checkpoint_and_a_budget_changes_no_result(tmp_path):
    torch.manual_seed(0)
    layers = [layer for _ in range(12) for layer in (torch.nn.Linear(256, 256), torch.nn.Tanh())]
    draw = lambda count: torch.randn(count, 256)  # noqa: E731
    model = exported(torch.nn.Sequential(*layers), draw, tmp_path / "model.onnx")
    step = training_step(model, model.weight_names)
    first = compiled(step)
    x, y = draw(512), torch.randint(4, (512,))
    take_step(first, x, y, 1e-3)
    first.save_checkpoint(tmp_path / "state.safetensors", 1)
    _core.save_model(tmp_path / "step.onnx", step)
    second = compiled(
        _core.load_model(tmp_path / "step.onnx"), memory_budget=6 << 20, swap_directory=tmp_path
    )
    assert second.load_checkpoint(tmp_path / "state.safetensors") == 1
    for _ in range(3):
        assert take_step(second, x, y, 1e-3) == pytest.approx(
            take_step(first, x, y, 1e-3), rel=1e-4
        )
    assert second.stats().peak_bytes <= 6 << 20 < first.stats().peak_bytes
    with pytest.raises(greenroom.InvalidArgumentError, match="it is a training step"):
        first.export_model(tmp_path / "wrong.onnx", step)
