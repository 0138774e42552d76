"""Runs PyTorch's own kernel, as a custom kernel of the engine, for an op that has no rule."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import operator
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

from greenroom.torch.nodes import is_op, is_random, op_name
from greenroom.torch.sizes import is_open
from greenroom.torch.specs import Spec, inverse
from greenroom.torch.values import Emitter, Value, engine_type, is_native

if TYPE_CHECKING:
    from greenroom._core import Tensor

# OpenMP's threads and the engine's both spin after their work, each in the other's way. A kernel
# with up to this many elements loses more by that than it gains from threads.
_MOST_ON_ONE_THREAD = 1 << 17

_named: set[str] = set()


class FallbackWarning(UserWarning):
    """Some ops run PyTorch's kernels instead of the engine's."""


def fallback_ops() -> tuple[str, ...]:
    """The ops that run PyTorch's own kernels, in all that this process has compiled so far."""
    return tuple(sorted(_named))


def warn_about(ops: Iterable[str]) -> None:
    """Adds `ops` to fallback_ops, with one warning for all of them."""
    names = sorted(ops)
    _named.update(names)
    if names:
        message = f"Greenroom runs PyTorch's own kernels for {', '.join(names)}"
        warnings.warn(message, FallbackWarning, stacklevel=2)


def _as_torch(tensor: Tensor, spec: Spec) -> torch.Tensor:
    """The engine's buffer, whose axes are nested in `spec`'s order."""
    if spec.size == 0:
        return torch.empty(spec.shape, dtype=spec.dtype, device=spec.device)
    view = torch.from_dlpack(tensor.capsule())
    if not is_native(spec.dtype):
        view = view.view(spec.dtype).squeeze(-1)
    return view.permute(inverse(spec.order))


@functools.cache
def _openmp_limit() -> Any:
    """Sets the calling thread's limit alone, where torch.set_num_threads rebuilds shared pools."""
    return getattr(ctypes.CDLL(None), "omp_set_num_threads", None)


@contextlib.contextmanager
def _plain_pytorch(device: torch.device, stream: int, elements: int) -> Iterator[None]:
    """The thread may be the caller's, whose autocast and autograd the graph already contains."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch._C._DisableAutocast())
        if device.type == "cuda":
            stack.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(stream, device)))
        elif elements <= _MOST_ON_ONE_THREAD and (limit := _openmp_limit()):
            stack.callback(limit, torch.get_num_threads())
            limit(1)
        yield


def _unread_results(node: Node, results: Any) -> set[int]:
    """Fake implementations are often careless about results that the graph has no use for."""
    if not isinstance(results, list) or any(isinstance(item, list) for item in results):
        return set()
    if any(user.target is not operator.getitem for user in node.users):
        return set()
    return set(range(len(results))) - {user.args[1] for user in node.users if user.users}


def takes_generator(node: Node) -> bool:
    """Whether it draws from PyTorch's default generator, and could be given another."""
    if not is_random(node) or node.kwargs.get("generator") is not None:
        return False
    packet = node.target.overloadpacket
    schemas = (getattr(packet, overload)._schema for overload in packet.overloads())
    return any(a.name == "generator" and a.kwarg_only for s in schemas for a in s.arguments)


def _seeded(key: Tensor, stream: str, device: torch.device) -> torch.Generator:
    seed, counter = torch.from_dlpack(key.capsule()).tolist()
    digest = hashlib.blake2b(f"{seed} {counter} {stream}".encode(), digest_size=8).digest()
    return torch.Generator(device).manual_seed(int.from_bytes(digest))


def _fixed(leaf: Any) -> Any:
    if isinstance(leaf, Spec):
        return replace(leaf, shape=tuple(map(int, leaf.shape)))
    return int(leaf) if is_open(leaf) else leaf


def emit_fallback(
    emit: Emitter, node: Node, arguments: Any, specs: list[Spec], results: Any, key: Value | None
) -> Any:
    """Adds `node` as a custom kernel, and returns `results` with Values for its Specs.

    `arguments` is (args, kwargs), and `specs` describes the Values in it. The kernel sees tensors
    whose axes are nested as they would be in PyTorch, which some kernels depend on. With a `key`,
    the op must be one that `takes_generator`, and its draws are a function of the key.
    """
    # The kernel is made for the sizes that there are now.
    arguments, specs, results = tree_map(_fixed, (arguments, specs, results))
    target = node.target if key is None else node.target.overloadpacket
    name, name_of_node = op_name(node), node.name
    leaves, structure = tree_flatten(arguments)
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Value)]
    inputs = [leaves[place].permute(spec.order) for place, spec in zip(places, specs, strict=True)]
    fixed = [None if isinstance(leaf, Value) else leaf for leaf in leaves]
    expected, result_structure = tree_flatten(results)
    wanted = {place: spec for place, spec in enumerate(expected) if isinstance(spec, Spec)}
    unread = _unread_results(node, results)
    devices = [spec.device for spec in (*specs, *wanted.values())]
    device = next((device for device in devices if device.type != "cpu"), torch.device("cpu"))
    elements = sum(spec.size for spec in (*specs, *wanted.values()))

    def kernel(sources: list[Tensor], destinations: list[Tensor], stream: int) -> None:
        with _plain_pytorch(device, stream, elements):
            given = list(fixed)
            for place, source, spec in zip(places, sources, specs, strict=False):
                given[place] = _as_torch(source, spec).to(spec.device)
            args, kwargs = tree_unflatten(given, structure)
            if key is not None:
                kwargs = {**kwargs, "generator": _seeded(sources[-1], name_of_node, device)}
            computed = tree_leaves(target(*args, **kwargs))
            for (place, spec), destination in zip(wanted.items(), destinations, strict=False):
                result = computed[place]
                if result is None or place in unread or spec.size == result.numel() == 0:
                    continue
                if result.shape != spec.shape:
                    raise RuntimeError(
                        f"{name} gave a result of shape {list(result.shape)}, and its fake "
                        f"implementation promised {list(spec.shape)}"
                    )
                _as_torch(destination, spec).copy_(result)

    types = [engine_type(spec.dtype, spec.nested_shape) for spec in wanted.values()]
    refs = emit.builder.custom(
        name,
        kernel,
        [value.ref for value in (*inputs, key) if value is not None],
        types or [("uint8", [1])],
        device=str(device),
        # Random ops keep their order, so that a seed decides their draws.
        has_side_effects=not (wanted and is_op(node)) or (is_random(node) and key is None),
        name=node.name,
    )
    for (place, spec), ref in zip(wanted.items(), refs, strict=False):
        nested = Value(emit, ref, spec.dtype, spec.nested_shape)
        expected[place] = nested.permute(inverse(spec.order))
    return tree_unflatten(expected, result_structure)
