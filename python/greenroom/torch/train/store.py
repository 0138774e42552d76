"""Compiled graphs, and the variables that they share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from greenroom import _core
from greenroom.torch import engines
from greenroom.torch.sizes import Sizes
from greenroom.torch.train import batch, mapped, quantized, tables
from greenroom.torch.train.binding import Binding, Tenants
from greenroom.torch.train.graph import Ports
from greenroom.torch.train.guards import Guards
from greenroom.torch.train.layout import Layout, same_type
from greenroom.torch.train.trace import Joint

_T = TypeVar("_T")


@dataclass(eq=False)
class Program:
    """One graph, and the conditions under which it is the step."""

    call: batch.Call  # The one that it was made for.
    settings: list[Any]
    guards: list[Guards]  # Any one will do. With none, only another trace can tell.
    joint: Joint
    layout: Layout
    session: _core.Session | None  # None after it has made room for another.
    binding: Binding
    fallback_ops: tuple[str, ...]
    written: list[torch.Tensor]
    ports: Ports
    types: engines.PortTypes | None = None  # Of the call that it was last prepared for.
    collector: _core.Session | None = None  # For batches that end no accumulation, if they differ.
    _asked: tuple[batch.Call | None, engines.PortTypes | None] = None, None

    def traces(self, call: batch.Call) -> bool:
        """Whether its trace holds for the call, as far as the arguments go."""
        shapes = self.joint.open_shapes
        if shapes is None or call == self.call:
            return call == self.call
        return call.outline() == self.call.outline() and shapes.admit(call.sizes())

    def types_for(self, call: batch.Call) -> engines.PortTypes | None:
        if call != self._asked[0]:
            self._asked = call, self.ports.types_for(call.sizes()) if self.traces(call) else None
        return self._asked[1]

    def close(self) -> None:
        for session in filter(None, (self.session, self.collector)):
            session.close()
        self.session = self.collector = None


@dataclass
class WeightStore:
    """Programs that share one set of variables. The one that was used last comes first."""

    engine: _core.Engine
    device: torch.device
    tf32: dict[str, bool]
    programs: list[Program] = field(default_factory=list)
    types: dict[str, torch.Tensor] = field(default_factory=dict)
    tenants: Tenants = field(default_factory=Tenants)
    lent: dict[str, mapped.Lent] = field(default_factory=dict)
    matrices: dict[str, quantized.Matrix] = field(default_factory=dict)
    tables: dict[str, tables.Table] = field(default_factory=dict)
    caches: dict[str, _core.RowCache] = field(default_factory=dict)  # By their variables.

    def admits(self, layout: Layout, device: torch.device) -> bool:
        return (
            (device, engines.tf32_options(device)) == (self.device, self.tf32)
            and all(same_type(t, self.types.get(name, t)) for name, t in layout.types.items())
            and all(
                name in layout.cacheable
                and table.weight is layout.moved[name]
                and not (table.is_lent and name in layout.written)
                for name, table in self.tables.items()
                if name in layout.types
            )
            and all(
                name in layout.moved
                and name not in layout.written
                and lent.is_of(layout.moved[name])
                for name, lent in self.lent.items()
                if name in layout.types
            )
        )

    def assign_frozen(self, layout: Layout, joint: Joint, bits: int, lends: bool) -> None:
        """Tells `layout` of the weights that are quantised, and those that stay in files."""
        for name in layout.products:
            weight = joint.tensors[name]
            if name not in self.matrices or not self.matrices[name].is_of(weight):
                self.matrices[name] = quantized.Matrix(weight, bits)
            layout.matrices[name] = self.matrices[name]
        layout.lent = {name: lent for name, lent in self.lent.items() if name in layout.types}
        for name, weight in layout.moved.items() if lends else ():
            is_new = name not in self.types and name not in layout.cached
            if is_new and name not in layout.written and mapped.is_mapped(weight):
                layout.lent[name] = mapped.Lent(weight)

    def cache_tables(self, layout: Layout, sizes: Sizes, folder: Any, adds: bool) -> None:
        """Tells `layout` of the tables that are behind a cache, and `adds` those that can be."""
        for name, reads in layout.cacheable.items():
            table = self.tables.get(name)
            if adds and name not in self.types:
                table = tables.Table(layout.moved[name], name in layout.written, folder)
            if table is not None and table.can_be_cached():
                modifies = name in layout.tables
                layout.cached[name] = tables.Cached(
                    name, table, reads, reads.count(sizes), modifies
                )

    def adopt(self, layout: Layout) -> None:
        """Once its graph has been compiled."""
        self.types |= layout.types
        self.lent |= layout.lent
        for name, each in layout.cached.items():
            self.tables[name] = each.table
            if each.rows not in self.caches:
                weight = each.table.weight.detach()
                self.caches[each.rows] = _core.RowCache(self.root, each.rows, weight)

    @functools.cached_property
    def root(self) -> _core.Session:
        """It computes nothing, and keeps the variables while programs come and go."""
        builder = _core.GraphBuilder()
        builder.output("nothing", builder.input("empty", "uint8", [0]))
        return self.engine.compile(builder.build(), device=str(self.device))

    def with_room(self, action: Callable[[], _T], keep: Program | None = None) -> _T:
        try:
            return action()
        except _core.OutOfMemoryError:
            # The others' constants, and the room kept for their steps, may be what is missing.
            others = [each for each in self.programs if each.session and each is not keep]
            if not others:
                raise
        for program in others:
            program.close()
        return action()
