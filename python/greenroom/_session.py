"""Runs an ONNX model on NumPy arrays and DLPack tensors."""

import functools
import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, Self, TypeAlias

import numpy.typing as npt

from greenroom import _core, _values

Tensors: TypeAlias = Mapping[str, Any] | Sequence[Any]


class _Proto(Protocol):
    def SerializeToString(self) -> bytes: ...


ModelSource: TypeAlias = str | os.PathLike[str] | bytes | _Proto


def _load(
    model: ModelSource, swap_directory: Any, map_weights: bool, **options: Any
) -> _core.Model:
    if isinstance(model, str | os.PathLike):
        return _core.load_model(model, swap_directory, map_weights=map_weights, **options)
    # Alone in its folder, the model finds no external data.
    with tempfile.TemporaryDirectory(prefix="greenroom-") as folder:
        path = os.path.join(folder, "model.onnx")
        with open(path, "wb") as file:
            file.write(_contents(model))
        try:
            return _core.load_model(path, swap_directory, **options)
        except _core.Error as error:
            raise type(error)(str(error).replace(f'"{path}"', "the model")) from None


def _contents(model: bytes | _Proto) -> bytes:
    contents = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    if not isinstance(contents, bytes):
        raise TypeError(f"a model is a path, bytes or a ModelProto, not {type(model).__name__}")
    return contents


class _Overrides:
    """An input that has an initializer is a constant, until a run gives it.

    The model is then loaded again with that input, as another graph of the session.
    """

    def __init__(
        self, model: ModelSource, names: list[str], load: Callable[..., _core.Model], options: Any
    ) -> None:
        self.names = frozenset(names)
        self._model = (
            os.path.abspath(model) if isinstance(model, str | os.PathLike) else _contents(model)
        )
        self._file = self._identity()
        self._load = load
        self._options = options
        self._graphs: dict[frozenset[str], tuple[_core.Session, list[_core.InputSpec]]] = {}

    def graph(
        self, session: _core.Session, given: frozenset[str]
    ) -> tuple[_core.Session, list[_core.InputSpec]]:
        if given not in self._graphs:
            if self._identity() != self._file:
                raise _core.InvalidArgumentError(
                    f"giving {sorted(given)[0]!r} needs the model's file, which has changed since"
                )
            model = self._load(self._model, given_inputs=sorted(given))
            self._graphs[given] = session.add_graph(model, **self._options), model.inputs
        return self._graphs[given]

    def _identity(self) -> tuple[int, ...] | None:
        if isinstance(self._model, bytes) or not os.path.exists(self._model):
            return None
        status = os.stat(self._model)
        return status.st_ino, status.st_size, status.st_mtime_ns


def _check_writable(buffers: list[Any]) -> list[Any]:
    """Returns those that are PyTorch's."""
    tensors = [each for each in buffers if hasattr(each, "resolve_neg")]
    if any(tensor.is_neg() for tensor in tensors):
        raise _core.InvalidArgumentError("an output is a negated view, which cannot be written")
    return tensors


def _in_order(tensors: Tensors, names: list[str], kind: str) -> list[Any]:
    if isinstance(tensors, list | tuple):
        if len(tensors) == len(names):
            return list(tensors)
        problem = f"{len(tensors)} were given"
    elif isinstance(tensors, dict | Mapping):
        missing = [name for name in names if name not in tensors]
        if not missing and len(tensors) == len(names):
            return [tensors[name] for name in names]
        unknown = [name for name in tensors if name not in names]
        problem = f"{unknown[0]!r} is not one of them" if unknown else f"{missing[0]!r} is missing"
    else:
        raise TypeError(f"{kind} must be a dict or a list, not {type(tensors).__name__}")
    raise _core.InvalidArgumentError(f"the model's {kind} are {names}, and {problem}")


class Session:
    """A model, compiled for one device, with its own threads and memory pool. Thread-safe.

    A model whose dimensions are fixed or have ranges is compiled at once, so `OutOfMemoryError`
    says before any run that it does not fit. Any other is compiled by its first run. Either way,
    other shapes only resize it.

    Args:
        model: the path of an ONNX file, its contents, or an `onnx.ModelProto`.
        device: "cpu", "cuda" or "cuda:N".
        threads: the calling thread included. 0 takes the cores that the process may use.
        memory_budget: bytes, or a text such as "1GiB". It covers the weights, the intermediate
            tensors and the outputs that are still alive.
        swap_directory: a folder where a model on the CPU may keep tensors to fit the budget.
        map_weights: maps the weights of a model that is a path instead of reading them. Their
            file must not change while the session lives: shortening it kills the process.
        dims: a size, or a range `(lowest, highest)`, for dimensions that the model only names.
        state: for each output named here, the input that it feeds on the next run, as a key-value
            cache does. Runs neither take nor return them; see `reset_state`.
        cached_shapes: how many compilations are kept, where sizes change what is computed.
        granularity, fusion, allow_tf32: as the `greenroom` command's options.
        bfloat16: rounds both sides of matmuls and convolutions with float32 weights to bfloat16.
        cuda_graphs: replays launches as CUDA graphs. While the second run captures them, no thread
            of the process can synchronise the whole GPU.
        device_interop: kernels read and write a run's GPU tensors in place, and not in copies.
        record_trace: keeps what `trace_json` needs.
        process_group: the group of torch.distributed that the model's collectives reach.
    """

    def __init__(
        self,
        model: ModelSource,
        *,
        device: str = "cpu",
        threads: int = 0,
        memory_budget: int | str | None = None,
        swap_directory: str | os.PathLike[str] | None = None,
        map_weights: bool = False,
        dims: Mapping[str, int | tuple[int, int]] | None = None,
        state: Mapping[str, str] | None = None,
        cached_shapes: int = 16,
        granularity: Literal["segment", "kernel"] = "segment",
        fusion: bool = True,
        allow_tf32: bool = False,
        bfloat16: bool = False,
        cuda_graphs: bool = False,
        device_interop: bool = False,
        record_trace: bool = False,
        process_group: Any = None,
    ) -> None:
        if cached_shapes < 1:
            raise _core.InvalidArgumentError(
                f"cached_shapes is {cached_shapes}; it must be positive"
            )
        engine = _core.Engine(
            threads=threads,
            memory_budget=memory_budget,
            swap_directory=swap_directory,
            allow_tf32=allow_tf32,
        )
        load = functools.partial(
            _load, swap_directory=swap_directory, map_weights=map_weights, threads=engine.threads
        )
        loaded = load(model)
        state = dict(state or loaded.saved_state)
        self._specs = [spec for spec in loaded.inputs if spec.name not in state.values()]
        self._input_names = [spec.name for spec in self._specs]
        self._output_names = [name for name in loaded.output_names if name not in state]
        self._optional = {spec.name: None for spec in self._specs if spec.is_optional}
        self._has_only_tensors = loaded.has_only_tensors
        kinds = zip(loaded.output_names, loaded.gives_maps, strict=True)
        self._gives_maps = [gives_map for name, gives_map in kinds if name not in state]
        options: dict[str, Any] = {
            "device": device,
            "dims": dict(dims or {}),
            "state": state,
            "granularity": granularity,
            "fusion": fusion,
            "bfloat16": bfloat16,
            "cuda_graphs": cuda_graphs,
            "device_interop": device_interop,
            "record_trace": record_trace,
            "dynamic_shapes": True,
            "cached_shapes": cached_shapes,
        }
        if process_group is not None:
            from greenroom.torch import distributed

            options["communicator"] = distributed.connect(process_group, device)
        defaulted = [] if state else loaded.defaulted_inputs  # Another graph has other state.
        self._overrides = _Overrides(model, defaulted, load, options) if defaulted else None
        self._compiled: _core.Session | None = self._compile(engine, loaded, options)

    def _compile(self, engine: _core.Engine, model: _core.Model, options: Any) -> _core.Session:
        return engine.consume(model, **options)

    @property
    def inputs(self) -> list[_core.InputSpec]:
        """The inputs as the model declares them, without its state."""
        return list(self._specs)

    @property
    def output_names(self) -> list[str]:
        return list(self._output_names)

    def run(
        self,
        inputs: Tensors = (),
        *,
        outputs: Tensors | None = None,
        timeout: float | None = None,
        stream: int | None = None,
    ) -> list[Any]:
        """Runs one step, without the GIL, and returns NumPy arrays in the graph's order.

        Args:
            inputs: by name or in order. NumPy arrays and DLPack tensors are read in place, and must
                not change during the run. Numbers and lists of them take the input's type. A
                sequence is a list, a map is a dict, and an empty optional is None; so are such
                outputs. Strings are `str`, in arrays of objects. An input that the model has an
                initializer for may be given by name, or left out.
            outputs: arrays or tensors to write into. They are then what is returned.
            timeout: seconds until `DeadlineExceededError`. Compiling the model's first stage
                does not count.
            stream: the cudaStream_t that produces the tensors, if it is not their library's
                current one.
        """
        if self._optional and isinstance(inputs, Mapping):
            inputs = {**self._optional, **inputs}
        session, specs, names = self._open(), self._specs, self._input_names
        overrides = self._overrides
        if overrides and isinstance(inputs, Mapping) and not overrides.names.isdisjoint(inputs):
            session, specs = overrides.graph(session, overrides.names.intersection(inputs))
            names = [spec.name for spec in specs]
        arguments = list(map(_values.from_python, _in_order(inputs, names, "inputs"), specs))
        if outputs is None and not self._has_only_tensors:
            results = session.run_values(arguments, timeout=timeout)
            return list(map(_values.to_python, results, self._gives_maps))
        if outputs is None:
            return [x.numpy() for x in session.run(arguments, None, stream=stream, timeout=timeout)]
        buffers = _in_order(outputs, self._output_names, "outputs")
        if tensors := _check_writable(buffers):
            # Autograd must know that what it saved of them is out of date.
            sys.modules["torch"].autograd.graph.increment_version(tensors)
        session.run(arguments, buffers, stream=stream, timeout=timeout)
        return buffers

    def reset_state(self) -> None:
        """State starts again as in the first run: empty along its open axis, or else as zeros."""
        self._open().reset_state()

    def trim(self) -> int:
        """Gives back idle memory and the programs of earlier shapes. Returns the pool's bytes."""
        return self._open().trim()

    @property
    def variable_names(self) -> list[str]:
        """What the model keeps from step to step, as a saved training step does."""
        return [variable.name for variable in self._open().variables]

    def read_variable(self, name: str) -> npt.NDArray[Any]:
        """A copy, taken between two steps."""
        return self._open().read_variable(name).numpy()

    def write_variable(self, name: str, value: Any) -> None:
        self._open().write_variable(name, value)

    def stats(self) -> _core.Stats:
        """Memory over all runs so far, and the compilation that was used last."""
        return self._open().stats()

    def describe(self) -> str:
        """What compilation did. It is for people, and its form may change."""
        return self._open().describe()

    def trace_json(self) -> str:
        """The runs so far, in Chrome's trace format. It needs `record_trace`."""
        return self._open().trace_json()

    def close(self) -> None:
        """Frees threads and memory once the runs in progress end. Outputs stay valid."""
        self._compiled = self._overrides = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open(self) -> _core.Session:
        compiled = self._compiled
        if compiled is None:
            raise _core.UnavailableError("the session is closed")
        return compiled


class _SessionWithModel(Session):
    def _compile(self, engine: _core.Engine, model: _core.Model, options: Any) -> _core.Session:
        self.model = model
        return engine.compile(model, **options)


def save_executable(
    path: str | os.PathLike[str], model: ModelSource, example: Tensors | None = None, **options: Any
) -> None:
    """Saves `model` with `options`, which are a `Session`'s, and with its weights packed.

    `Session(path, map_weights=True)` then starts without reading or packing them. A model whose
    open dimensions have no ranges is compiled by a run on `example`.
    """
    with _SessionWithModel(model, **options) as session:
        if example is not None:
            session.run(example)
        session._open().save_executable(path, session.model)
