"""Matches trees of ATen ops.

A pattern is a tuple of an op and its arguments' patterns, a string that names whatever stands in
its place, or a number. The op is a packet, and the arguments of add and mul match in either order.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import torch
from torch.fx import Node

aten = torch.ops.aten

Names: TypeAlias = dict[str, Any]


def named(name: str, pattern: tuple[Any, ...]) -> list[Any]:
    """`pattern`, with the node that it matches under `name`."""
    return [name, pattern]


def is_call(node: Any, packet: Any) -> bool:
    return isinstance(node, Node) and getattr(node.target, "overloadpacket", None) is packet


def _matches(pattern: Any, subject: Any, names: Names) -> Iterator[Names]:
    if isinstance(pattern, str):
        if names.get(pattern, subject) == subject:
            yield {**names, pattern: subject}
    elif isinstance(pattern, list):
        yield from _all_match(pattern, [subject, subject], names)
    elif not isinstance(pattern, tuple):
        if isinstance(subject, int | float) and math.isclose(subject, pattern, rel_tol=1e-9):
            yield names
    elif is_call(subject, pattern[0]) and not subject.kwargs:
        yield from _all_match(pattern[1:], subject.args, names)
        if pattern[0] in (aten.add, aten.mul):
            yield from _all_match(pattern[1:], subject.args[::-1], names)


def _all_match(patterns: Any, subjects: Any, names: Names) -> Iterator[Names]:
    if len(patterns) != len(subjects):
        return
    if not patterns:
        yield names
        return
    for extended in _matches(patterns[0], subjects[0], names):
        yield from _all_match(patterns[1:], subjects[1:], extended)


def match(pattern: Any, node: Node, names: Names | None = None) -> Names | None:
    """What the pattern's names stand for, if it matches at `node` and agrees with `names`."""
    return next(_matches(pattern, node, names or {}), None)


def match_below(pattern: Any, node: Node, depth: int, names: Names) -> Names | None:
    """A match at some node that is `depth` uses away from `node`."""
    if depth == 0:
        return match(pattern, node, names)
    return next(filter(None, (match_below(pattern, u, depth - 1, names) for u in node.users)), None)
