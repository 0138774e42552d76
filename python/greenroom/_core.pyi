"""The compiled binding of the C++ API. Internal: `greenroom` exports what is public.

A `TensorLike` is a NumPy array, a `Tensor`, an object with `__dlpack__` or an unused DLPack
capsule, with any strides. It is never copied on the way in, and is kept alive while it is needed.
Element types are spelled as in NumPy: "float32", "int64", "bool", "float16", "bfloat16".
Every call that computes or waits releases the GIL.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from os import PathLike
from typing import Any, Literal, Protocol, TypeAlias, TypedDict, Unpack, final

import numpy.typing as npt

_TensorLike: TypeAlias = Any
_Path: TypeAlias = str | PathLike[str]
_Type: TypeAlias = tuple[str, Sequence[int]]  # Element type and shape.
# A list with a float in it is a list of floats; an empty one is a list of integers.
_Attribute: TypeAlias = int | float | str | Sequence[int] | Sequence[float] | _TensorLike

class Error(Exception): ...
class InvalidArgumentError(Error, ValueError): ...
class UnsupportedError(Error, NotImplementedError): ...
class OutOfMemoryError(Error, MemoryError): ...
class RunError(Error, RuntimeError): ...
class CancelledError(Error, RuntimeError): ...
class DeadlineExceededError(Error, TimeoutError): ...
class UnavailableError(Error, RuntimeError): ...

@final
class Tensor:
    """Memory on the host or a GPU. It, and whatever is made from it, keeps the memory alive."""

    def __init__(self, source: _TensorLike) -> None: ...
    @staticmethod
    def from_strings(shape: Sequence[int], encoded: Sequence[bytes], /) -> Tensor: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]:
        """Counted in elements."""
    @property
    def address(self) -> int: ...
    def numpy(self) -> npt.NDArray[Any]:
        """A view. bfloat16 and the types of 8 bits or fewer that NumPy lacks need ml_dtypes."""
    def capsule(self) -> Any:
        """An unversioned DLPack capsule: `torch.from_dlpack` takes it faster than the tensor."""
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@final
class TensorInfo:
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...

@final
class InputSpec:
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int | str | None, ...] | None:
        """A dimension is a size, a name or unknown. None if the rank is unknown too."""
    @property
    def is_sequence(self) -> bool: ...
    @property
    def is_optional(self) -> bool: ...
    @property
    def key_dtype(self) -> str | None:
        """Of a map, whose values have `dtype`."""
    @property
    def decides_shapes(self) -> bool: ...

@final
class Stats:
    @property
    def compile_ms(self) -> float:
        """The time that compiling took."""
    @property
    def kernels(self) -> int:
        """How many kernels the program has."""
    @property
    def actors(self) -> int:
        """How many actors run them."""
    @property
    def peak_bytes(self) -> int:
        """The most memory in use at once, without your inputs and weights that stay in a file."""
    @property
    def transient_bytes(self) -> int:
        """That peak without weights and variables."""
    @property
    def planned_bytes(self) -> int:
        """The peak that compilation predicts for one run at a time."""
    @property
    def compilations(self) -> int:
        """How often a stage was compiled. Other shapes only resize it."""
    @property
    def planned_slowdown(self) -> float:
        """The predicted time over that with no budget: above 1 if it recomputes or swaps."""

@final
class Model:
    @property
    def inputs(self) -> list[InputSpec]: ...
    @property
    def defaulted_inputs(self) -> list[str]: ...
    @property
    def saved_state(self) -> dict[str, str]: ...
    @property
    def has_only_tensors(self) -> bool: ...
    @property
    def gives_maps(self) -> list[bool]: ...
    @property
    def output_names(self) -> list[str]: ...
    @property
    def weight_names(self) -> list[str]: ...

@final
class Ref: ...

@final
class Optimizer:
    class Kind(Enum):
        ADAMW = 0
        SGD = 1

    kind: Kind
    weight_decay: float
    decay_only_matrices: bool
    momentum: float
    beta1: float
    beta2: float
    epsilon: float
    max_gradient_norm: float
    accumulation_steps: int

@final
class Size:
    """An open size, which acts as an integer.

    Integer arithmetic gives another formula. A comparison follows the hint and leaves a guard, and
    any other use leaves the guard that the size equals its hint.
    """

    @property
    def hint(self) -> int: ...
    @property
    def number(self) -> int:
        """Equal formulas of one Symbols have the same."""
    def formula(self) -> tuple[str, list[int]]:
        """The last op and its operands, or "" for a symbol."""
    def is_known_as(self, other: int, /) -> bool:
        """Whether they are equal at all sizes. It leaves no guard."""
    def __min__(self, other: int, /) -> int: ...
    def __max__(self, other: int, /) -> int: ...

@final
class Symbols:
    def __init__(self) -> None: ...
    def new(self, name: str, hint: int, lowest: int, highest: int) -> Size: ...
    def evaluate(
        self, values: Sequence[int], shapes: Sequence[Sequence[int]]
    ) -> list[list[int]] | None:
        """`shapes` at these values of the symbols, or None if they fail a guard."""

@final
class GraphBuilder:
    """Mistakes are reported by `build`, or by compilation where they depend on shapes."""

    def __init__(self) -> None: ...
    @staticmethod
    def of(model: Model, variables: Sequence[str], training_mode: bool = False) -> GraphBuilder:
        """Starts with the inputs and nodes of `model`."""
    def find(self, name: str) -> Ref: ...
    def replace(self, value: Ref, replacement: Ref) -> None: ...
    def minimize(
        self, loss: Ref, weights: Sequence[Ref], learning_rate: Ref, optimizer: Optimizer
    ) -> Ref: ...
    def input(self, name: str, dtype: str, shape: Sequence[int | str]) -> Ref:
        """A string names an open size."""
    def constant(self, value: _TensorLike) -> Ref:
        """Host memory, shared until the model is compiled. The same goes for `variable`."""
    def variable(self, name: str, initial: _TensorLike) -> Ref: ...
    def op(
        self,
        op: str,
        inputs: Sequence[Ref | None],
        attributes: Mapping[str, _Attribute] | None = None,
        outputs: int = 1,
        name: str = "",
    ) -> list[Ref]: ...
    def custom(
        self,
        op: str,
        kernel: Callable[[list[Tensor], list[Tensor], int], object],
        inputs: Sequence[Ref],
        outputs: Sequence[_Type],
        *,
        device: str = "cpu",
        has_side_effects: bool = False,
        name: str = "",
    ) -> list[Ref]:
        """A node that calls `kernel(inputs, outputs, stream)`, on any thread, to fill `outputs`.

        The tensors are dense and row-major, lie on `device` ("cpu", "cuda:0"), and are valid only
        during the call. `stream` is a cudaStream_t, or 0 on the CPU. An exception fails the run
        with a RunError, whose cause it is.
        """
    def assign(self, variable: Ref, value: Ref) -> Ref: ...
    def run_after(self, later: Ref, earlier: Ref) -> None: ...
    def output(self, name: str, value: Ref) -> None: ...
    def build(self) -> Model: ...

class _Transport(Protocol):
    """A library that makes one collective at a time. Any thread calls it."""

    def start(self, kind: str, source: Tensor, target: Tensor, operation: str, root: int) -> None:
        """The tensors are vectors on the host, valid until it is over or `abort` says True."""
    def wait(self, seconds: float) -> bool: ...
    def abort(self) -> bool: ...

@final
class Communicator:
    """All ranks make the same calls, except `shard_of`. `name` is for errors."""

    def __init__(self, transport: _Transport, rank: int, ranks: int, timeout: float) -> None: ...
    @property
    def rank(self) -> int: ...
    @property
    def ranks(self) -> int: ...
    def with_nccl(self) -> Communicator: ...
    def agree(self, name: str, what: str, size: int) -> None:
        """Raises unless `what` is the same on all ranks. It comes before the next two."""
    def take_from_first(self, name: str, value: _TensorLike) -> Tensor: ...
    def gather_shards(self, name: str, value: _TensorLike, whole: Sequence[int]) -> Tensor: ...
    def shard_of(self, whole: Sequence[int]) -> tuple[int, int, int] | None:
        """This rank's axis, start and count, if a tensor of that shape is split."""

class _CompileOptions(TypedDict, total=False):
    device: str  # "cpu", "cuda:0"
    granularity: Literal["segment", "kernel"]
    fusion: bool
    bfloat16: bool
    dims: Mapping[str, int | tuple[int, int]]
    input_shapes: Mapping[str, Sequence[int]]
    constant_inputs: Mapping[str, _TensorLike]
    donated_inputs: Iterable[str]
    borrowed_variables: Iterable[str]
    state: Mapping[str, str]
    communicator: Communicator
    bucket_size: int | str
    data_parallel: bool
    shard_optimizer: bool
    sharded_variables: Iterable[str]
    own_variables: Iterable[str]
    offload_optimizer: bool
    record_trace: bool
    dynamic_shapes: bool
    cached_shapes: int
    device_interop: bool
    cuda_graphs: bool

@final
class Session:
    """A model compiled for one device. Thread-safe."""

    @property
    def is_dynamic(self) -> bool:
        """Whether it compiles as runs bring shapes. Its ports then have -1 for an open size."""

    @property
    def inputs(self) -> list[TensorInfo]: ...
    @property
    def outputs(self) -> list[TensorInfo]: ...
    @property
    def variables(self) -> list[TensorInfo]: ...
    def run(
        self,
        inputs: Sequence[_TensorLike],
        outputs: Sequence[_TensorLike] | None = None,
        *,
        stream: int | None = None,
        steps: int = 1,
        timeout: float | None = None,
    ) -> list[Tensor]:
        """Runs to the end; Ctrl-C cancels it. With `outputs` it fills those and returns [].

        The inputs are all on the host or all dense on the session's GPU, and so are `outputs`.
        Without `outputs` the results are on the host. The step starts after the work that is
        queued on `stream`, a cudaStream_t.
        """
    def run_values(
        self,
        inputs: Sequence[_TensorLike | list[_TensorLike] | None],
        *,
        timeout: float | None = None,
    ) -> list[Tensor | list[Tensor] | None]:
        """`run` on the host, with a list for a sequence and None for an empty optional."""
    def trim(self) -> int:
        """Drops cached programs and idle memory, and returns the bytes that the pools gave up."""
    def run_raw(
        self,
        inputs: Sequence[int],
        outputs: Sequence[int] | None = None,
        *,
        on_device: bool = False,
        stream: int | None = None,
        input_types: Sequence[tuple[str, Sequence[int]]] | None = None,
        output_types: Sequence[tuple[str, Sequence[int]]] | None = None,
    ) -> list[Tensor]:
        """`run` on the addresses of dense row-major tensors of the right types, unchecked.

        The caller keeps them alive during the call. With open sizes, it must give the types.
        """
    def reset_state(self) -> None: ...
    def prepare(self, types: Sequence[tuple[str, Sequence[int]]]) -> None:
        """Compiles and resizes for inputs of these types, and raises if they do not fit."""
    def add_graph(self, model: Model, **options: Unpack[_CompileOptions]) -> Session:
        """Another graph that shares this one's variables by name, its constants and its arena."""
    def view_variable(self, name: str) -> Tensor:
        """The variable's own memory, on the session's device."""
    def read_variable(self, name: str) -> Tensor: ...
    def write_variable(self, name: str, value: _TensorLike) -> None: ...
    def save_executable(self, path: _Path, model: Model) -> None: ...
    def export_model(self, path: _Path, model: Model) -> None: ...
    def save_checkpoint(self, path: _Path, step: int = 0) -> None: ...
    def load_checkpoint(self, path: _Path) -> int:
        """Returns the step that was saved."""
    def stats(self) -> Stats: ...
    def describe(self) -> str: ...
    def trace_json(self) -> str: ...
    def close(self) -> None:
        """Frees the session now, or when the calls in progress on other threads return."""

@final
class OpTensor:
    """A single op's result. Reading it waits for the engine's ops, and raises their errors."""

    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def device(self) -> str: ...
    def numpy(self) -> npt.NDArray[Any]:
        """A view on the host, and a copy from a GPU."""
    def __dlpack__(self, **options: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@final
class Engine:
    def __init__(
        self,
        *,
        threads: int = 0,
        memory_budget: int | str | None = None,
        swap_directory: _Path | None = None,
        allow_tf32: bool = False,
        allow_tf32_convolutions: bool | None = None,
    ) -> None: ...
    @property
    def threads(self) -> int: ...
    def compile(self, model: Model, **options: Unpack[_CompileOptions]) -> Session: ...
    def consume(self, model: Model, **options: Unpack[_CompileOptions]) -> Session:
        """Compiles `model` and empties it, so that its weights are freed as they are packed."""
    def devices(self) -> dict[str, str]:
        """Descriptions, by name."""
    def run_op(
        self,
        op: str,
        inputs: Sequence[OpTensor | _TensorLike | None],
        attributes: Mapping[str, _Attribute] | None = None,
        outputs: int = 1,
        device: str = "",
    ) -> list[OpTensor]:
        """Queues an op, on its inputs' device by default. It waits if an input is no OpTensor."""
    def build_op(
        self,
        op: str,
        inputs: Sequence[OpTensor | _TensorLike | None],
        attributes: Mapping[str, _Attribute] | None = None,
        outputs: int = 1,
        device: str = "",
    ) -> list[_Type]:
        """Compiles what `run_op` would run."""
    def drain_ops(self) -> None: ...
    def op_stats(self) -> dict[Literal["hits", "misses", "cached", "queued"], int]: ...
    def trim(self) -> int: ...

@final
class TableFile:
    """A nameless swap file that suits reads and writes of single rows."""

    def __init__(self, directory: _Path, size: int) -> None: ...
    def memory(self) -> Tensor:
        """Its bytes, whose pages soon leave the resident memory after a use."""
    def write(self, offset: int, rows: _TensorLike) -> None: ...

@final
class RowCache:
    """An embedding cache that keeps rows of a host's table in a variable. Not thread-safe."""

    def __init__(self, session: Session, variable: str, table: _TensorLike) -> None: ...
    def lookup(
        self, table: _TensorLike, file: TableFile | None, ids: _TensorLike, modifies: bool
    ) -> Tensor:
        """Brings the rows in, and gives their slots. `file` is where the table may lie."""
    def clear(self) -> None:
        """Writes the changed rows back, and lets go of the table."""

def load_model(
    path: _Path, swap_directory: _Path | None = None, *, threads: int = 1, map_weights: bool = False, given_inputs: Sequence[str] = ...
) -> Model: ...
def save_model(path: _Path, model: Model) -> None: ...
def read_checkpoint(path: _Path) -> dict[str, Tensor]: ...
def swap_memory(directory: _Path, size: int) -> Tensor:
    """Zeroed bytes in a nameless file, whose pages soon leave the resident memory after a use."""
def is_mapped_from_file(address: int, size: int) -> bool:
    """Whether the range is a large one that a file backs, and that has not been written to."""
def drop_file_pages(address: int, size: int) -> None:
    """Takes such a range out of the resident memory, and leaves any other alone."""
def parse_size(size: int | str, /) -> int: ...

def read_cache(name: str, key: str) -> bytes | None: ...
def write_cache(name: str, key: str, value: bytes) -> None: ...
