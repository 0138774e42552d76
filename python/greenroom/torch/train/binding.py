"""Points the model's and the optimizer's tensors at a session's variables."""

from __future__ import annotations

import collections
import contextlib
import operator
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from greenroom._core import RowCache, Session
from greenroom.torch.train import arrays, mapped, names, optimizers, shards
from greenroom.torch.train.layout import Layout
from greenroom.torch.train.refusal import check_disjoint

_address = torch.Tensor.data_ptr
_LONG_MOVE = 1 << 30


class Place(NamedTuple):
    """Where PyTorch looks for a value: in the tensor `holder`, or in `holder[key]`."""

    holder: Any
    key: str | None = None

    def get(self) -> Any:
        return self.holder if self.key is None else self.holder.get(self.key)

    def put(self, tensor: torch.Tensor) -> None:
        if self.key is None:
            self.holder.data = tensor
        else:
            self.holder[self.key] = tensor

    def may_stay(self, variable: torch.Tensor) -> bool:
        """Whether its tensor could serve the variable from where it lies."""
        value = self.get()
        if self.key is None or not isinstance(value, torch.Tensor):
            return self.key is None
        return value._base is None and (value.shape, value.dtype) == (
            variable.shape,
            variable.dtype,
        )

    def points_at(self, address: int) -> bool:
        value = self.get()
        return isinstance(value, torch.Tensor) and _address(value) == address


def _place_of(tensor: torch.Tensor) -> Place:
    part = shards.part_of(tensor)
    return Place(part.tensors, "own") if part else Place(tensor)


class Tenants:
    """Who has each variable's memory, by its address. A store of sessions shares it."""

    def __init__(self) -> None:
        self._by_address: dict[int, tuple[Place, StorageWeakRef]] = {}

    def has_memory_of(self, tensor: torch.Tensor) -> bool:
        return tensor.untyped_storage().data_ptr() in self._by_address

    def move_in(self, place: Place, view: torch.Tensor) -> None:
        place.put(view)
        self._by_address[_address(view)] = place, StorageWeakRef(view.untyped_storage())

    def move_out(self, view: torch.Tensor) -> None:
        """A replaced layer, or an earlier state_dict of the optimizer, keeps its values."""
        place, _ = self._by_address.get(_address(view), (None, None))
        if place is not None and place.points_at(_address(view)):
            place.put(place.get().clone())

    def is_seen(self, view: torch.Tensor) -> bool:
        """Whether any tensor or array still has the memory that was last handed out."""
        _, storage = self._by_address.get(_address(view), (None, None))
        return storage is not None and not storage.expired()


def _aliased(tensors: Sequence[torch.Tensor]) -> set[int]:
    """The ids of those whose memory another tensor has, or an array, or another process."""
    if not tensors:
        return set()
    storages = [tensor.untyped_storage() for tensor in tensors]
    ours = collections.Counter(storage._cdata for storage in storages)
    of_arrays = arrays.shared(storages, _aliased)
    return {
        id(tensor)
        for tensor, storage in zip(tensors, storages, strict=True)
        # The storage's own Python object counts too.
        if torch._C._storage_Use_Count(storage._cdata) > ours[storage._cdata] + 1
        or storage._cdata in of_arrays
        or (storage.device.type == "cpu" and storage.is_shared())
    }


def _is_writable(tensor: torch.Tensor) -> bool:
    return all(step or size == 1 for size, step in zip(tensor.shape, tensor.stride(), strict=True))


class _Loan(NamedTuple):
    """A tensor that stays where it is, and is copied to its variable and back for each step."""

    tensor: torch.Tensor
    view: torch.Tensor
    is_seen: bool  # Someone has the variable's memory for what it held earlier.


class Binding:
    """A tensor moves into its variable, unless that would cut it off from an alias, or overwrite
    what an alias of the variable holds. It is then only borrowed, for as long as that alias lives.

    `accumulated` holds the sums of an accumulation, which have no place in the optimizer.
    """

    def __init__(
        self,
        session: Session,
        layout: Layout,
        uses_key: bool,
        optimizer: torch.optim.Optimizer,
        accumulated: dict[str, torch.Tensor],
        tenants: Tenants,
        caches: Mapping[str, RowCache],
    ) -> None:
        self._session = session
        self._layout = layout
        self._uses_key = uses_key
        self._optimizer = optimizer
        self._accumulated = accumulated
        self._tenants = tenants
        self._loans: list[_Loan] = []
        self.rates = self.view(names.RATES)
        self._copies = [(self.view(name), tensor) for name, tensor in layout.copied.items()]
        self._caches = [
            (
                each,
                caches[each.rows],
                torch.from_dlpack(session.view_variable(each.slots).capsule()),
            )
            for each in layout.cached.values()
        ]
        self._state: Any = None
        self._weight_states: list[dict[str, Any]] = []
        self._holders: list[dict[str, Any]] = []
        self._keys: list[Any] = []
        self._tensors: list[torch.Tensor] = []  # Those of `_holders` come first.
        self._addresses: list[int] = []

    def view(self, name: str) -> torch.Tensor:
        """Has a storage of its own, so that torch.save and safetensors see separate tensors."""
        like = self._layout.types[name]
        tensor = torch.from_dlpack(self._session.view_variable(name).capsule())
        return tensor.as_strided(like.shape, like.stride()).detach()

    def holds(self) -> bool:
        """Whether every tensor still is its variable. Runs on each step."""
        state = self._optimizer.state
        return (
            state is self._state
            and not self._loans
            and len(state) == len(self._weight_states)
            and all(map(operator.is_, state.values(), self._weight_states))
            and all(map(operator.is_, map(dict.get, self._holders, self._keys), self._tensors))
            and list(map(_address, self._tensors)) == self._addresses
        )

    def refresh_copies(self) -> None:
        for variable, tensor in self._copies:
            variable.copy_(tensor.detach())

    def values(self) -> dict[str, torch.Tensor]:
        """Of all variables, by name."""
        tables = {name: each.table.weight.detach() for name, each in self._layout.cached.items()}
        views = {name: self.view(name) for name in self._layout.types if name not in tables}
        with self.borrowing():
            return tables | {n: v.clone() if self._loans else v for n, v in views.items()}

    def move_tables(self) -> None:
        """Into their swap files. One that has an alias serves its rows from where it lies.

        Runs on each step, so that such a table leaves the memory as soon as its alias is gone.
        """
        for each, _, _ in self._caches:
            if each.table.must_move() and not _aliased([each.table.weight]):
                with torch.inference_mode(False):
                    each.table.move()

    def looking_up(self, batch: Sequence[torch.Tensor]) -> AbstractContextManager[None]:
        """Stands around a run."""
        return self._looking_up(batch) if self._caches else contextlib.nullcontext()

    @contextlib.contextmanager
    def _looking_up(self, batch: Sequence[torch.Tensor]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for each, cache, slots in self._caches:
                ids, weight = each.reads.compute(batch), each.table.weight.detach()
                if each.table.is_lent:
                    stack.callback(mapped.drop_pages, weight)
                stack.callback(cache.clear)
                found = cache.lookup(weight, each.table.file, ids, each.modifies)
                slots[: len(ids)] = torch.from_dlpack(found.capsule())
            yield

    def borrowing(self) -> AbstractContextManager[None]:
        """Stands around a run."""
        return self._borrowing() if self._loans else contextlib.nullcontext()

    @contextlib.contextmanager
    def _borrowing(self) -> Iterator[None]:
        # A borrowed tensor may itself lie in another variable, so each phase ends before the next.
        def values(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.clone() if seen else tensor

        seen = [(view, view.clone()) for _, view, is_seen in self._loans if is_seen]
        tensors, views = [loan.tensor.data for loan in self._loans], [x.view for x in self._loans]
        torch._foreach_copy_(views, list(map(values, tensors)))
        try:
            yield
        finally:
            results = list(map(values, views))
            # Those that are expanded cannot be written, and so no step has changed them.
            pairs = [
                *seen,
                *((t, r) for t, r in zip(tensors, results, strict=True) if _is_writable(t)),
            ]
            if pairs:
                torch._foreach_copy_(*map(list, zip(*pairs, strict=True)))

    def bind(self) -> None:
        """Copies in each value that lies elsewhere, and points its place at the variable.

        Call it under no_grad.
        """
        self._loans = []
        self._check_state_shapes()
        check_disjoint(self._layout.moved | self._layout.copied, self._layout.written)
        self._cut_whole_state()
        places = self._places()
        moves = [(place, view) for place, view in places if not place.points_at(_address(view))]
        aliased = _aliased([place.get() for place, view in moves if place.may_stay(view)])
        for place, _ in moves:
            value = place.get()
            if (
                torch.is_tensor(value)
                and id(value) not in aliased
                and self._tenants.has_memory_of(value)
            ):
                place.put(value.clone())  # It lies in a variable, which may be overwritten.
        value = None  # Or the last one would stay in memory after its move.
        for _, view in moves:
            self._tenants.move_out(view)
        self._mark_started_velocities()
        total = sum(view.nbytes for _, view in moves)
        is_quiet = total < _LONG_MOVE or not sys.stderr.isatty()
        with torch.hub.tqdm(total=total, unit="B", unit_scale=True, disable=is_quiet) as bar:
            for place, view in moves:
                self._move_in(place, view, id(place.get()) in aliased)
                bar.update(view.nbytes)

        entries = [place for place, _ in places if place.key is not None]
        self._holders = [place.holder for place in entries]
        self._keys = [place.key for place in entries]
        self._tensors = [place.get() for place in entries]
        self._tensors += (self._layout.moved | self._layout.copied).values()
        self._addresses = list(map(_address, self._tensors))
        self._state = self._optimizer.state
        self._weight_states = list(self._state.values())

    def _move_in(self, place: Place, view: torch.Tensor, is_aliased: bool) -> None:
        value, is_seen = place.get(), self._tenants.is_seen(view)
        if value is None and place.key == names.KEY_ENTRY:
            value = [int(torch.randint(2**63 - 1, ())), 0]
        value = torch.as_tensor(0 if value is None else value)
        if not (is_aliased or is_seen):
            mapped.copy(view, value)
            self._tenants.move_in(place, view)
            return
        if place.key is not None and not is_aliased:
            place.put(torch.empty_like(view).copy_(value))
        self._loans.append(_Loan(place.get(), view, is_seen))

    def _places(self) -> list[tuple[Place, torch.Tensor]]:
        layout = self._layout
        moved = (each for each in layout.moved.items() if each[0] not in layout.cached)
        places = [(_place_of(tensor), self.view(name)) for name, tensor in moved]
        steps = self.view(names.STEPS)
        for index, each in enumerate(layout.optimized):
            if not (each.has_state and each.entries):
                continue
            state = self._optimizer.state[each.weight]
            if layout.adam:
                places.append((Place(state, "step"), torch.from_dlpack(steps[index])))
            for entry in each.entries:
                places.append(
                    (Place(state, entry), self.view(names.state_variable(each.name, entry)))
                )
        if self._uses_key:
            group = self._optimizer.param_groups[0]
            places.append((Place(group, names.KEY_ENTRY), self.view(names.KEY)))
        if layout.accumulates:
            sums = [*layout.accumulators, names.ACCUMULATED]
            places += [(Place(self._accumulated, name), self.view(name)) for name in sums]
        return places

    def _check_state_shapes(self) -> None:
        layout = self._layout
        owner = self._optimizer.param_groups[0].get(optimizers.SHARD_ENTRY)
        for each in layout.optimized:
            for entry in each.entries:
                value = self._optimizer.state.get(each.weight, {}).get(entry)
                if value is None or value.shape == each.weight.shape:
                    continue
                if owner != layout.shard_owner and owner is not None:
                    raise ValueError(
                        f"the optimizer holds the part of its state that rank {owner[0]} of "
                        f"{owner[1]} had; save all of it with TrainStep.optimizer_state_dict()"
                    )
                part = layout.types.get(names.state_variable(each.name, entry), each.weight)
                if owner is None or value.shape != part.shape:
                    raise ValueError(
                        f"the optimizer's {entry} for {each.name} has the shape "
                        f"{list(value.shape)}, and the parameter {list(each.weight.shape)}"
                    )

    def _cut_whole_state(self) -> None:
        layout = self._layout
        if not layout.shards:
            return
        self._optimizer.param_groups[0][optimizers.SHARD_ENTRY] = layout.shard_owner
        for each in layout.optimized:
            state = self._optimizer.state.get(each.weight, {})
            for entry in each.entries:
                shard = layout.shards.get(names.state_variable(each.name, entry))
                value = state.get(entry)
                if shard is not None and value is not None and value.shape == each.weight.shape:
                    state[entry] = shard.of(value)

    def forget_idle_velocities(self) -> None:
        """Before SGD's own step, which would take a velocity of zeros for one that has started."""
        if self._layout.adam:
            return
        for each, steps in zip(self._layout.optimized, self.view(names.STEPS), strict=True):
            if each.has_state and each.entries and steps == 0:
                place = Place(self._optimizer.state[each.weight], each.entries[0])
                view = self.view(names.state_variable(each.name, each.entries[0]))
                if place.points_at(_address(view)):
                    del place.holder[place.key]

    def _mark_started_velocities(self) -> None:
        """SGD keeps no step count; its first step is the one that finds no velocity."""
        if self._layout.adam:
            return
        steps = self.view(names.STEPS)
        for index, each in enumerate(self._layout.optimized):
            if each.has_state and each.entries:
                place = Place(self._optimizer.state[each.weight], each.entries[0])
                view = self.view(names.state_variable(each.name, each.entries[0]))
                if not place.points_at(_address(view)):
                    steps[index] = place.get() is not None
