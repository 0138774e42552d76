"""Converts between Python's values and those that a run takes and gives."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from greenroom import _core


def _from_numbers(numbers: Any, name: str, dtype: str) -> npt.NDArray[Any]:
    try:
        array = np.asarray(numbers)
        # The kind is checked apart from the range, so that 3 is a uint8 and 0.5 is not.
        if array.size and array.dtype.kind not in ("biuf" if "float" in dtype else "biu"):
            raise ValueError(f"it holds {array.dtype}")
        return np.array(numbers, dtype=dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise _core.InvalidArgumentError(f'input "{name}" cannot become {dtype}: {error}') from None


def _from_strings(strings: Any, name: str) -> _core.Tensor:
    array = np.asarray(strings, dtype=object)
    try:
        encoded = [text if isinstance(text, bytes) else str.encode(text) for text in array.flat]
    except (TypeError, UnicodeError) as error:
        raise _core.InvalidArgumentError(f'input "{name}" must hold strings: {error}') from None
    return _core.Tensor.from_strings(array.shape, encoded)


def _as_tensor(value: Any, name: str, dtype: str) -> Any:
    if dtype == "string" and value is not None:
        return _from_strings(value, name)
    if type(value) in (int, float, bool, list, tuple):
        return _from_numbers(value, name, dtype)
    # A PyTorch view may have a pending negation, which DLPack drops.
    return value.resolve_neg() if hasattr(value, "resolve_neg") else value


def from_python(value: Any, spec: _core.InputSpec) -> Any:
    name, dtype = spec.name, spec.dtype
    if isinstance(value, Mapping) and spec.key_dtype:
        keys = _as_tensor(list(value), name, spec.key_dtype)
        return [keys, _as_tensor(list(value.values()), name, dtype)]
    if isinstance(value, list | tuple) and spec.is_sequence:
        return [_as_tensor(item, name, dtype) for item in value]
    return _as_tensor(value, name, dtype)


def to_python(value: _core.Tensor | list[_core.Tensor] | None, is_map: bool) -> Any:
    if not isinstance(value, list):
        return None if value is None else value.numpy()
    arrays = [tensor.numpy() for tensor in value]
    if not is_map or len(arrays) != 2:
        return arrays
    keys, values = arrays
    maps = [dict(zip(keys.tolist(), row, strict=True)) for row in np.atleast_2d(values).tolist()]
    return maps if values.ndim == 2 else maps[0]
