"""Frozen weights as constants that are packed once: in 32 bits, or quantised to 8 or 4."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Node

from greenroom import _core
from greenroom.torch.nodes import aten, is_number, traced
from greenroom.torch.rules import Call, Rule
from greenroom.torch.train import mapped
from greenroom.torch.train.trace import Joint
from greenroom.torch.values import Value

_BLOCK = 32
_AT_ONCE = 1 << 20  # Weights.
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32}


def _products(node: Node, turned: bool = False) -> list[tuple[Node, bool]] | None:
    """Those whose right side is `node`, or its transpose. None if anything else reads it."""
    found: list[tuple[Node, bool]] | None = []
    for user in node.users:
        is_cast = user.target is aten._to_copy.default and traced(user).is_floating_point()
        if is_cast or user.target is aten.t.default:
            more = _products(user, turned == is_cast)
        elif user.target in (aten.mm.default, aten.addmm.default) and not user.kwargs:
            more = [(user, turned)] if user.args.index(node) == len(user.args) - 1 else None
        else:
            more = [] if is_number(user) else None
        if more is None or found is None:
            return None
        found += more
    return found


def eligible(joint: Joint, written: Collection[str]) -> dict[str, list[tuple[Node, bool]]]:
    """The frozen matrices that only linear layers read, with their products."""
    placeholders = joint.module.graph.find_nodes(op="placeholder")
    found = {
        name: _products(node)
        for (name, weight), node in zip(joint.tensors.items(), placeholders, strict=False)
        if isinstance(weight, torch.nn.Parameter) and not weight.requires_grad
        if weight.dim() == 2 and weight.numel() and name not in written
        if weight.is_floating_point() and weight.itemsize <= 4
    }
    return {name: products for name, products in found.items() if products}


def _checksums(weight: torch.Tensor) -> torch.Tensor:
    """They show the writes that PyTorch does not count, such as those through `.data`.

    One that is mapped from a file need not be read: a write would give it a page of its own.
    """
    if mapped.is_mapped(weight):
        return torch.empty(0, dtype=torch.int32)
    bits = weight.detach().view(_INTEGERS[weight.itemsize])
    return torch.cat([bits.sum(1, dtype=bits.dtype), bits[0]]).int()


class Matrix:
    """Each block of 32 along a row has a scale, which gives its largest weight the lowest code."""

    def __init__(self, weight: torch.Tensor, bits: int) -> None:
        self._weight = weight
        self._read = self._version()
        self._sums = _checksums(weight)
        self._bits = bits

    def _version(self) -> tuple[int, int]:
        return self._weight.data_ptr(), self._weight._version

    def is_of(self, weight: torch.Tensor) -> bool:
        if weight is not self._weight or self._version() != self._read:
            return False
        return bool(self._sums.equal(_checksums(weight)))

    @functools.cached_property
    def codes_and_scales(self) -> tuple[torch.Tensor, torch.Tensor]:
        (count, depth), middle = self._weight.shape, 1 << self._bits - 1
        blocks = -(-depth // _BLOCK)
        codes = torch.empty(count, blocks, _BLOCK * self._bits // 8, dtype=torch.uint8)
        scales = torch.empty(count, blocks, 1, dtype=torch.float32)
        parts = (t.split(-(-_AT_ONCE // depth)) for t in (self._weight.detach(), codes, scales))
        for part, its_codes, its_scales in zip(*parts, strict=True):
            x = torch.nn.functional.pad(part.cpu().float(), (0, -depth % _BLOCK))
            x = x.reshape(-1, blocks, _BLOCK)
            its_scales.copy_(x.gather(2, x.abs().argmax(2, keepdim=True)) / -middle)
            levels = ((x / its_scales).nan_to_num(0).round() + middle).clamp(0, 2 * middle - 1)
            its_codes.copy_(
                levels if self._bits == 8 else levels[..., ::2] + 16 * levels[..., 1::2]
            )
        if self._weight.is_cpu:
            _core.drop_file_pages(self._weight.data_ptr(), self._weight.nbytes)
        return codes, scales

    def rules(self, products: list[tuple[Node, bool]]) -> dict[Node, Rule]:
        """For one graph."""
        constants: list[Value] = []
        count, depth = self._weight.shape

        def multiply(turned: bool, call: Call, *operands: Any) -> Value:
            *bias, x, _ = operands
            if self._bits == 32:
                constants[:] = constants or [call.emit.constant(self._weight.detach().float())]
                matrix = constants[0].permute([1, 0]) if turned else constants[0]
                product: Value = x.to(torch.float32).op("MatMul", matrix, shape=call.shape)
                return sum(bias, product)
            constants[:] = constants or map(call.emit.constant, self.codes_and_scales)
            op = "com.microsoft.MatMulNBits" if turned else "ai.greenroom.MatMulNBitsGrad"
            sizes = {"N": count, "K": depth, "bits": self._bits, "block_size": _BLOCK}
            y: Value = x.to(torch.float32).op(op, *constants, shape=call.shape, **sizes)
            return sum(bias, y)

        return {node: functools.partial(multiply, turned) for node, turned in products}
