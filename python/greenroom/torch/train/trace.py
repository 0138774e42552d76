"""Traces the loss and its gradients into one functional ATen graph. Nothing is computed."""

from __future__ import annotations

import contextlib
import random
import traceback
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch._higher_order_ops import effects
from torch._subclasses import fake_tensor
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.fx.experimental import proxy_tensor
from torch.utils.checkpoint import CheckpointFunction

from greenroom.torch import lowering
from greenroom.torch.capture import overridden_op
from greenroom.torch.overrides import overridden
from greenroom.torch.specs import row_major_bytes
from greenroom.torch.train import batch, names, refusal, rows
from greenroom.torch.train.open_shapes import OpenShapes
from greenroom.torch.train.refusal import UnsupportedStepError
from greenroom.torch.train.side_effects import Snapshot, clear_caches_of_stand_ins
from greenroom.torch.train.substitution import Substitution, swapped, user_line

_TRACING_CODE = (
    "_dynamo",
    "_functorch",
    "_higher_order_ops",
    "_subclasses/functional_tensor.py",
    "fx",
)
_has_effects = effects.has_effects
_READS_DATA = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)


@dataclass(frozen=True)
class Joint:
    """The graph takes `tensors` and then the batch.

    It returns the tensors of `result`, of which the loss is the first, then the gradients of
    `trained`, then the new values of `mutated`.
    """

    module: torch.fx.GraphModule
    tensors: dict[str, torch.Tensor]
    result: batch.Form
    trained: list[str]
    mutated: list[str]
    open_shapes: OpenShapes | None = None  # Without them, it holds for one batch's sizes.

    def used(self) -> set[str]:
        placeholders = self.module.graph.find_nodes(op="placeholder")
        read = {name for name, node in zip(self.tensors, placeholders, strict=False) if node.users}
        return read | {*self.trained, *self.mutated}

    def lookups(self) -> dict[str, rows.Lookups]:
        """Those of each trained table that nothing else reads."""
        outputs = self.module.graph.output_node().args[0][
            len(batch.name_tensors(self.result, "")) :
        ]
        found = zip(self.trained, map(rows.Lookups.of, outputs), strict=False)
        return {name: lookups for name, lookups in found if lookups is not None}

    def is_same(self, other: Joint) -> bool:
        """Whether both compute the same from the same tensors."""

        def outline(joint: Joint) -> tuple[Any, ...]:
            tensors = {name: id(tensor) for name, tensor in joint.tensors.items()}
            condition = joint.open_shapes and joint.open_shapes.condition
            named = (str(joint.result), joint.trained, joint.mutated)
            return joint.module.code, tensors, condition, named

        def described(joint: Joint) -> list[Any]:
            graph = joint.module.graph
            held = (getattr(joint.module, n.target) for n in graph.find_nodes(op="get_attr"))
            inputs = (node.meta["val"] for node in graph.find_nodes(op="placeholder"))
            return [*map(_contents, held), *(str((t.dtype, t.shape, t.stride())) for t in inputs)]

        return outline(self) == outline(other) and described(self) == described(other)


def _contents(constant: Any) -> Any:
    if isinstance(constant, torch.Generator):
        return constant._cdata
    if not isinstance(constant, torch.Tensor):
        return constant.code if isinstance(constant, torch.fx.GraphModule) else id(constant)
    return constant.dtype, constant.shape, bytes(row_major_bytes(constant))


def _unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    if not isinstance(tensor, FunctionalTensor):
        return tensor
    torch._sync(tensor)
    return torch._from_functional_tensor(tensor.elem)


def _gradients(
    loss: Any, weights: dict[str, tuple[torch.Tensor, torch.Tensor]]
) -> dict[str, torch.Tensor]:
    """Each weight is its stand-in and itself, which a closure can hand to an autograd.Function."""
    if not isinstance(loss, torch.Tensor) or loss.numel() != 1 or not loss.is_floating_point():
        kind = f"{loss.dtype} {list(loss.shape)}" if torch.is_tensor(loss) else type(loss).__name__
        raise ValueError(f"loss_fn must return a floating-point tensor of one element, not {kind}")
    found: dict[str, torch.Tensor] = {}
    leaves = [(name, tensor) for name, pair in weights.items() for tensor in pair]
    if loss.requires_grad and leaves:
        with torch.autocast(loss.device.type, enabled=False):
            parts = torch.autograd.grad(loss, [tensor for _, tensor in leaves], allow_unused=True)
        for (name, _), part in zip(leaves, parts, strict=True):
            if part is not None and part.layout != torch.strided:
                raise UnsupportedStepError(f"{name} has a sparse gradient")
            if part is not None:
                found[name] = found[name] + part if name in found else part
    if not found:
        raise ValueError("the loss depends on none of the optimizer's parameters that require grad")
    return found


def _replace_constants(module: torch.fx.GraphModule, tensors: dict[str, torch.Tensor]) -> None:
    """A real tensor that a custom backward function reads was traced as a constant.

    The other constants become copies, since they may share the memory of a NumPy array.
    """
    placeholders = module.graph.find_nodes(op="placeholder")
    by_tensor = dict(zip(map(id, tensors.values()), placeholders, strict=False))
    for node in module.graph.find_nodes(op="get_attr"):
        held = getattr(module, node.target, None)
        if placeholder := by_tensor.get(id(held)):
            node.replace_all_uses_with(placeholder)
        elif isinstance(held, torch.Tensor) and not fake_tensor.is_fake(held):
            setattr(module, node.target, held.detach().clone())


def _needs_token(op: Any, *rest: Any) -> bool:
    return bool(_has_effects(op, *rest) and op is not torch.ops.aten._linalg_check_errors.default)


def _is_of_tracing(error: Exception) -> bool:
    """Whether PyTorch's tracing raised it, and not an op or the user's own code."""
    place = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    root = Path(torch.__file__).parent
    return any(place.is_relative_to(root / part) for part in _TRACING_CODE)


@contextlib.contextmanager
def _as_if_compiling() -> Iterator[None]:
    """Libraries then leave out their checks of data. A compiled part runs plainly."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(torch._dynamo.config.patch(error_on_nested_fx_trace=False))
        if hasattr(torch.compiler, "_compile_session_context"):
            stack.enter_context(torch.compiler._compile_session_context())
        else:  # Before PyTorch 2.13.
            was = torch.compiler._is_compiling_flag
            stack.callback(setattr, torch.compiler, "_is_compiling_flag", was)
            torch.compiler._is_compiling_flag = True
        yield


class Tracer:
    """`compute_loss` takes an iterator over the batch's tensors.

    `modules` are those that it may call. It must change neither them, nor the `watched` objects,
    nor anything that the `roots` lead to. Given the `code` that it runs, the sizes stay open.
    """

    def __init__(
        self,
        compute_loss: Callable[[Iterator[torch.Tensor]], Any],
        inputs: Sequence[batch.TensorForm],
        modules: Mapping[str, torch.nn.Module],
        watched: Mapping[str, Any],
        roots: Mapping[str, Any],
        device: torch.device,
        code: Collection[types.CodeType] | None = None,
    ) -> None:
        self._code = code
        self._compute_loss = compute_loss
        self._inputs = inputs
        self._modules = modules
        self._watched = watched
        self._roots = roots
        self._device = device
        self._unknown: dict[int, torch.Tensor] = {}

    def trace(self, tensors: dict[str, torch.Tensor], optimized: set[str]) -> Joint:
        """`tensors` are those known to be within reach; any others are found on the way."""
        generators = {"random": random._inst, "numpy.random": np.random.mtrand._rand}
        before = Snapshot({**self._modules, **self._watched, **generators}, self._roots)
        try:
            self._unknown = {}
            joint = self._attempt(tensors, optimized)
            if self._unknown:
                numbered = enumerate(self._unknown.values(), len(tensors))
                joint = self._attempt(
                    tensors | {f"{names.CAPTURED}{i}": t for i, t in numbered}, optimized
                )
        except Exception as error:
            place = user_line(traceback.extract_tb(error.__traceback__))
            if isinstance(error, _READS_DATA):
                raise UnsupportedStepError(
                    f"data-dependent control flow or shape: {error.func} needs a tensor's "
                    f"values{place}"
                ) from error
            if _is_of_tracing(error):
                cause = str(error).partition("\n")[0] or type(error).__name__
                raise UnsupportedStepError(
                    f"PyTorch cannot trace the step{place}: {cause}"
                ) from error
            raise
        finally:
            changes = before.undo()
            clear_caches_of_stand_ins()
        if changes:
            raise refusal.side_effects(changes)
        _replace_constants(joint.module, joint.tensors)
        if joint.open_shapes:
            joint.open_shapes.guard_squeezes(joint.module.graph)
        lowering.rewrite(joint.module)
        if joint.open_shapes:
            joint.open_shapes.settle()
        return joint

    def _attempt(self, tensors: dict[str, torch.Tensor], optimized: set[str]) -> Joint:
        found: dict[str, Any] = {}

        def joint(*fakes: torch.Tensor) -> list[torch.Tensor]:
            wrapped = [FunctionalTensor.to_functional(fake) for fake in fakes]
            named = dict(zip(tensors, wrapped, strict=False))
            stand_ins = {id(tensors[name]): stand_in for name, stand_in in named.items()}
            # A size gets a node only if an op takes it.
            with (
                proxy_tensor.maybe_enable_thunkify(),
                swapped(self._modules, stand_ins) as replaced,
            ):
                with Substitution(stand_ins, self._unknown):
                    result = self._compute_loss(iter(wrapped[len(named) :]))
                loss = result[0] if isinstance(result, tuple) and result else result
                weights = {
                    n: (t, tensors[n])
                    for n, t in named.items()
                    if n in optimized and t.requires_grad
                }
                gradients = _gradients(loss, weights)
            mutated = {
                name: replaced.get(id(tensors[name]), stand_in)
                for name, stand_in in named.items()
                if id(tensors[name]) in replaced
                or torch._functionalize_has_data_mutation(stand_in.elem)
            }
            results: list[torch.Tensor] = []
            found.update(
                result=batch.flatten(result, results), trained=[*gradients], mutated=[*mutated]
            )
            results = [stand_ins.get(id(tensor), tensor) for tensor in results]
            return [_unwrapped(t) for t in (*results, *gradients.values(), *mutated.values())]

        shapes: list[Any] = [shape for shape, _ in self._inputs]
        opened = None if self._code is None else OpenShapes(shapes, self._code)
        mode = fake_tensor.FakeTensorMode(
            allow_non_fake_inputs=True, shape_env=opened and opened.environment, static_shapes=True
        )
        likes = [(dense_like(t), t.device, t.requires_grad) for t in tensors.values()]
        shapes = opened.shapes if opened else shapes
        with lowering.tracing(), mode, opened.tracing() if opened else contextlib.nullcontext():
            fakes = [
                torch.empty_strided(
                    t.shape, t.stride(), dtype=t.dtype, device=device
                ).requires_grad_(grad)
                for t, device, grad in likes
            ]
            fakes += [
                torch.empty(shape, dtype=dtype, device=self._device)
                for shape, (_, dtype) in zip(shapes, self._inputs, strict=True)
            ]
        kind = self._device.type
        with (
            lowering.tracing(),
            _as_if_compiling(),
            opened.tracing() if opened else contextlib.nullcontext(),
            # The cache of cast weights must not hand a fake tensor to later eager code.
            torch.autocast(kind, enabled=torch.is_autocast_enabled(kind), cache_enabled=False),
            torch.autograd.set_multithreading_enabled(False),
            overridden_op(torch.ops.aten.embedding_backward.default, rows.dense_backward),
            overridden_op(torch.ops.aten.embedding_bag.padding_idx, rows.embedding_bag),
            overridden_op(torch.ops.aten.embedding_bag.default, rows.embedding_bag),
            # Reentrant checkpointing hides its weights from autograd.grad.
            overridden(CheckpointFunction, "apply", lambda run, _, *inputs: run(*inputs)),
            # torch.linalg's check of its result keeps its place with no token.
            overridden(effects, "has_effects", _needs_token),
            # Nothing reads this second description of each result, which takes long to make.
            overridden(proxy_tensor, "_extract_tensor_metadata", lambda *_: None),
            # Only `Joint.is_same` needs the graph as Python code.
            _use_lazy_graph_module(True),
            mode,
            FunctionalTensorMode(),
        ):
            module = proxy_tensor.make_fx(joint, lowering.decomposition_table())(*fakes)
        return Joint(module, tensors, **found, open_shapes=opened)


def dense_like(tensor: torch.Tensor) -> torch.Tensor:
    """A meta tensor with the type and memory order that `tensor` has as a variable."""
    return torch.empty_like(tensor.detach(), device="meta")
