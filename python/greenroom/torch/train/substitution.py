"""Gives the user's code stand-ins for its tensors while it is traced, and watches what it calls."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._C._functorch import is_functorch_wrapped_tensor
from torch.utils import _pytree
from torch.utils._python_dispatch import _disable_current_modes

from greenroom.torch.train.refusal import UnsupportedStepError


class Substitution(torch.overrides.TorchFunctionMode):
    """Hands each op the stand-ins of the real tensors that the code holds in other places."""

    def __init__(
        self, stand_ins: dict[int, torch.Tensor], unknown: dict[int, torch.Tensor]
    ) -> None:
        super().__init__()
        self._stand_ins = stand_ins
        self._unknown = unknown
        self._last_draw: torch.Tensor | None = None
        # A generator gets a seed that nobody knows, which shows whether the code sets another.
        self._generators: dict[int, tuple[torch.Generator, torch.Tensor, int]] = {}

    def __enter__(self) -> Any:
        self._watch(torch.default_generator)
        return super().__enter__()

    def __exit__(self, kind: Any, *rest: Any) -> None:
        super().__exit__(kind, *rest)
        try:
            if kind is None:
                self._check_seeds()
        finally:
            for generator, state, _ in self._generators.values():
                generator.set_state(state)

    def _watch(self, generator: torch.Generator) -> None:
        if generator._cdata not in self._generators:
            with _disable_current_modes():
                state = generator.get_state()
            self._generators[generator._cdata] = generator, state, generator.seed()

    def _check_seeds(self) -> None:
        if any(each.initial_seed() != seed for each, _, seed in self._generators.values()):
            raise UnsupportedStepError(
                "the step calls manual_seed, or sets a generator's state: a Python side effect"
                f"{user_line(traceback.extract_stack())}"
            )

    def _substitute(self, tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) in self._stand_ins:
            return self._stand_ins[id(tensor)]
        is_wrapper = torch._is_functional_tensor(tensor) or is_functorch_wrapped_tensor(tensor)
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and not is_wrapper:
            self._unknown[id(tensor)] = tensor
        return tensor

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        self._check_seeds()
        if isinstance(generator := (kwargs or {}).get("generator"), torch.Generator):
            self._watch(generator)
        name = getattr(func, "__name__", "")
        if name in ("register_hook", "backward", "numpy") or func == torch.Tensor.data.__set__:
            what = "an assignment to .data" if name == "__set__" else f"Tensor.{name}()"
            place = user_line(traceback.extract_stack())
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


def user_line(frames: traceback.StackSummary) -> str:
    internal = (Path(torch.__file__).parent, Path(__file__).parent.parent)
    for frame in reversed(frames):
        path = Path(frame.filename)
        if path.name == "batch.py" and path.parent == Path(__file__).parent:
            break
        if not any(path.is_relative_to(folder) for folder in internal):
            return f" ({frame.filename}:{frame.lineno}: {frame.line})"
    return ""


@contextlib.contextmanager
def swapped(
    modules: Mapping[str, torch.nn.Module], stand_ins: dict[int, torch.Tensor]
) -> Iterator[dict[int, torch.Tensor]]:
    """Puts the stand-ins of buffers into the modules. Parameters stay, since code may go by their
    identity. What it yields ends with the tensors that code assigned in the place of either.
    """
    places = [
        (label, table, key, tensor)
        for label, module in modules.items()
        for table in (module._parameters, module._buffers)
        for key, tensor in table.items()
        if id(tensor) in stand_ins
    ]
    replaced: dict[int, torch.Tensor] = {}
    try:
        for _, table, key, tensor in places:
            if not isinstance(tensor, torch.nn.Parameter):
                table[key] = stand_ins[id(tensor)]
                vars(table[key]).update(vars(tensor))
        yield replaced
        for label, table, key, tensor in places:
            new = table.get(key)
            if new is None or (new.shape, new.dtype) != (tensor.shape, tensor.dtype):
                raise UnsupportedStepError(f"the step changes the shape or type of {label}.{key}")
            if new is not tensor and new is not stand_ins[id(tensor)]:
                replaced[id(tensor)] = new
    finally:
        for _, table, key, tensor in places:
            table[key] = tensor
