"""Parameters of which each rank holds a part."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from greenroom import _core
from greenroom.torch import distributed
from greenroom.torch.train import mapped, replicas
from greenroom.torch.train.refusal import UnsupportedStepError, check_disjoint

_ATTRIBUTE = "_greenroom_part"
_WITH_VALUES = ("T", "H", "mT", "mH", "real", "imag")
_WITHOUT_VALUES = {
    *("__get__", "__set__", "__delete__", "__len__", "__hash__", "__dir__", "size", "dim"),
    *("ndimension", "numel", "nelement", "element_size", "is_floating_point", "is_complex"),
    *("is_contiguous", "stride", "storage_offset", "data_ptr", "untyped_storage", "get_device"),
    *("requires_grad_", "register_hook", "_has_compatible_shallow_copy_type", "is_shared"),
}


@dataclass
class Group:
    """The ranks, as the engine and as PyTorch know them."""

    ranks: _core.Communicator
    process_group: Any
    device: torch.device

    @functools.cached_property
    def _mesh(self) -> Any:
        from torch.distributed.device_mesh import DeviceMesh

        return DeviceMesh.from_group(self.process_group, self.device.type)

    def distributed(self, part: torch.Tensor, whole: Sequence[int]) -> Any:
        """A DTensor over the memory of this rank's `part`, without what an earlier rank owns."""
        from torch.distributed.tensor import DTensor, Shard

        place = self.ranks.shard_of(list(whole))
        assert place is not None
        axis, start, count = place
        borrowed = min(self.ranks.rank * count - start, count)
        own, like = (
            part.narrow(axis, borrowed, count - borrowed),
            torch.empty(*whole, device="meta"),
        )
        return DTensor.from_local(
            own, self._mesh, [Shard(axis)], shape=like.shape, stride=like.stride()
        )


@dataclass
class Part:
    group: Group
    name: str
    place: tuple[int, int, int]  # Its axis, start and length.
    tensors: dict[str, torch.Tensor] = field(default_factory=dict)  # "own" is it.
    has_values: bool = True


def part_of(tensor: torch.Tensor) -> Part | None:
    part: Part | None = vars(tensor).get(_ATTRIBUTE)
    return part


def whole(tensor: torch.Tensor) -> torch.Tensor:
    """Every rank must ask for that of a sharded one."""
    if (part := part_of(tensor)) is None:
        return tensor.detach()
    like = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
    gathered = replicas.gather(
        part.group.ranks, {part.name: part.tensors["own"]}, {part.name: like}
    )
    return gathered[part.name].to(part.group.device)


def write(tensor: torch.Tensor, value: Any) -> None:
    """A sharded `tensor` takes its part of `value`, and touches no other."""
    part = part_of(tensor)
    if part is None:
        mapped.copy(tensor.detach(), value)
        return
    if hasattr(value, "to_local"):
        part.group.distributed(part.tensors["own"], tensor.shape).copy_(value)
    else:
        part.tensors["own"].copy_(value.detach().expand(tensor.shape).narrow(*part.place))
        mapped.drop_pages(value)
    part.has_values = True


class ShardedParameter(torch.nn.Parameter):
    """It has the whole shape. An op on it gathers it, so every rank must do the same ops.

    `detach()` and `data`, and so `state_dict()`, give a DTensor instead, with no exchange.
    """

    def __repr__(self) -> str:
        return f"ShardedParameter({list(self.shape)}, {self.dtype})"

    def __deepcopy__(self, memo: Any) -> Any:
        return memo.setdefault(id(self), torch.nn.Parameter(whole(self), self.requires_grad))

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise TypeError("a sharded parameter cannot be pickled; see TrainStep.save_weights")

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            return _apply(func, args, kwargs or {})


def _apply(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    name = getattr(func, "__name__", "")
    attribute = getattr(getattr(func, "__self__", None), "__name__", "")
    first: Any = args[0] if args else None
    if isinstance(first, ShardedParameter) and (part := part_of(first)):
        if name == "detach" or (name, attribute) == ("__get__", "data"):
            return part.group.distributed(part.tensors["own"], first.shape)
        if (name, attribute) == ("__set__", "data"):
            if args[1] is not first:
                forms = [(each.dtype, each.shape, each.device) for each in args]
                if forms[0] != forms[1]:
                    raise TypeError(f"{part.name} is sharded, and keeps its type, shape and device")
                write(first, args[1])
            return None
        if name == "copy_" and not isinstance(args[1], ShardedParameter):
            write(first, args[1])
            return first
        if (
            name in ("to", "cpu", "cuda", "float")
            and func(nothing := first.new_empty(0), *args[1:], **kwargs) is nothing
        ):
            return first
    if name in _WITHOUT_VALUES and attribute not in _WITH_VALUES:
        return func(*args, **kwargs)

    gathered: list[tuple[torch.Tensor, torch.Tensor, int]] = []

    def gather(parameter: torch.Tensor) -> torch.Tensor:
        with torch.inference_mode(False):
            value = whole(parameter)
        gathered.append((parameter, value, value._version))
        return value

    args, kwargs = tree_map_only(ShardedParameter, gather, (args, kwargs))
    result = func(*args, **kwargs)
    for parameter, value, version in gathered:
        if value._version != version:
            write(parameter, value)
            result = parameter if result is value else result
    return result


@contextlib.contextmanager
def as_shapes(parameters: Sequence[torch.Tensor]) -> Iterator[None]:
    """Within it they are plain parameters, for tracing, whose elements are all NaN."""
    changed: list[Any] = [each for each in parameters if type(each) is ShardedParameter]
    for each in changed:
        each.__class__ = torch.nn.Parameter
    try:
        yield
    finally:
        for each in changed:
            each.__class__ = ShardedParameter


@contextlib.contextmanager
def gathered(parameters: Iterable[torch.Tensor]) -> Iterator[None]:
    """Within it they are whole and plain, for reading."""
    sharded = list(filter(part_of, parameters))
    with as_shapes(sharded), contextlib.ExitStack() as stack:
        for each in sharded:
            stack.callback(setattr, each, "data", each.data)
            each.data = whole(each)
        yield


def require_values(parameters: Iterable[torch.Tensor]) -> None:
    for part in filter(None, map(part_of, parameters)):
        if not part.has_values:
            raise ValueError(
                f"{part.name} was on the meta device; call load_weights or load_checkpoint first"
            )


def connect(model: torch.nn.Module, process_group: Any, timeout: Any) -> Group:
    """A model that is sharded has its group. One with no memory goes where the back end works."""
    if part := next(filter(None, map(part_of, model.parameters())), None):
        if part.group.process_group is not process_group:
            raise ValueError("the model is sharded over another process group")
        return part.group
    device = next((each.device for each in model.parameters() if not each.is_meta), None)
    if device is None:
        kinds = {each.type for each in getattr(process_group, "_device_types", ())}
        device = torch.device(torch.cuda.current_device() if kinds == {"cuda"} else "cpu")
    return Group(distributed.connect(process_group, device, timeout), process_group, device)


def spread(group: Group, model: torch.nn.Module) -> None:
    """Leaves each rank with its part of rank 0's parameters, one after the other."""
    tensors = [*model.named_parameters(), *model.named_buffers()]
    plain = {name: each for name, each in tensors if part_of(each) is None}
    places = {
        name: place
        for name, each in plain.items()
        if type(each) is torch.nn.Parameter and each.is_floating_point()
        if (place := group.ranks.shard_of(list(each.shape)))
    }
    for name, tensor in plain.items():
        if tensor.is_meta and name not in places:
            raise UnsupportedStepError(f"{name} is not sharded, so it cannot be on the meta device")
    real = {name: each for name, each in plain.items() if not each.is_meta}
    check_disjoint(real, {name for name, each in real.items() if each.requires_grad})
    replicas.agree(group.ranks, "comparing the ranks' models", plain)
    for name, place in places.items():
        tensor = plain[name]
        part = Part(group, name, place, has_values=not tensor.is_meta)
        nothing = torch.full((), torch.nan, dtype=tensor.dtype, device=group.device)
        if tensor.is_meta:
            part.tensors["own"] = nothing.new_zeros(tensor.narrow(*place).shape)
            placeholder = torch.nn.Parameter(nothing.expand(tensor.shape), tensor.requires_grad)
            vars(placeholder).update(vars(tensor))
            torch.utils.swap_tensors(tensor, placeholder)
        else:
            first = replicas.take_from_first(group.ranks, name, tensor)
            own = first.narrow(*place).to(
                group.device, memory_format=torch.contiguous_format, copy=True
            )
            part.tensors["own"] = own
            tensor.data, tensor.grad = nothing.expand(tensor.shape), None
        vars(tensor)[_ATTRIBUTE] = part
        tensor.__class__ = ShardedParameter
