"""TrainStep on the three workloads and on other public architectures, at small sizes."""

import copy
import warnings

import pytest
import torch
import torchvision
import training_accuracy
import training_workloads
import transformers
from greenroom.torch import TrainStep
from torch import nn
from torchvision import models

cross_entropy = nn.functional.cross_entropy


@pytest.mark.parametrize("name", training_workloads.TRAINING_WORKLOADS)
def test_workload_has_eagers_gradients_and_losses(name):
    workload = training_workloads.build(name, reduced=True)
    case = workload.model, workload.loss_fn
    error = training_accuracy.gradient_error(*case, workload.batch())
    assert error.met, error
    step = TrainStep(*case, workload.optimizer())
    error = training_accuracy.loss_error(*case, step, map(workload.batch, range(20)))
    assert error.met, error


@pytest.mark.parametrize("name", training_workloads.TRAINING_WORKLOADS)
def test_workload_has_eagers_loss_curve_in_float64(name):
    def curve(make_step):
        workload = training_workloads.build(name, reduced=True)
        step = make_step(workload.model.double(), workload.loss_fn, workload.optimizer())
        batches = map(workload.batch, range(50))
        return torch.stack(
            [step(*(t.double() if t.is_floating_point() else t for t in b)) for b in batches]
        )

    expected = curve(training_accuracy.eager_step)
    assert expected[-5:].mean() < expected[:5].mean()
    torch.testing.assert_close(curve(TrainStep), expected, rtol=1e-7, atol=0)


@pytest.mark.parametrize("name", training_workloads.TRAINING_WORKLOADS)
def test_workload_learns_with_dropout_and_no_fallback(name):
    workload = training_workloads.build(name, reduced=True, dropout=0.1)
    step = TrainStep(workload.model, workload.loss_fn, workload.optimizer())
    losses = torch.stack([step(*workload.batch()) for _ in range(40)])
    assert losses[-5:].mean() < 0.8 * losses[:5].mean()
    assert step.stats().fallback_ops == ()


def vision(model):
    for module in model.modules():
        if isinstance(module, nn.Linear):
            module.reset_parameters()
        if isinstance(module, nn.Dropout | torchvision.ops.StochasticDepth):
            module.p = 0.0
    return model, cross_entropy, (torch.randn(4, 3, 32, 32), torch.arange(4))


def text(kind, **settings):
    sizes = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
    config = kind.config_class(**sizes, **settings, bos_token_id=0, eos_token_id=1, use_cache=False)
    for key in config.to_dict():
        if "drop" in key and isinstance(getattr(config, key), float):
            setattr(config, key, 0.0)
    ids, mask = torch.randint(2, 50, (2, 8)), torch.ones(2, 8, dtype=torch.int64)
    mask[1, -3:] = 0
    x = {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}
    return ByKeywords(kind(config)), lambda output, _: output.loss, (x, None)


class ByKeywords(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(**x)


def efficientnet():
    blocks = [
        models.efficientnet.MBConvConfig(*c) for c in ((1, 3, 1, 8, 8, 1), (4, 5, 2, 8, 16, 1))
    ]
    return models.EfficientNet(blocks, 0.0, num_classes=5)


def mobilenet_v2():
    blocks = [[1, 8, 1, 1], [6, 16, 2, 2]]
    return models.MobileNetV2(5, width_mult=0.5, inverted_residual_setting=blocks)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(4, 6, batch_first=True), nn.GRU(6, 5, batch_first=True)
        self.head = nn.utils.parametrizations.spectral_norm(nn.Linear(5, 4))

    def forward(self, x):
        return self.head(self.gru(self.lstm(x)[0])[1][0])


class CausalEncoder(nn.TransformerEncoder):
    def __init__(self):
        super().__init__(nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True), 1)

    def forward(self, x):
        return super().forward(x, nn.Transformer.generate_square_subsequent_mask(3)).mean(1)


def checkpointed_gpt_neox():
    case = text(transformers.GPTNeoXForCausalLM, intermediate_size=48)
    model = case[0].model  # The method has another name in transformers 5.17.
    (
        getattr(model, "activation_checkpointing_enable", None)
        or model.gradient_checkpointing_enable
    )()
    return case


ARCHITECTURES = {
    "mobilenet_v2": lambda: vision(mobilenet_v2()),
    "efficientnet": lambda: vision(efficientnet()),
    "densenet": lambda: vision(models.DenseNet(4, (2, 1), 8, num_classes=5)),
    "squeezenet": lambda: vision(models.squeezenet1_1(num_classes=5)),
    "convnext": lambda: vision(
        models.ConvNeXt(
            [models.convnext.CNBlockConfig(8, 16, 1), models.convnext.CNBlockConfig(16, None, 1)],
            layer_scale=0.5,
            num_classes=5,
        )
    ),
    "vit": lambda: vision(models.VisionTransformer(32, 8, 1, 2, 16, 32, num_classes=5)),
    "swin": lambda: vision(models.SwinTransformer([4, 4], 8, [2], [2], [4, 4], num_classes=5)),
    "llama": lambda: text(
        transformers.LlamaForCausalLM, intermediate_size=48, num_key_value_heads=2
    ),
    "bert": lambda: text(transformers.BertForMaskedLM, intermediate_size=48),
    "opt": lambda: text(transformers.OPTForCausalLM, ffn_dim=48, word_embed_proj_dim=32),
    "t5": lambda: text(
        transformers.T5ForConditionalGeneration,
        d_kv=8,
        d_ff=48,
        num_decoder_layers=1,
        decoder_start_token_id=0,
    ),
    "gpt_neox": checkpointed_gpt_neox,
    "encoder": lambda: (CausalEncoder(), cross_entropy, (torch.randn(4, 3, 4), torch.arange(4))),
    "lstm_gru": lambda: (Recurrent(), cross_entropy, (torch.randn(4, 3, 4), torch.arange(4))),
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architecture_trains_as_in_eager(name):
    model, loss_fn, batch = ARCHITECTURES[name]()
    error = training_accuracy.gradient_error(model.train(), loss_fn, batch)
    assert error.met, error

    twin = copy.deepcopy(model)
    step = TrainStep(model, loss_fn, torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9))
    with warnings.catch_warnings(action="error", category=RuntimeWarning):  # Guards cover it.
        first = step(*batch)
    torch.testing.assert_close(first, loss_fn(twin(batch[0]), batch[1]), rtol=1e-4, atol=0)
    torch.testing.assert_close(
        dict(model.named_buffers()), dict(twin.named_buffers()), rtol=1e-3, atol=1e-4
    )
    error = training_accuracy.loss_error(model, loss_fn, step, [batch] * 2)
    assert error.met, error
    assert step(*batch) < first
    assert (step.stats().fallback_ops, step.stats().compilations) == ((), 1)


def test_a_transformers_model_takes_a_tokenizers_batch_and_computes_its_own_loss():
    torch.manual_seed(0)
    wrapper, _, (x, _) = ARCHITECTURES["bert"]()
    model = wrapper.model
    expected = model(**x).loss.detach()
    step = TrainStep(model, lambda output: output.loss, torch.optim.AdamW(model.parameters()))
    torch.testing.assert_close(step(transformers.BatchEncoding(x)), expected)
    assert step(**x) < expected
