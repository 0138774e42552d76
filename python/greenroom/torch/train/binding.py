"""Points the model's and the optimizer's tensors at a session's variables."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import torch

from greenroom._core import Session
from greenroom.torch.train import layout as names

_address = torch.Tensor.data_ptr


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

    def points_at(self, address: int) -> bool:
        value = self.get()
        return isinstance(value, torch.Tensor) and _address(value) == address


class Binding:
    """`occupants` has the place that uses each address, and is shared by a family of sessions.

    `accumulated` holds the sums of an accumulation, which have no place in the optimizer.
    """

    def __init__(
        self,
        session: Session,
        layout: names.Layout,
        uses_key: bool,
        optimizer: torch.optim.Optimizer,
        accumulated: dict[str, torch.Tensor],
        occupants: dict[int, Place],
    ) -> None:
        self._session = session
        self._layout = layout
        self._uses_key = uses_key
        self._optimizer = optimizer
        self._accumulated = accumulated
        self._occupants = occupants
        self.rates = self.view(names.RATES)
        self._copies = [(self.view(name), tensor) for name, tensor in layout.copied.items()]
        self._state: Any = None
        self._tables: list[dict[str, Any]] = []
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
            and len(state) == len(self._tables)
            and all(map(operator.is_, state.values(), self._tables))
            and all(map(operator.is_, map(dict.get, self._holders, self._keys), self._tensors))
            and list(map(_address, self._tensors)) == self._addresses
        )

    def refresh_copies(self) -> None:
        for variable, tensor in self._copies:
            variable.copy_(tensor.detach())

    def bind(self) -> None:
        """Copies in each value that lies elsewhere, and points its place at the variable.

        Call it under no_grad.
        """
        self._check_state_shapes()
        self._cut_whole_state()
        places = self._places()
        moves = []
        for place, view in places:
            if place.points_at(_address(view)):
                continue
            value = place.get()
            if torch.is_tensor(value) and value.untyped_storage().data_ptr() in self._occupants:
                value = value.clone()  # It lies in a variable, which may be overwritten.
            moves.append((place, view, value))
        for _, view, _ in moves:
            # A replaced layer, or an earlier state_dict of the optimizer, keeps its values.
            occupant = self._occupants.get(_address(view))
            if occupant is not None and occupant.points_at(_address(view)):
                occupant.put(occupant.get().clone())
        self._mark_started_velocities()
        while moves:  # Popping frees each old tensor as soon as it is copied.
            place, view, value = moves.pop()
            if value is None and place.key == names.KEY_ENTRY:
                value = [int(torch.randint(2**63 - 1, ())), 0]
            view.copy_(torch.as_tensor(0 if value is None else value))
            place.put(view)
        self._occupants.update((_address(view), place) for place, view in places)

        entries = [place for place, _ in places if place.key is not None]
        self._holders = [place.holder for place in entries]
        self._keys = [place.key for place in entries]
        self._tensors = [place.get() for place in entries]
        self._tensors += (self._layout.moved | self._layout.copied).values()
        self._addresses = list(map(_address, self._tensors))
        self._state = self._optimizer.state
        self._tables = list(self._state.values())

    def _places(self) -> list[tuple[Place, torch.Tensor]]:
        layout = self._layout
        places = [(Place(tensor), self.view(name)) for name, tensor in layout.moved.items()]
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
        if layout.accumulators:
            sums = [*layout.accumulators, names.ACCUMULATED]
            places += [(Place(self._accumulated, name), self.view(name)) for name in sums]
        return places

    def _check_state_shapes(self) -> None:
        layout = self._layout
        owner = self._optimizer.param_groups[0].get(names.SHARD_ENTRY)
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
        self._optimizer.param_groups[0][names.SHARD_ENTRY] = layout.shard_owner
        for each in layout.optimized:
            state = self._optimizer.state.get(each.weight, {})
            for entry in each.entries:
                shard = layout.shards.get(names.state_variable(each.name, entry))
                value = state.get(entry)
                if shard is not None and value is not None and value.shape == each.weight.shape:
                    state[entry] = shard.of(value)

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
