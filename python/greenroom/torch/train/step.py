"""TrainStep, the public face of this package."""

from __future__ import annotations

import functools
import math
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch

from greenroom import _core
from greenroom.torch import engines
from greenroom.torch.train import (
    batch,
    checkpoint,
    distributed_checkpoint,
    eager_update,
    names,
    optimizers,
    refusal,
    replicas,
    shards,
    weights_file,
)
from greenroom.torch.train.graph import build_graph
from greenroom.torch.train.programs import Programs
from greenroom.torch.train.refusal import UnsupportedStepError
from greenroom.torch.train.source import Source
from greenroom.torch.train.store import Program
from greenroom.torch.train.updates import GradientOptions


def _readable(size: int) -> str:
    """Rounded up, as in the engine's messages, so that a peak can serve as a budget."""
    units = ("B", "KiB", "MiB", "GiB", "TiB")
    power = min(max(size.bit_length() - 1, 0) // 10, len(units) - 1)
    return f"{math.ceil(size * 10 / 1024**power) / 10:g} {units[power]}"


@dataclass(frozen=True)
class TrainStats:
    """It prints its sizes in units such as MiB."""

    peak_bytes: int  # All that was in use at once.
    transient_bytes: int  # The peak without weights and optimizer state.
    fallback_ops: tuple[str, ...]  # Ops that run PyTorch's own kernels.
    kernels: int  # In the graph that was used last.
    compilations: int
    planned_bytes: int  # The peak that compilation predicts for that graph.
    planned_slowdown: float  # What it expects recomputing and swapping to cost, as a ratio.

    def __repr__(self) -> str:
        return (
            f"TrainStats(peak {_readable(self.peak_bytes)}, "
            f"transient {_readable(self.transient_bytes)}, "
            f"planned {_readable(self.planned_bytes)}, "
            f"planned slowdown {self.planned_slowdown:.2f}x, "
            f"kernels {self.kernels}, compilations {self.compilations}, "
            f"fallback ops: {', '.join(self.fallback_ops) or 'none'})"
        )


def _run(
    session: _core.Session, program: Program, tensors: list[torch.Tensor], device: torch.device
) -> list[torch.Tensor]:
    """The results are in PyTorch's memory, so that keeping them takes nothing from the budget."""
    inputs = [tensor.resolve_neg().contiguous() for tensor in tensors]
    types = program.types if program.ports.sizes.symbols else None
    if device.type == "cpu":
        results = engines.run_into(session, inputs, None, device, types)
        return [torch.from_dlpack(result.capsule()).clone() for result in results]
    assert program.types is not None
    outputs = [
        torch.empty(shape, dtype=getattr(torch, name), device=device)
        for name, shape in program.types.outputs
    ]
    engines.run_into(session, inputs, outputs, device, types)
    return outputs


class TrainStep:
    """`step(x, y)` does `loss_fn(model(x), y)`, its backward pass and `optimizer.step()`.

    The three run as one graph, compiled on the first call. From then on the model's and the
    optimizer's tensors are views of the graph's variables. Not thread-safe.

    Args:
        memory_budget: the most bytes that the engine may hold, such as 2**30 or "1GiB".
        swap_directory: where tensors may go, on the CPU, when recomputing does not meet the budget.
        accumulate: updates on every so many calls, with the mean of their gradients.
        clip_grad_norm, clip_grad_value: as in torch.nn.utils, before each update; by value first.
        frozen_bits: 32, 8 or 4, to multiply by packed copies of the frozen linear layers' weights.
        threads: by default as many as PyTorch uses.
        cache_size: how many graphs to keep, for other modes and Python values.
        process_group: trains on all its ranks, each with its own batch; see docs/data-parallel.md.
        shard_optimizer: each of those ranks keeps only its part of the optimizer's state.
        shard_weights: likewise of the weights and their gradients. They may be on the meta device.
        collective_timeout: how long to wait for other ranks, in seconds; by default the group's.
        compile_options: go to the engine's compiler, as those of a `greenroom.Session` do.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        loss_fn: Callable[..., Any],
        optimizer: torch.optim.Optimizer,
        memory_budget: int | str | None = None,
        *,
        swap_directory: str | os.PathLike[str] | None = None,
        accumulate: int = 1,
        clip_grad_norm: float | None = None,
        clip_grad_value: float | None = None,
        frozen_bits: int | None = None,
        threads: int | None = None,
        cache_size: int = 8,
        process_group: torch.distributed.ProcessGroup | None = None,
        shard_optimizer: bool = False,
        shard_weights: bool = False,
        collective_timeout: float | timedelta | None = None,
        **compile_options: Any,
    ) -> None:
        if not isinstance(model, torch.nn.Module):
            raise TypeError(f"model must be a torch.nn.Module, not a {type(model).__name__}")
        if not callable(loss_fn):
            raise TypeError(f"loss_fn must be callable, not a {type(loss_fn).__name__}")
        optimizer = optimizers.unwrapped(optimizer)
        optimizers.check_optimizer(optimizer)
        for name, count in {"accumulate": accumulate, "cache_size": cache_size}.items():
            if not isinstance(count, int) or count < 1:
                raise ValueError(f"{name} must be a positive integer, not {count!r}")
        limits = {"clip_grad_norm": clip_grad_norm, "clip_grad_value": clip_grad_value}
        for name, limit in limits.items():
            if limit is not None and not limit > 0:
                raise ValueError(f"{name} must be positive, not {limit!r}")
        if frozen_bits not in (None, 4, 8, 32):
            raise ValueError(f"frozen_bits must be 4, 8 or 32, not {frozen_bits!r}")
        if process_group is None and (
            shard_optimizer or shard_weights or collective_timeout is not None
        ):
            raise ValueError("sharding and collective_timeout need a process_group")
        if shard_weights and frozen_bits:
            raise ValueError(
                "frozen_bits keeps whole copies of weights, so it excludes shard_weights"
            )
        threads = torch.get_num_threads() if threads is None else threads
        self._optimizer = optimizer
        self._grad_norm: torch.Tensor | None = None
        # torch.compile's wrapper only prefixes the names.
        self._source = Source(getattr(model, "_orig_mod", model), loss_fn, optimizer)
        self._group: shards.Group | None = None
        self._sharded: list[torch.Tensor] = []
        if process_group is not None:
            self._join(process_group, collective_timeout, shard_weights)
        if not shard_weights and any(map(shards.part_of, self._source.model.parameters())):
            raise ValueError("the model is sharded, so the step needs shard_weights=True")
        self._lacks_values = bool(self._sharded)
        self._programs = Programs(
            self._source,
            GradientOptions(accumulate, clip_grad_norm, clip_grad_value),
            functools.partial(_core.Engine, threads=threads),
            compile_options,
            cache_size,
            engines.Budget(memory_budget, swap_directory),
            frozen_bits,
        )
        if self._group is not None:
            self._programs.ranks = self._group.ranks
            self._programs.shard_optimizer = shard_optimizer or shard_weights

    def _join(
        self, process_group: Any, timeout: float | timedelta | None, shards_weights: bool
    ) -> None:
        model, optimizer = self._source.model, self._optimizer
        group = shards.connect(model, process_group, timeout)
        if group.ranks.ranks == 1:
            return
        self._group = group
        if shards_weights:
            if not optimizers.is_fused(optimizer):
                raise UnsupportedStepError("only plain SGD, Adam and AdamW can work on shards")
            shards.spread(group, model)
            self._sharded = list(filter(shards.part_of, model.parameters()))
        with shards.as_shapes(self._sharded):
            plain = {n: t for n, t in self._source.owned_tensors().items() if not shards.part_of(t)}
            replicas.start_alike(group.ranks, plain, optimizer)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Returns what `loss_fn` does: the loss, or a tuple that starts with it."""
        return self._step(arguments, keywords, ends=None)

    @property
    def grad_norm(self) -> torch.Tensor | None:
        """Of the last update, before clipping. It needs `clip_grad_norm`, which may be infinite."""
        return self._grad_norm

    def flush(self) -> None:
        """Updates with the mean over an accumulation that is not complete, if there is one."""
        if batches := int(self._programs.accumulated.get(names.ACCUMULATED, 0)):
            if self._programs.shard_optimizer:
                raise UnsupportedStepError("flush() cannot update shards")
            self._update(batches)

    def _update(self, batches: int) -> None:
        gradients = self._take_gradients(batches)
        program = self._programs.store.programs[0]
        program.binding.forget_idle_velocities()
        swap, options = self._programs.swap_memory(program.layout), self._programs.options
        self._grad_norm = eager_update.update(self._optimizer, gradients, options, swap)

    def _take_gradients(self, divisor: int) -> dict[torch.Tensor, torch.Tensor]:
        if not self._programs.accumulated.get(names.ACCUMULATED, 0):
            return {}
        layout = self._programs.store.programs[0].layout
        swap = self._programs.swap_memory(layout)
        return eager_update.take_gradients(layout, self._programs.accumulated, divisor, swap)

    def _step(self, arguments: tuple[Any, ...], keywords: dict[str, Any], ends: bool | None) -> Any:
        """`ends` overrules the count of an accumulation's batches."""
        if not self._sharded:
            return self._train(arguments, keywords, ends)
        if self._lacks_values:
            shards.require_values(self._sharded)
            self._lacks_values = False
        with shards.as_shapes(self._sharded):
            return self._train(arguments, keywords, ends)

    def _train(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any], ends: bool | None
    ) -> Any:
        if not torch.is_grad_enabled():
            raise UnsupportedStepError("a step trains, so it cannot run under no_grad")
        call, tensors = self._read(arguments, keywords)
        program = self._programs.prepare(call)
        session, options = self._programs.session_of(program), self._programs.options
        if program.layout.accumulates:
            counter = self._programs.accumulated[names.ACCUMULATED]
            if ends is not None:
                counter.fill_(options.accumulate - 1 if ends else 0)
            ends = int(counter) >= options.accumulate - 1
        if ends is False:
            session = self._programs.collector_of(program)
        try:
            with program.binding.borrowing(), program.binding.looking_up(tensors):
                outputs = _run(session, program, tensors, self._programs.store.device)
        finally:
            # Autograd must know that what an earlier eager forward pass saved is out of date.
            torch._C._increment_version(program.written)
        self._programs.count(call)
        if program.layout.sparse:
            eager_update.add_rows(program.layout, self._programs.accumulated, outputs)
        if ends is not False and not program.layout.fused:
            self._update(options.accumulate)
        elif ends is not False and options.clip_norm is not None:
            self._grad_norm = outputs[-1]
        self._optimizer._opt_called = True  # Or a scheduler warns that it was stepped first.
        return batch.unflatten(program.joint.result, iter(outputs))

    def compile(self, /, *arguments: Any, **keywords: Any) -> None:
        """Compiles for this batch and trains nothing. Raises if the budget is too small."""
        with shards.as_shapes(self._sharded):
            program = self._programs.prepare(self._read(arguments, keywords)[0])
            self._programs.collector_of(program)

    def stats(self) -> TrainStats:
        programs = self._programs.store.programs
        if not programs:
            return TrainStats(0, 0, (), 0, 0, 0, 1.0)
        stats = self._latest().stats()
        ops = tuple(sorted({op for program in programs for op in program.fallback_ops}))
        return TrainStats(
            stats.peak_bytes,
            stats.transient_bytes,
            ops,
            stats.kernels,
            self._programs.compilations
            + sum(each.session.stats().compilations - 1 for each in programs if each.session),
            stats.planned_bytes,
            stats.planned_slowdown,
        )

    def describe(self) -> str:
        """The kernels and the memory plan of the graph that was used last, for people."""
        return self._latest().describe()

    def trace_json(self) -> str:
        """That graph's runs in Chrome's trace format. Needs `record_trace=True`."""
        return self._latest().trace_json()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the step for the usual batch shape, with the present weights, state and rates.

        With sharding every rank must call it, and holds all of it; rank 0 writes the file.
        """
        if self._sharded:
            self._require_whole_update("save")
        with shards.as_shapes(self._sharded):
            self._save(path)

    def _save(self, path: str | os.PathLike[str]) -> None:
        self._latest()
        program, call = self._programs.prepare_usual()
        if not program.layout.fused:
            raise UnsupportedStepError("a saved step needs plain SGD, Adam or AdamW")
        if program.fallback_ops:
            raise UnsupportedStepError(
                f"a saved step cannot call PyTorch, which runs {', '.join(program.fallback_ops)}"
            )
        layout, options = program.layout, self._programs.options
        values = {name: value.cpu() for name, value in program.binding.values().items()}
        if (ranks := self._programs.ranks) is not None and layout.shards:
            wholes = {name: shard.whole for name, shard in layout.shards.items()}
            values |= replicas.gather(ranks, {name: values[name] for name in wholes}, wholes)
            if ranks.rank != 0:
                return
        _core.save_model(path, build_graph(program.joint, call, layout, options, values).model)

    def optimizer_state_dict(self) -> dict[str, Any]:
        """`optimizer.state_dict()`, whole even if it is sharded. Every rank must then call it."""
        if self._programs.ranks is None or not self._programs.shard_optimizer:
            return dict(self._optimizer.state_dict())
        return replicas.whole_state_dict(self._programs.ranks, self._optimizer)

    def save_checkpoint(self, folder: str | os.PathLike[str]) -> None:
        """Writes the model and the optimizer with torch.distributed.checkpoint, from every rank."""
        self._require_whole_update("save_checkpoint")
        tensors = weights_file.tensors_of(self._source.model) | self._other_tensors()
        distributed_checkpoint.save(folder, tensors, self._optimizer, self._group)

    def load_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Loads what `save_checkpoint` wrote at any rank count, or the runner's checkpoint."""
        sums = {}
        if distributed_checkpoint.found(path):
            tensors = weights_file.tensors_of(self._source.model) | self._other_tensors()
            distributed_checkpoint.load(path, tensors, self._optimizer, self._group)
        else:
            with shards.as_shapes(self._sharded):
                sums = checkpoint.load_checkpoint(
                    path, self._source.owned_tensors(), self._optimizer
                )
        if self._sharded and sums.get(names.ACCUMULATED, 0):
            warnings.warn("the checkpoint's unfinished accumulation starts again", stacklevel=2)
        self._programs.accumulated.clear()
        self._programs.accumulated.update({} if self._sharded else sums)

    def save_weights(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as a safetensors file. Every rank must call it."""
        weights_file.save(path, self._source.model, self._group)

    def load_weights(self, path: str | os.PathLike[str]) -> None:
        """From a safetensors file, or a folder of them. A rank reads only its parts."""
        weights_file.load(path, self._source.model)

    def _other_tensors(self) -> dict[str, torch.Tensor]:
        """Those of the loss function, and the optimizer's that are in neither."""
        with shards.as_shapes(self._sharded):
            owned = self._source.owned_tensors()
        return {
            n: t for n, t in owned.items() if n.startswith(("loss_fn.", "optimizer.parameters."))
        }

    def _require_whole_update(self, method: str) -> None:
        if self._programs.accumulated.get(names.ACCUMULATED, 0):
            raise UnsupportedStepError(
                f"{method}() would lose the gradients of an accumulation that is under way"
            )

    def _latest(self) -> _core.Session:
        if not self._programs.store.programs:
            raise RuntimeError("there is no graph yet; call step(x, y) or step.compile(x, y) first")
        return self._programs.session_of(self._programs.store.programs[0])

    def _read(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[batch.Call, list[torch.Tensor]]:
        tensors: list[torch.Tensor] = []
        positional = tuple([batch.flatten(argument, tensors) for argument in arguments])
        call = batch.Call(positional, batch.flatten(keywords, tensors))
        device = self._source.device()
        for index, tensor in enumerate(tensors):
            fault = refusal.fault_of(tensor, device)
            if fault or tensor.requires_grad:
                fault = fault or "requires grad, and would get no gradient; detach it"
                raise UnsupportedStepError(f"the input {list(call.inputs())[index]} {fault}")
        return call, tensors
