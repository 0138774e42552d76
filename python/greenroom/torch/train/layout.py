"""Which variables a step's graph has, of what types, and where their values lie."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from greenroom._core import Communicator
from greenroom.torch.train import mapped, names, optimizers, quantized, shards, tables
from greenroom.torch.train.refusal import UnsupportedStepError, check_disjoint, check_tensor
from greenroom.torch.train.rows import is_large_table
from greenroom.torch.train.trace import Joint, dense_like


def owned_tensors(
    model: torch.nn.Module, loss_fn: Any, optimizer: torch.optim.Optimizer
) -> dict[str, torch.Tensor]:
    """The model's tensors under state_dict's names, a tied one under its first, then the rest."""
    named = [*model.named_parameters(), *model.named_buffers()]
    if isinstance(loss_fn, torch.nn.Module):
        named += [*loss_fn.named_parameters("loss_fn"), *loss_fn.named_buffers("loss_fn")]
    weights = optimizers.parameters(optimizer)
    named += [(f"optimizer.parameters.{index}", weight) for index, weight in enumerate(weights)]
    tensors = once_each(named)
    for name, tensor in tensors.items():
        check_tensor(name, tensor, weights[0].device)
    return tensors


def with_captured(
    owned: Mapping[str, torch.Tensor], others: Sequence[torch.Tensor]
) -> dict[str, torch.Tensor]:
    """`owned`, and once each of the dense `others` that is not among them."""
    known = set(map(id, owned.values()))
    new = {id(t): t for t in others if id(t) not in known and t.layout == torch.strided}
    numbered = enumerate(new.values(), len(owned))
    return {**owned, **{f"{names.CAPTURED}{index}": tensor for index, tensor in numbered}}


def once_each(named: Iterable[tuple[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    """A tensor that has several names keeps the first."""
    first: dict[int, tuple[str, torch.Tensor]] = {}
    for name, tensor in named:
        first.setdefault(id(tensor), (name, tensor))
    return dict(first.values())


@dataclass(frozen=True)
class Optimized:
    """One of the optimizer's parameters."""

    name: str
    weight: torch.Tensor
    group: int
    entries: tuple[str, ...]  # Its tensors in optimizer.state, apart from the step count.
    has_state: bool  # It is trained now, or was earlier.


class Shard(NamedTuple):
    """A rank's part of a tensor that is like `whole`."""

    whole: torch.Tensor
    axis: int
    start: int
    length: int

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.narrow(self.axis, self.start, self.length)


class Layout:
    """The variables of one graph. The optimizer's state is split among the ranks of `sharding`,
    or if weights are, that of those. A rank sums their gradients whole if they fit in `room`.

    Large tables may be updated `by_rows`.

    Its owner fills `lent`, `matrices` and `cached`, for the weights that stay in PyTorch's memory.
    """

    def __init__(
        self,
        joint: Joint,
        owned: set[str],
        optimizer: torch.optim.Optimizer,
        accumulate: int,
        sharding: Communicator | None = None,
        quantizes: bool = False,
        room: int = 0,
        by_rows: bool = False,
    ) -> None:
        used = joint.used()
        self.written = written = {*joint.trained, *joint.mutated}
        tensors = {
            n: t for n, t in joint.tensors.items() if t.numel() and (n in owned or n in used)
        }
        check_disjoint(tensors, written)
        self.products = quantized.eligible(joint, written) if quantizes else {}
        self.matrices: dict[str, quantized.Matrix] = {}
        self.lent: dict[str, mapped.Lent] = {}
        self.cached: dict[str, tables.Cached] = {}
        self._tensors = joint.tensors
        tensors = {name: tensor for name, tensor in tensors.items() if name not in self.products}
        # A tensor that the code only reads, such as a slice of a data set, keeps its own memory.
        self.copied = {
            name: tensor
            for name, tensor in tensors.items()
            if not (name in owned or name in written or isinstance(tensor, torch.nn.Parameter))
        }
        self.moved = {name: tensor for name, tensor in tensors.items() if name not in self.copied}

        name_of = {id(tensor): name for name, tensor in joint.tensors.items()}
        self.fused = optimizers.is_fused(optimizer)
        if sharding and not self.fused:
            raise UnsupportedStepError("only plain SGD, Adam and AdamW can work on shards")
        self.adam = optimizers.is_adam(optimizer)
        self.optimized = [
            Optimized(
                name := name_of[id(weight)],
                weight,
                index,
                optimizers.state_names(optimizer, group),
                name in tensors and (name in joint.trained or bool(optimizer.state.get(weight))),
            )
            for index, group in enumerate(optimizer.param_groups)
            for weight in group["params"]
        ]
        self.trained = [name for name in joint.trained if name in tensors]
        lookups = {n: found for n, found in joint.lookups().items() if n in tensors}
        # The tables whose gradients go to the optimizer's own step as sparse tensors.
        self.sparse = {
            n: found for n, found in lookups.items() if found.is_sparse and not self.fused
        }
        follows_rows = [
            by_rows and self.fused and optimizers.follows_rows(optimizer, group)
            for group in optimizer.param_groups
        ]
        self.tables = {
            each.name: lookups[each.name]
            for each in self.optimized
            if each.name in lookups and follows_rows[each.group]
            if is_large_table(each.weight) and each.weight.itemsize >= 4
        }
        whole = written - {*self.tables, *self.sparse} | set(joint.mutated)
        self.cacheable = {
            name: reads
            for name, t in self.moved.items()
            if name not in whole and t.is_cpu and is_large_table(t) and t.is_contiguous()
            if (reads := tables.Reads.of(joint, name))
        }
        self.accumulates = accumulate > 1 or not self.fused
        summed = [name for name in self.trained if self.accumulates and name not in self.sparse]
        self.accumulators = [names.ACCUMULATOR + name for name in summed]

        def meta(dtype: torch.dtype, *shape: int) -> torch.Tensor:
            return torch.empty(shape, dtype=dtype, device="meta")

        # Meta tensors, by variable.
        self.types = {name: dense_like(tensor) for name, tensor in tensors.items()}
        self.shards: dict[str, Shard] = {}
        self.shard_owner = [sharding.rank, sharding.ranks] if sharding else None
        parts = {name: part for name, t in tensors.items() if (part := shards.part_of(t))}
        self.shards_weights = bool(parts)
        wholes = dict(self.types)

        def declare(name: str, weight: str, place: tuple[int, int, int] | None) -> None:
            self.types[name] = wholes[weight]
            if place:
                self.shards[name] = Shard(wholes[weight], *place)
                self.types[name] = dense_like(self.shards[name].of(wholes[weight]))

        places = {name: part.place for name, part in parts.items()}
        for name, place in places.items():
            declare(name, name, place)
        for each in self.optimized:
            shards_state = sharding is not None and not parts
            if shards_state and each.entries == optimizers.AMSGRAD_MOMENTS:
                raise UnsupportedStepError("the state of amsgrad=True cannot be sharded alone")
            own = sharding.shard_of(list(each.weight.shape)) if sharding and not parts else None
            for entry in each.entries if each.has_state else ():
                declare(
                    names.state_variable(each.name, entry), each.name, places.get(each.name, own)
                )
        # Only the last batch of an accumulation then exchanges gradients.
        self.sums_apart = bool(parts and summed) and sum(wholes[n].nbytes for n in summed) <= room
        for name in summed:
            declare(names.ACCUMULATOR + name, name, None if self.sums_apart else places.get(name))
        if self.accumulates:
            self.types[names.ACCUMULATED] = meta(torch.int64)
        columns = len(optimizers.AdamRate if self.adam else optimizers.MomentumRate)
        self.types[names.RATES] = meta(torch.float64, len(optimizer.param_groups), columns)
        self.types[names.STEPS] = meta(torch.float32, len(self.optimized))
        self.types[names.KEY] = meta(torch.int64, 2)

    def declared_types(self) -> dict[str, torch.Tensor]:
        """As a graph declares them: whole wherever the engine cuts them down itself."""
        types = {name: like for name, like in self.types.items() if name not in self.cached}
        for each in self.cached.values():
            types |= each.types()
        if self.shards_weights:
            return types | {name: shard.whole for name, shard in self.shards.items()}
        trained = set(self.trained)
        updated = (
            names.state_variable(each.name, entry)
            for each in self.optimized
            if each.name in trained
            for entry in each.entries
        )
        return types | {n: self.shards[n].whole for n in updated if n in self.shards}

    def _whole(self, name: str) -> torch.Tensor:
        return self.shards[name].whole if name in self.shards else self.types[name]

    def is_current(self) -> bool:
        """Whether the weights that were lent or quantised are as they were. Runs on each step."""
        kept: list[tuple[str, Any]] = [*self.lent.items(), *self.matrices.items()]
        return all(each.is_of(self._tensors[name]) for name, each in kept)

    def fits(self, device: torch.device) -> bool:
        """Whether the tensors still have the types and memory orders of their variables."""
        return self.is_current() and all(
            tensor.device == device and same_type(dense_like(tensor), self._whole(name))
            for name, tensor in (self.moved | self.copied).items()
        )


def same_type(a: torch.Tensor, b: torch.Tensor) -> bool:
    return (a.dtype, a.shape, a.stride()) == (b.dtype, b.shape, b.stride())
