"""An ATen graph as a function, which is compiled on its first call and resized on later ones."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from greenroom._core import Engine
from greenroom.torch.engines import Budget, placed_on, shared_engine
from greenroom.torch.placement import Placement
from greenroom.torch.schedule import Run, Schedule

DEFAULT_CACHE_SIZE = 32


class Settings(NamedTuple):
    cache_size: int = DEFAULT_CACHE_SIZE
    cuda_graphs: bool = False
    budget: Budget = Budget()


def _signature(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value if isinstance(value, int | float) else None
    if value.layout != torch.strided:
        return value.shape
    return value.shape, value.stride(), value.dtype, value.is_neg()


class CompiledGraph:
    """Shapes that fail a schedule's guards get another, and `cache_size` are kept. Thread-safe.

    `report` learns the fallback ops of each new schedule.
    """

    def __init__(
        self,
        module: GraphModule,
        report: Callable[[set[str]], None],
        settings: Settings,
        channels_last: Collection[Node] = (),
    ) -> None:
        self._module = module
        self._report = report
        self._settings = settings
        self._channels_last = channels_last
        self._placement = Placement(module.graph)
        # A size that depends on data is PyTorch's business, and must not cause a compilation.
        inputs = module.graph.find_nodes(op="placeholder")
        self._decisive = [i for i, n in enumerate(inputs) if self._placement.engine_can_read(n)]
        self._lock = threading.Lock()
        self._schedules: list[tuple[Engine, Schedule]] = []  # The last one used comes first.
        self._latest: tuple[Any, Run] | None = None

    def __call__(self, inputs: list[Any]) -> list[Any]:
        engine = shared_engine(self._placement.device, self._settings.budget)
        key = (engine, *[_signature(inputs[i]) for i in self._decisive])
        latest = self._latest
        if latest is None or latest[0] != key:
            with self._lock:
                latest = self._latest = key, self._resized(engine, inputs)
        return latest[1](inputs)

    def _resized(self, engine: Engine, inputs: list[Any]) -> Run:
        for place, (owner, schedule) in enumerate(self._schedules):
            if owner is engine and (run := schedule.resized(inputs)):
                self._schedules.insert(0, self._schedules.pop(place))
                return run
        options = {**placed_on(self._placement.device), "cuda_graphs": self._settings.cuda_graphs}
        compile_model = functools.partial(engine.compile, **options)
        schedule = Schedule(
            self._module, self._placement, inputs, compile_model, self._channels_last
        )
        declined = (stage.fallback_ops for stage in schedule.stages.values())
        self._report(self._placement.fallback_ops().union(*declined))
        self._schedules = [(engine, schedule), *self._schedules][: self._settings.cache_size]
        run = schedule.resized(inputs)
        assert run is not None
        return run
