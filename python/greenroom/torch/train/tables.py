"""Embedding tables that the budget cannot hold, behind the engine's embedding cache.

A graph has a batch's rows in the place of such a table. They go back after each step, so that
PyTorch's tensor is always current and may be edited; the system's page cache keeps the hot ones.
"""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from greenroom import _core
from greenroom.torch.nodes import aten, is_op, is_random
from greenroom.torch.rules import Call, Rule
from greenroom.torch.sizes import Sizes
from greenroom.torch.train import mapped
from greenroom.torch.train.trace import Joint
from greenroom.torch.values import Value

_FEWEST_SLOTS = 256


class Table:
    """A weight, and the swap file that it moves to. One that is frozen in its own file stays."""

    def __init__(
        self, weight: torch.Tensor, is_written: bool, folder: str | os.PathLike[str] | None
    ) -> None:
        self.weight = weight
        self.is_lent = not is_written and mapped.is_mapped(weight)
        self.file: _core.TableFile | None = None
        self._folder = None if self.is_lent else folder
        self._address = 0

    def can_be_cached(self) -> bool:
        return self.is_lent or self._folder is not None

    def must_move(self) -> bool:
        return self._folder is not None and self.weight.data_ptr() != self._address

    def move(self) -> None:
        assert self._folder is not None
        file, offset = _core.TableFile(self._folder, self.weight.nbytes), 0
        for piece in mapped.pieces(self.weight.detach()):
            file.write(offset, piece)
            offset += piece.nbytes
        memory = torch.from_dlpack(file.memory().capsule())
        self.weight.data = memory.view(self.weight.dtype).view(self.weight.shape).detach()
        self.file, self._address = file, memory.data_ptr()


class Reads:
    """A trace's lookups in one table, whose ids are known before the step."""

    def __init__(self, joint: Joint, lookups: list[Node], program: list[Node]) -> None:
        self.lookups = lookups
        self.ids: list[Node] = list(dict.fromkeys(node.args[1] for node in lookups))
        self._joint = joint
        self._program = program
        self._inputs = joint.module.graph.find_nodes(op="placeholder")

    @classmethod
    def of(cls, joint: Joint, name: str) -> Reads | None:
        """None if anything else reads it, or an id depends on a trained weight or a random draw."""
        inputs = joint.module.graph.find_nodes(op="placeholder")
        named = dict(zip(joint.tensors, inputs, strict=False))
        lookups = list(named[name].users)
        if not lookups or any(node.target is not aten.embedding.default for node in lookups):
            return None
        needed, trained = {node.args[1] for node in lookups}, {named[n] for n in joint.trained}
        for node in reversed(joint.module.graph.nodes):
            if node in needed:
                is_foreign = is_op(node) and node.target.namespace not in ("aten", "prims")
                if is_foreign or is_random(node) or node in trained:
                    return None
                needed.update(node.all_input_nodes)
        program = [n for n in joint.module.graph.nodes if n in needed and n.op != "placeholder"]
        return cls(joint, lookups, program)

    def count(self, sizes: Sizes) -> int:
        return int(sum(sizes.describe(node.meta["val"]).size for node in self.ids))

    def compute(self, batch: Sequence[torch.Tensor]) -> torch.Tensor:
        """All ids, end to end."""
        values = dict(zip(self._inputs, (*self._joint.tensors.values(), *batch), strict=True))
        for node in self._program:
            if node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(self._joint.module)
                continue
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
                values[node] = node.target(*args, **kwargs)
        return torch.cat([values[node].reshape(-1).long() for node in self.ids])


class Cached:
    """A table as one graph sees it: a variable of rows, and one with the slot of each id."""

    def __init__(self, name: str, table: Table, reads: Reads, ids: int, modifies: bool) -> None:
        self.table = table
        self.reads = reads
        self.modifies = modifies
        self._capacity = max(_FEWEST_SLOTS, 1 << ids.bit_length())
        self.rows = f"greenroom.rows.{self._capacity}.{name}"
        self.slots = f"greenroom.slots.{self._capacity}.{name}"

    def types(self) -> dict[str, torch.Tensor]:
        weight = self.table.weight
        return {
            self.rows: weight.new_empty((self._capacity, weight.shape[1]), device="meta"),
            self.slots: torch.empty(self._capacity, dtype=torch.int64, device="meta"),
        }

    def slots_in(self, variables: Mapping[str, Value], sizes: Sizes) -> dict[Node, Value]:
        """By the nodes of the ids. It leaves a guard, so a larger batch gets another graph."""
        specs = [sizes.describe(node.meta["val"]) for node in self.reads.ids]
        if not sum(spec.size for spec in specs) <= self._capacity:
            raise AssertionError("the cache was made for another batch")
        found, start = {}, 0
        for node, spec in zip(self.reads.ids, specs, strict=True):
            found[node] = variables[self.slots].slice(0, start, spec.size).reshape(spec.shape)
            start += spec.size
        return found

    def rules(self, rows: Value, slots: Mapping[Node, Value]) -> dict[Node, Rule]:
        def look_up(index: Value, call: Call, *_: Any) -> Value:
            return rows.gather(0, index)

        return {n: functools.partial(look_up, slots[n.args[1]]) for n in self.reads.lookups}
