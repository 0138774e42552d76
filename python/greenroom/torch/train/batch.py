"""The arguments of a step: their tensors, and the rest that a compiled graph depends on."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from greenroom.torch.train.refusal import UnsupportedStepError


class TensorForm(NamedTuple):
    shape: torch.Size
    dtype: torch.dtype


# A hashable picture of a value: a TensorForm, or (type, keys, forms of the items) for a container,
# or (type, None, value) for a constant.
Form = tuple[Any, ...]

_CONSTANTS = (type(None), bool, int, float, str, torch.dtype, torch.device)


def flatten(value: Any, tensors: list[torch.Tensor]) -> Form:
    """Appends the tensors in `value` to `tensors`."""
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return TensorForm(value.shape, value.dtype)
    if isinstance(value, tuple | list):
        return type(value), (), tuple([flatten(item, tensors) for item in value])
    if isinstance(value, Mapping):
        return dict, tuple(value), tuple([flatten(item, tensors) for item in value.values()])
    if isinstance(value, _CONSTANTS):
        return type(value), None, value
    if callable(value):
        raise UnsupportedStepError("a step takes a batch, not a closure; it calls loss_fn itself")
    raise UnsupportedStepError(
        f"a step cannot take or return a {type(value).__module__}.{type(value).__name__}; "
        "use tensors, numbers and strings, in tuples, lists and dicts"
    )


def unflatten(form: Form, tensors: Any) -> Any:
    """The value of this form whose tensors come from the iterator `tensors`."""
    if isinstance(form, TensorForm):
        return next(tensors)
    kind, keys, content = form
    if keys is None:
        return content
    items = [unflatten(item, tensors) for item in content]
    if kind is dict:
        return dict(zip(keys, items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def name_tensors(form: Form, name: str) -> dict[str, TensorForm]:
    """The tensors in order, named by their paths, such as "x.0" and "x.input_ids"."""
    if isinstance(form, TensorForm):
        return {name: form}
    _, keys, content = form
    named: dict[str, TensorForm] = {}
    if keys is not None:
        for key, item in zip(keys or range(len(content)), content, strict=True):
            named |= name_tensors(item, f"{name}.{key}")
    return named


def _outline(form: Form) -> Form:
    if isinstance(form, TensorForm):
        return len(form.shape), form.dtype
    kind, keys, content = form
    return form if keys is None else (kind, keys, tuple(map(_outline, content)))


class Call(NamedTuple):
    """The forms of a step's arguments. Of several positional ones, the last is the target."""

    positional: tuple[Form, ...]
    keywords: Form

    def inputs(self) -> dict[str, TensorForm]:
        count = len(self.positional)
        names = ["x", "y"][:count] if count <= 2 else [*(f"x.{i}" for i in range(count - 1)), "y"]
        named: dict[str, TensorForm] = {}
        for form, name in zip((*self.positional, self.keywords), (*names, "x"), strict=True):
            for path, tensor in name_tensors(form, name).items():
                named[path if path not in named else f"{path}.{len(named)}"] = tensor
        return named

    def sizes(self) -> list[int]:
        return [size for shape, _ in self.inputs().values() for size in shape]

    def outline(self) -> Form:
        """What is left without the sizes."""
        return _outline((tuple, (), (*self.positional, self.keywords)))

    def spreads(self, model: torch.nn.Module) -> bool:
        """Whether `model(*x)` or `model(**x)` is meant rather than `model(x)`."""
        if len(self.positional) not in (1, 2):
            return False
        x = self.positional[0]
        if isinstance(x, TensorForm) or x[1] is None:
            return False
        required = [
            name
            for name, parameter in inspect.signature(model.forward).parameters.items()
            if parameter.default is parameter.empty
            and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        ]
        return len(required) != 1 or required[0] in x[1]

    def loss(self, model: torch.nn.Module, loss_fn: Any, spreads: bool, tensors: Any) -> Any:
        arguments = [unflatten(form, tensors) for form in self.positional]
        keywords = unflatten(self.keywords, tensors)
        target = [arguments.pop()] if len(arguments) > 1 else []
        if spreads:
            x = arguments.pop()
            if isinstance(x, dict):
                keywords.update(x)
            else:
                arguments.extend(x)
        return loss_fn(model(*arguments, **keywords), *target)
