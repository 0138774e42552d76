"""Other libraries' training loops, with and without the line that adds Greenroom."""

import functools
import random
import warnings

import datasets
import greenroom.torch
import lightning
import peft
import pytest
import sentence_transformers
import tokenizers
import torch
import transformers
import trl
from greenroom.torch import PiecesWarning, attach
from torch.nn import functional as F
from train_pair import batch, small_net

WORDS = ["[PAD]", "[EOS]", *"abcdefghijklmnopqrstuvwxyz"]
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
SIZES |= {"num_hidden_layers": 1, "vocab_size": len(WORDS), "pad_token_id": 0}


def tokenizer():
    model = tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "a")
    core = tokenizers.Tokenizer(model)
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="[PAD]", eos_token="[EOS]"
    )


def texts(seed=0):
    """In batches of 4 and groups of 4 batches, they leave a short batch and a short group."""
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS[2:], k=draw.randint(4, 15))) for _ in range(22)]


def language_model():
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES))


def settings(folder, **others):
    return {
        "output_dir": str(folder),
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 4,
        "num_train_epochs": 2,
        "learning_rate": 0.01,
        "adam_epsilon": 1e-4,
        "logging_steps": 1,
        "save_strategy": "no",
        "disable_tqdm": True,
        "use_cpu": True,
        "bf16": False,
    } | others


def plain_trainer(folder, model=None, callbacks=None, **others):
    rows = [{"input_ids": ids} for ids in tokenizer()(texts())["input_ids"]]
    return transformers.Trainer(
        model or language_model(),
        transformers.TrainingArguments(**settings(folder, **others)),
        transformers.DataCollatorForLanguageModeling(tokenizer(), mlm=False),
        rows,
        rows[:8],
        callbacks=callbacks,
    )


def outcome(trainer, **options):
    trainer.train(**options)
    log = [
        {
            name: value
            for name, value in entry.items()
            if "time" not in name and "per_sec" not in name
        }
        for entry in trainer.state.log_history
    ]
    return log, trainer.state.global_step, trainer.model.state_dict()


def assert_alike(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


# An older Dynamo cannot read all of the trainers' code.
PIECES_IF_OLD = "one graph cannot hold it" if torch.__version__ < "2.12" else None


def compare(make, pieces=None, **options):
    """`pieces` is part of the one warning that is expected."""
    expected, trainer = outcome(make()), attach(make(), **options)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert_alike(outcome(trainer), expected)
    assert not [each for each in caught if "lr_scheduler" in str(each.message)]
    said = [str(each.message) for each in caught if each.category is PiecesWarning]
    assert [pieces in text for text in said] == [True] if pieces else not said, said
    return trainer


@pytest.mark.parametrize(
    "others",
    [
        {"eval_strategy": "steps", "eval_steps": 1, "max_grad_norm": 0.1},
        {"optim": "adafactor", "max_grad_norm": 0, "label_smoothing_factor": 0.1},
    ],
)
def test_a_trainer_logs_and_learns_the_same(others, tmp_path):
    pieces = PIECES_IF_OLD if "label_smoothing_factor" in others else None
    trainer = compare(lambda: plain_trainer(tmp_path, **others), pieces, memory_budget="64MiB")
    assert pieces or trainer.greenroom.stats().compilations <= 3


def test_lora_resumes_from_a_checkpoint(tmp_path):
    def make():
        model = peft.get_peft_model(language_model(), peft.LoraConfig(task_type="CAUSAL_LM"))
        return plain_trainer(tmp_path, model, save_strategy="steps", save_steps=1)

    trainer = compare(make)
    assert trainer.greenroom.stats().compilations <= 3
    expected = trainer.model.state_dict()
    resumed = outcome(attach(make()), resume_from_checkpoint=str(tmp_path / "checkpoint-1"))
    assert_alike(resumed[1:], (4, expected))


def test_a_callback_sees_the_gradients(tmp_path):
    class Halving(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **others):
            model.lm_head.weight.grad /= 2

    compare(lambda: plain_trainer(tmp_path, callbacks=[Halving()]), pieces="Halving")


def test_a_step_may_leave_one_graph_in_the_middle_of_an_accumulation(tmp_path):
    class Branching(transformers.LlamaForCausalLM):
        def forward(self, input_ids, attention_mask, labels):
            output = super().forward(input_ids, attention_mask, labels=labels)
            is_odd = len(input_ids) < 4 and input_ids.sum() > 0
            return {"loss": output.loss * (2 if is_odd else 1)}

    def make():
        torch.manual_seed(0)
        return plain_trainer(tmp_path, Branching(transformers.LlamaConfig(**SIZES)))

    compare(make, pieces="dependent")


@pytest.mark.parametrize("wrap", [torch.compiler.assume_constant_result, functools.cache])
@pytest.mark.parametrize("pieces", [None, "Changing"])
def test_a_remembered_result_is_followed(wrap, pieces, tmp_path):
    def make():
        gain = [1.0]
        read = wrap(lambda: gain[0])

        class Scaled(torch.nn.Module):
            def forward(self, x):
                return x * read()

        class Changing(transformers.TrainerCallback):
            def on_step_end(self, _, state, *rest, **others):
                gain[0] = 30.0
                if state.global_step == 2 and hasattr(read, "cache_clear"):
                    read.cache_clear()

        if pieces:
            Changing.on_pre_optimizer_step = lambda *_, **others: None
        model = language_model()
        model.model.layers[0].mlp.act_fn = Scaled()
        return plain_trainer(tmp_path, model, callbacks=[Changing()])

    compare(make, pieces)


def test_speech_with_layerdrop_and_specaugment(tmp_path):
    def make():
        torch.manual_seed(0)
        layers = {"conv_dim": [8], "conv_kernel": [4], "conv_stride": [2], "layerdrop": 0.3}
        dropouts = ("hidden", "activation", "attention", "final")
        config = transformers.Wav2Vec2Config(
            **SIZES | layers | {f"{name}_dropout": 0 for name in dropouts}, mask_time_length=2
        )
        rows = [{"input_values": torch.randn(60), "labels": torch.tensor([3, 4])} for _ in range(8)]
        arguments = transformers.TrainingArguments(**settings(tmp_path))
        return transformers.Trainer(transformers.Wav2Vec2ForCTC(config), arguments, None, rows)

    compare(make, pieces="one graph cannot hold it")


@pytest.mark.parametrize(("loss_type", "pieces"), [("nll", PIECES_IF_OLD), ("dft", "SFTTrainer")])
def test_trl(loss_type, pieces, tmp_path):
    def make():
        return trl.SFTTrainer(
            language_model(),
            trl.SFTConfig(**settings(tmp_path), loss_type=loss_type),
            train_dataset=datasets.Dataset.from_dict({"text": texts()}),
            processing_class=tokenizer(),
            peft_config=peft.LoraConfig(task_type="CAUSAL_LM"),
        )

    compare(make, pieces)


def test_a_training_that_was_cut_short_leaves_no_gradients(tmp_path):
    class Interrupting(transformers.TrainerCallback):
        def on_substep_end(self, *_, **others):
            raise KeyboardInterrupt

    expected = outcome(plain_trainer(tmp_path, max_steps=1))
    trainer = attach(plain_trainer(tmp_path, callbacks=[Interrupting], max_steps=1))
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    trainer.remove_callback(Interrupting)
    assert_alike(outcome(trainer)[1:], expected[1:])


def test_sentence_transformers(tmp_path):
    torch.manual_seed(0)
    no_dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    transformers.BertModel(transformers.BertConfig(**SIZES, **no_dropout)).save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)

    def make():
        model = sentence_transformers.SentenceTransformer(str(tmp_path), device="cpu")
        return sentence_transformers.SentenceTransformerTrainer(
            model,
            sentence_transformers.SentenceTransformerTrainingArguments(**settings(tmp_path)),
            datasets.Dataset.from_dict({"anchor": texts(), "positive": texts(1)}),
            loss=sentence_transformers.sentence_transformer.losses.MultipleNegativesRankingLoss(
                model
            ),
        )

    compare(make)


def test_attach_names_what_it_cannot_take(tmp_path):
    with pytest.raises(TypeError, match=r"transformers\.Trainer"):
        attach(small_net())
    with pytest.raises(TypeError, match="accumulate"):
        attach(plain_trainer(tmp_path), accumulate=2)
    with pytest.raises(greenroom.InvalidArgumentError, match="plenty"):
        attach(plain_trainer(tmp_path), memory_budget="plenty")


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = small_net()

    def training_step(self, pair, index):
        loss = F.mse_loss(self.net(pair[0]), pair[1])
        self.log("loss", loss, on_epoch=True)
        self.log_dict({"rows": pair[0].abs().sum()})
        return {"loss": loss, "index": index}

    def validation_step(self, pair):
        self.log("error", F.l1_loss(self.net(pair[0]), pair[1]))

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.01, eps=1e-4)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class Watching(Regression):
    def on_before_optimizer_step(self, optimizer):
        self.log_dict(lightning.pytorch.utilities.grad_norm(self, 2))


class Branching(Regression):
    def training_step(self, pair, index):
        return super().training_step(pair, index)["loss"] * (2 if index % 2 else 1)


class Packing(Regression):
    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(1, 5, batch_first=True)

    def training_step(self, pair, index):
        lengths = 2 + (pair[0] > 0).sum(1) // 2
        rows = torch.nn.utils.rnn.pack_padded_sequence(pair[0][..., None], lengths, True, False)
        return super().training_step((self.lstm(rows)[1][0][0], pair[1]), index)


def fit(kind, folder, strategy="auto", epochs=2, resume=None):
    module, loader = kind(), [batch(index, 6 - index // 4) for index in range(5)]
    trainer = lightning.Trainer(
        strategy=strategy,
        accelerator="cpu",
        default_root_dir=folder,
        max_epochs=epochs,
        accumulate_grad_batches=2,
        gradient_clip_val=0.1,
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(
        module, *(torch.utils.data.DataLoader(loader, None) for _ in range(2)), ckpt_path=resume
    )
    return trainer.global_step, dict(trainer.callback_metrics), module.state_dict()


@pytest.mark.filterwarnings("error::greenroom.torch.PiecesWarning")
def test_lightning_logs_learns_and_resumes_the_same(tmp_path):
    expected = fit(Regression, tmp_path / "plain")
    strategy = greenroom.torch.lightning.GreenroomStrategy(memory_budget="64MiB")
    assert_alike(fit(Regression, tmp_path / "whole", strategy), expected)
    assert (expected[0], strategy.stats().compilations) == (6, 2)
    fit(Regression, tmp_path / "half", greenroom.torch.lightning.GreenroomStrategy(), epochs=1)
    (saved,) = (tmp_path / "half").rglob("*.ckpt")
    strategy = greenroom.torch.lightning.GreenroomStrategy()
    assert_alike(fit(Regression, tmp_path / "half", strategy, resume=saved), expected)


@pytest.mark.parametrize("kind", [Watching, Branching, Packing])
def test_lightning_in_pieces(kind, tmp_path):
    expected = fit(kind, tmp_path / "plain")
    with pytest.warns(PiecesWarning):
        actual = fit(kind, tmp_path / "ours", greenroom.torch.lightning.GreenroomStrategy())
    assert_alike(actual, expected)
