"""Traces the loss and its gradients into one functional ATen graph. Nothing is computed."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._subclasses import fake_tensor
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree
from torch.utils.checkpoint import CheckpointFunction

from greenroom.torch import lowering
from greenroom.torch.train import batch
from greenroom.torch.train.python_state import PythonState
from greenroom.torch.train.refusal import UnsupportedStepError, check_tensor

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

    def used(self) -> set[str]:
        placeholders = self.module.graph.find_nodes(op="placeholder")
        read = {name for name, node in zip(self.tensors, placeholders, strict=False) if node.users}
        return read | {*self.trained, *self.mutated}


class _Substitution(torch.overrides.TorchFunctionMode):
    """Hands each op the stand-ins of the real tensors that the code holds in other places."""

    def __init__(
        self, stand_ins: dict[int, torch.Tensor], unknown: dict[int, torch.Tensor]
    ) -> None:
        super().__init__()
        self._stand_ins = stand_ins
        self._unknown = unknown
        self._last_draw: torch.Tensor | None = None

    def _substitute(self, tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) in self._stand_ins:
            return self._stand_ins[id(tensor)]
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and not torch._is_functional_tensor(
            tensor
        ):
            self._unknown[id(tensor)] = tensor
        return tensor

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("register_hook", "backward", "numpy") or func == torch.Tensor.data.__set__:
            what = "an assignment to .data" if name == "__set__" else f"Tensor.{name}()"
            place = _user_line(traceback.extract_stack())
            raise UnsupportedStepError(f"{what} cannot be part of a graph{place}")
        # LayerDrop asks `torch.rand([]) < rate`, which is no branch at the usual rate of 0.
        if name == "lt" and args[0] is self._last_draw and _is_zero(args[1]):
            return torch.tensor(False)
        # nn.Transformer looks at its mask only to pick a faster kernel, and applies it either way.
        if name == "item" and _called_from("_detect_is_causal_mask"):
            return False
        args, kwargs = _pytree.tree_map_only(torch.Tensor, self._substitute, (args, kwargs or {}))
        # torch.utils.checkpoint would run the code again during the backward pass, beyond this
        # mode's reach. Keeping the tensors turns it off, and leaves recomputing to the budget.
        checkpointed = torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
        keep = torch.autograd.graph.saved_tensors_hooks(_itself, _itself)
        with keep if checkpointed else contextlib.nullcontext():
            result = func(*args, **kwargs)
        if func is torch.rand and result.dim() == 0:
            self._last_draw = result
        return result


def _is_zero(value: Any) -> bool:
    return isinstance(value, int | float) and value == 0


def _called_from(function: str) -> bool:
    return any(frame.f_code.co_name == function for frame, _ in traceback.walk_stack(None))


def _itself(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


def _user_line(frames: traceback.StackSummary) -> str:
    internal = (Path(torch.__file__).parent, Path(__file__).parent.parent)
    for frame in reversed(frames):
        path = Path(frame.filename)
        if path.name == "batch.py" and path.parent == Path(__file__).parent:
            break
        if not any(path.is_relative_to(folder) for folder in internal):
            return f" ({frame.filename}:{frame.lineno}: {frame.line})"
    return ""


@contextlib.contextmanager
def _swapped(
    state: PythonState, stand_ins: dict[int, torch.Tensor]
) -> Iterator[dict[int, torch.Tensor]]:
    """Puts the stand-ins into the modules. What it yields ends with those that code replaced."""
    places = [
        (label, table, key, tensor)
        for label, module in state.modules.items()
        for table in (module._parameters, module._buffers)
        for key, tensor in table.items()
        if id(tensor) in stand_ins
    ]
    replaced: dict[int, torch.Tensor] = {}
    try:
        for _, table, key, tensor in places:
            table[key] = stand_ins[id(tensor)]
        yield replaced
        for label, table, key, tensor in places:
            new = table.get(key)
            if new is None or (new.shape, new.dtype) != (tensor.shape, tensor.dtype):
                raise UnsupportedStepError(f"the step changes the shape or type of {label}.{key}")
            if new is not stand_ins[id(tensor)]:
                replaced[id(tensor)] = new
    finally:
        for _, table, key, tensor in places:
            table[key] = tensor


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
    """A real tensor that a custom backward function reads was traced as a constant."""
    placeholders = module.graph.find_nodes(op="placeholder")
    by_tensor = dict(zip(map(id, tensors.values()), placeholders, strict=False))
    for node in module.graph.find_nodes(op="get_attr"):
        if placeholder := by_tensor.get(id(getattr(module, node.target, None))):
            node.replace_all_uses_with(placeholder)


class Tracer:
    """`compute_loss` takes an iterator over the batch's tensors."""

    def __init__(
        self,
        compute_loss: Callable[[Iterator[torch.Tensor]], Any],
        inputs: Sequence[batch.TensorForm],
        state: PythonState,
        device: torch.device,
    ) -> None:
        self._compute_loss = compute_loss
        self._inputs = inputs
        self._state = state
        self._device = device
        self._unknown: dict[int, torch.Tensor] = {}

    def trace(self, tensors: dict[str, torch.Tensor], optimized: set[str]) -> Joint:
        """`tensors` are those known to be within reach; any others are found on the way."""
        try:
            joint = self._attempt(tensors, optimized)
            if self._unknown:
                found = {f"greenroom.captured.{i}": t for i, t in enumerate(self._unknown.values())}
                joint = self._attempt(tensors | found, optimized)
        except _READS_DATA as error:
            place = _user_line(traceback.extract_tb(error.__traceback__))
            raise UnsupportedStepError(
                f"data-dependent control flow or shape: {error.func} needs a tensor's values{place}"
            ) from error
        finally:
            effects = self._state.undo_side_effects()
        if effects:
            raise UnsupportedStepError(
                f"the step {', '.join(effects[:4])}: a Python side effect would happen only once, "
                "while tracing. Keep state in a buffer, draw from PyTorch's generator, return "
                "values from loss_fn, and fill a cache with one eager forward pass beforehand"
            )
        _replace_constants(joint.module, joint.tensors)
        lowering.rewrite(joint.module)
        for name in joint.used():
            check_tensor(name, joint.tensors[name], self._device)
        return joint

    def _attempt(self, tensors: dict[str, torch.Tensor], optimized: set[str]) -> Joint:
        found: dict[str, Any] = {}

        def joint(*fakes: torch.Tensor) -> list[torch.Tensor]:
            wrapped = [FunctionalTensor.to_functional(fake) for fake in fakes]
            named = dict(zip(tensors, wrapped, strict=False))
            stand_ins = {id(tensors[name]): stand_in for name, stand_in in named.items()}
            with _swapped(self._state, stand_ins) as replaced:
                with _Substitution(stand_ins, self._unknown):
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

        mode = fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)
        likes = [(dense_like(t), t.device, t.requires_grad) for t in tensors.values()]
        likes += [
            (torch.empty(s, dtype=d, device="meta"), self._device, False) for s, d in self._inputs
        ]
        with mode:
            fakes = [
                torch.empty_strided(
                    t.shape, t.stride(), dtype=t.dtype, device=device
                ).requires_grad_(grad)
                for t, device, grad in likes
            ]
        kind = self._device.type
        with (
            lowering.tracing(),
            torch.compiler._compile_session_context(),
            # The cache of cast weights must not hand a fake tensor to later eager code.
            torch.autocast(kind, enabled=torch.is_autocast_enabled(kind), cache_enabled=False),
            torch.autograd.set_multithreading_enabled(False),
            # Reentrant checkpointing hides its weights from autograd.grad.
            mock.patch.object(CheckpointFunction, "apply", lambda run, _, *inputs: run(*inputs)),
            mode,
            FunctionalTensorMode(),
        ):
            seed = torch.default_generator.seed()  # `tracing` puts the generator back.
            module = make_fx(joint, lowering.decomposition_table())(*fakes)
            if torch.initial_seed() != seed:
                raise UnsupportedStepError("the step calls torch.manual_seed, a Python side effect")
        return Joint(module, tensors, **found)


def dense_like(tensor: torch.Tensor) -> torch.Tensor:
    """A meta tensor with the type and memory order that `tensor` has as a variable."""
    return torch.empty_like(tensor.detach(), device="meta")
