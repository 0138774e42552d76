"""The table of rules, each of which lowers an ATen op. The modules of `ops` fill it.

A rule takes a Call and then the op's own arguments, with Values for tensors and numbers for
symbols. It returns what the op returns. Each result is then cast and broadcast to what PyTorch
expects, so a rule computes in a wide type and the result is rounded once. No rule is called when
all results are empty.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import torch

from greenroom.torch.specs import Spec
from greenroom.torch.values import Emitter, Operand, Value, compute_type

aten = torch.ops.aten
prims = torch.ops.prims

Rule: TypeAlias = Callable[..., Any]
_R = TypeVar("_R", bound=Rule)

# By overload, or by packet for all of its overloads.
RULES: dict[Any, Rule] = {}


class Declined(Exception):
    """The engine has no op for these arguments, so PyTorch's kernel runs."""


def require(condition: object) -> None:
    if not condition:
        raise Declined


@dataclass(frozen=True)
class Call:
    emit: Emitter
    # What PyTorch would return. None stands for a result that was not asked for.
    results: list[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        first: Spec = self.results[0]
        return first.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.results[0].dtype

    def wide(self, operand: Operand) -> Value:
        """`operand` in the type that the result is computed in."""
        return self.emit.scalar(operand, compute_type(self.dtype))

    def zeros(self) -> list[Value | None]:
        return [spec and self.emit.full((), 0, spec.dtype) for spec in self.results]


def rule_for(target: Any) -> Rule | None:
    if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
        return None
    return RULES.get(target) or RULES.get(target.overloadpacket)


def lowers(*targets: Any) -> Callable[[_R], _R]:
    def register(rule: _R) -> _R:
        RULES.update(dict.fromkeys(targets, rule))
        return rule

    return register


def pointwise(*targets: Any, operands: int = 1) -> Callable[[_R], _R]:
    """Registers a formula, which takes no Call.

    Its first `operands` arguments, tensors or numbers, arrive as Values of the computing type.
    """

    def register(formula: _R) -> _R:
        @lowers(*targets)
        def rule(call: Call, *args: Any, **kwargs: Any) -> Any:
            return formula(*map(call.wide, args[:operands]), *args[operands:], **kwargs)

        return formula

    return register
