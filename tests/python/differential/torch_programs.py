"""Draws small PyTorch programs, as source text: views, writes in place, masks, NaN and infinity."""

import math
import random

import torch
from torch import nn
from torch.nn import functional as F  # noqa: F401 (the programs use it)

SIZES = (1, 2, 3, 4, 6, 8, 16, 17, 32)
MOST_ELEMENTS = 6_000
FILLS = ("-math.inf", "-1e30", "-3.4e38")  # Each swallows a score in float64 too.
UNARY = ("F.relu({})", "F.gelu({})", "F.silu({})", "{}.tanh()", "{}.sigmoid()", "F.elu({})",
         "F.relu6({})", "F.hardswish({})", "F.hardtanh({})", "F.leaky_relu({})", "F.softplus({})",
         "{}.abs()", "{}.clamp(-0.5, 1)", "({}.square() + 1).rsqrt()", "({}.square() + 1).log()",
         "{}.nan_to_num(0.5, 2, -2)", "{}.sin()", "F.mish({})", "F.logsigmoid({})")  # fmt: skip
WRITES = (".mul_(0.5)", ".add_(1)", ".zero_()", ".relu_()", ".tanh_()", ".fill_(0.25)", ".neg_()")


class Program(nn.Module):
    """`forward(x)` runs `lines` on a copy of `x`, and returns the values that `results` names."""

    def __init__(self):
        super().__init__()
        self.lines, self.results = ["v0 = x.clone()"], []

    def source(self):
        body = [*self.lines, f"return [{', '.join(self.results)}]"]
        return "def run(m, x):\n" + "".join(f"    {line}\n" for line in body)

    def define(self):
        scope = {}
        exec(compile(self.source(), "<program>", "exec"), globals(), scope)
        self.run = scope["run"]

    def forward(self, x):
        return self.run(self, x)


class Author:
    """Adds a line at a time, and keeps those that eager PyTorch runs and differentiates."""

    def __init__(self, seed):
        self.random, self.noise = random.Random(seed), torch.Generator().manual_seed(seed)
        self.extreme = seed % 3 == 0
        self.program = Program()
        tops = self.random.choice([(9, 9), (4, 7, 8), (2, 9, 6, 6), (2, 9, 6, 6)])
        self.x = self.draw([self.random.choice(SIZES[:top]) for top in tops], rarity=2)
        self.values = {"v0": self.x}
        self.attempt(lambda v, shape: f"{v} * {self.weight(shape[-1:])}")
        for _ in range(self.random.randint(3, 10)):
            makers = [self.unary, self.binary, self.view, self.view, self.write, self.write]
            makers += [self.linear, self.along_axis, self.norm, self.attention, self.losses]
            self.attempt(self.random.choice(makers + [self.window] * 4 * (self.x.dim() == 4)))
        names = list(self.values)
        self.program.results = sorted({names[1], names[-1], self.random.choice(names)})
        self.program.define()

    def attempt(self, maker):
        """A maker gives an expression for a new value, or a statement that ends in a semicolon."""
        v = self.random.choice(list(self.values)[-self.random.choice([1, 1, 2, 9]) :])
        text, program = maker(v, list(self.values[v].shape)), self.program
        name = [] if text.endswith(";") else [f"v{len(self.values)}"]
        program.lines.append(" = ".join([*name, text.rstrip(";")]))
        program.results = [*self.values, *name]
        program.define()
        buffers = [buffer.clone() for buffer in program.buffers()]
        try:
            values = program(self.x)
            torch.autograd.grad(
                sum(v.sum() for v in values), [*program.parameters()], allow_unused=True
            )
            if not (values[-1].dim() and 0 < values[-1].numel() <= MOST_ELEMENTS):
                raise ValueError("its size is of no use")
            self.values = dict(zip(program.results, values, strict=True))
        except (RuntimeError, ValueError, IndexError):
            program.lines.pop()
        for buffer, before in zip(program.buffers(), buffers, strict=True):
            buffer.copy_(before)

    def draw(self, shape, scale=1.0, rarity=12):
        tensor = torch.randn(shape, generator=self.noise) * scale
        if self.extreme and self.random.randrange(rarity) == 0:
            extreme = self.random.choice([math.nan, math.inf, -math.inf])
            tensor.view(-1)[self.random.randrange(tensor.numel())] = extreme
        return tensor

    def keep(self, tensor):
        name = f"t{len(self.program._parameters) + len(self.program._buffers)}"
        setattr(
            self.program, name, tensor if isinstance(tensor, nn.Parameter) else nn.Buffer(tensor)
        )
        return f"m.{name}"

    def weight(self, shape, scale=1.0):
        return self.keep(nn.Parameter(self.draw(shape, scale)))

    def mask(self, shape):
        return self.keep(torch.rand(shape, generator=self.noise) < self.random.choice([0.3, 0.9]))

    def indices(self, bound, shape):
        return self.keep(torch.randint(bound, shape, generator=self.noise))

    def operand(self, shape):
        alike = [name for name, value in self.values.items() if list(value.shape) == shape]
        if alike and self.random.random() < 0.5:
            return self.random.choice(alike)
        return self.weight(shape[self.random.randint(0, len(shape)) :])

    def unary(self, v, shape):
        return self.random.choice(UNARY).format(v)

    def binary(self, v, shape):
        other = self.operand(shape)
        forms = [f"{v} + {other}", f"{v} - 0.5 * {other}", f"{v} * {other}.tanh()"]
        forms += [f"torch.maximum({v}, {other})", f"{v} / ({other}.square() + 1)"]
        forms += [f"torch.where({self.mask(shape[-1:])}, {v}, {other})"]
        return self.random.choice(forms)

    def part(self, v, shape):
        axis = self.random.randrange(len(shape))
        start = self.random.randrange(shape[axis])
        index = self.random.choice([f"{start}", f"{start}:", f":{start + 1}", f"{start}::2"])
        return f"{v}[{':, ' * axis}{index}]"

    def view(self, v, shape):
        a, b = (self.random.randrange(len(shape)) for _ in range(2))
        forms = [self.part(v, shape), f"{v}.transpose({a}, {b})", f"{v}.flatten({a})"]
        forms += [f"{v}.diagonal(0, {a}, {b})", f"{v}.flip({a})", f"{v}.unsqueeze({a})"]
        forms += [f"{v}.reshape({self.random.sample(shape, len(shape))})", f"{v}.roll(1, {a})"]
        forms += [f"{v}.expand(2, *{shape}).clone()", f"torch.cat([{v}, {v} * 2], {a})"]
        forms += [f"{v}.index_select({a}, {self.indices(shape[a], [5])})", f"{v}.detach()"]
        return self.random.choice(forms)

    def write(self, v, shape):
        part = self.part(v, shape)
        forms = [self.random.choice([v, part]) + self.random.choice(WRITES)] * 3
        forms += [f"{v}.masked_fill_({self.mask(shape[-1:])}, 0.5)", f"{part} = {part}.sin()"]
        forms += [f"{v}.add_({self.operand(shape)}.tanh())"]
        forms += [f"{self.keep(torch.zeros(shape))}.lerp_({v}.detach(), 0.25)"]
        forms += [f"{v}.index_add_(0, {self.indices(shape[0], shape[:1])}, {v}.cos())"]
        return self.random.choice(forms) + ";"

    def linear(self, v, shape):
        width = self.random.choice(SIZES)
        weight = self.weight([width, shape[-1]], shape[-1] ** -0.5)
        return self.maybe_activated(f"F.linear({v}, {weight}, {self.weight([width])})")

    def maybe_activated(self, text):
        return self.random.choice(("{}", "{}", *UNARY[:3], "F.relu6({})")).format(text)

    def window(self, v, shape):
        pick, channels = self.random.choice, shape[1 % len(shape)]
        if len(shape) != 4:
            return self.unary(v, shape)
        if self.random.random() < 0.3:
            return f"F.{pick(['max', 'avg'])}_pool2d({v}, {pick([2, 3])}, {pick([1, 2])}, 1)"
        groups, taps = pick([1, 1, channels]), pick([1, 3, 3])
        width, depth = channels if groups > 1 else pick(SIZES), channels // groups
        weight = self.weight([width, depth, taps, taps], (depth * taps * taps) ** -0.5)
        stride, pad = pick([1, 1, 2]), pick([0, taps // 2])
        if self.extreme:  # Of eager mode's kernels, some multiply a NaN by the padding.
            v, pad = f"F.pad({v}, [{pad}] * 4)", 0
        window = f"{stride}, {pad}, 1, {groups}"
        return self.maybe_activated(f"F.conv2d({v}, {weight}, {self.weight([width])}, {window})")

    def along_axis(self, v, shape):
        axis = self.random.randrange(len(shape))
        kinds = ["softmax", "log_softmax", "mean", "amax", "logsumexp", "var", "cumsum", "masked"]
        kind = self.random.choice(kinds)
        if kind == "masked":
            return (
                f"{v}.masked_fill({self.mask(shape)}, {self.random.choice(FILLS)}).softmax({axis})"
            )
        return f"{v}.{kind}({axis}{', correction=0' * (kind == 'var')})"

    def norm(self, v, shape):
        kind = self.random.choice(["layer", "rms", "batch", "group"])
        size = shape[-1 if kind in ("layer", "rms") else 1 % len(shape)]
        # What an infinite scale gives depends on the order of the formula, even in eager mode.
        scale = self.keep(nn.Parameter(torch.randn(size, generator=self.noise)))
        bias = self.weight([size])
        if kind == "batch":
            running = f"{self.keep(torch.zeros(size))}, {self.keep(torch.ones(size))}"
            return self.maybe_activated(
                f"F.batch_norm({v}, {running}, {scale}, {bias}, True, eps=0.1)"
            )
        if kind == "group":
            return f"F.group_norm({v}, {2 - size % 2}, {scale}, {bias}, 0.1)"
        return f"F.{kind}_norm({v}, [{size}], {scale}{f', {bias}' * (kind == 'layer')}, 0.1)"

    def attention(self, v, shape):
        tokens, depth = [1, *shape][-2:]
        heads = f"{v}.reshape(1, -1, {tokens}, {depth})"
        q = f"F.linear({heads}, {self.weight([depth, depth], depth**-0.5)})"
        mask = self.mask([tokens, tokens])
        fill = self.random.choice(FILLS)
        added = f"torch.zeros_like({mask}, dtype=x.dtype).masked_fill({mask}, {fill})"
        option = self.random.choice(["is_causal=True", f"attn_mask={mask}", f"attn_mask={added}"])
        return f"F.scaled_dot_product_attention({q}, {heads}.tanh(), {heads}, {option})"

    def losses(self, v, shape):
        rows, classes = math.prod(shape[:-1]), shape[-1]
        logits = f"{v}.reshape({rows}, {classes})"
        if self.random.random() < 0.5:
            hidden = self.mask([rows, self.random.choice([1, classes])])
            logits += f".masked_fill({hidden}, {self.random.choice(FILLS)})"
        labels = self.indices(classes, [rows])
        return f"F.cross_entropy({logits}, {labels}, reduction='none', ignore_index=1).clamp_max(9)"
