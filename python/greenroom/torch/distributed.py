"""The engine's collectives on a process group of torch.distributed."""

from __future__ import annotations

import contextlib
import functools
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from greenroom import _core

_DEFAULT_TIMEOUT = timedelta(minutes=10)
# The group gets our deadline too, and notices it a little later than we do.
_GRACE = timedelta(seconds=0.5)
_SHORTEST_WAIT = timedelta(milliseconds=1)  # To PyTorch, 0 means no limit.
_MOST_SCRATCH = 32 << 20
_REDUCTIONS: dict[str, Any] = {"sum": torch.sum, "max": torch.amax, "min": torch.amin}


class _GroupTransport:
    """A group with no back end for the CPU carries host memory through `device`."""

    def __init__(self, group: Any, timeout: timedelta, device: torch.device) -> None:
        self._group = group
        self._timeout = max(timeout, _SHORTEST_WAIT)
        self._device = device
        self._work: Any = None
        self._results: tuple[torch.Tensor, ...] = ()  # Where it is wanted, and where it arrives.
        self._reduce: Any = None
        self._scratch = torch.empty(0, dtype=torch.uint8)

    def start(
        self, kind: str, source: _core.Tensor, target: _core.Tensor, operation: str, root: int
    ) -> None:
        self._work = self._reduce = None
        wanted = torch.from_dlpack(target.capsule())
        result = wanted.to(self._device)
        self._results = (wanted, result)
        reduction = getattr(dist.ReduceOp, operation.upper())
        if kind == "all_reduce":
            options = self._options("Allreduce", reduceOp=reduction)
            self._work = self._group.allreduce([result], options)
        elif kind == "broadcast":
            self._work = self._group.broadcast([result], self._options("Broadcast", rootRank=root))
        else:
            given = torch.from_dlpack(source.capsule()).to(self._device)
            if kind == "all_gather":
                parts = list(result.chunk(self._group.size()))
                self._work = self._group.allgather([parts], [given], self._options("Allgather"))
            elif self._device.type == "cpu":
                # Gloo's own reduce-scatter can only be awaited to its end, and sends twice as much.
                arrived = self._landing(given)
                self._results = (wanted, arrived.view(self._group.size(), -1))
                self._reduce = functools.partial(_REDUCTIONS[operation], dim=0)
                self._work = self._group.alltoall_base(
                    arrived, given, [], [], self._options("AllToAll")
                )
            else:
                parts = list(given.chunk(self._group.size()))
                options = self._options("ReduceScatter", reduceOp=reduction)
                self._work = self._group.reduce_scatter([result], [parts], options)

    def wait(self, seconds: float) -> bool:
        if not self._ends_within(timedelta(seconds=seconds)):
            return False
        self._work.wait()
        wanted, result = self._results
        if self._reduce is not None:
            self._reduce(result, out=wanted)
        elif result is not wanted:
            wanted.copy_(result)
        self._work, self._results = None, ()
        return True

    def abort(self) -> bool:
        return self._device.type != "cpu" or self._work is None or self._ends_within(_GRACE)

    def _landing(self, like: torch.Tensor) -> torch.Tensor:
        """New pages are slow to touch, so those of the usual sizes are kept."""
        if like.nbytes > _MOST_SCRATCH:
            return torch.empty_like(like)
        if like.nbytes > len(self._scratch):
            self._scratch = torch.empty(like.nbytes, dtype=torch.uint8)
        return self._scratch[: like.nbytes].view(like.dtype)

    def _ends_within(self, patience: timedelta) -> bool:
        """Well or badly. NCCL would take a wait that times out for a failure."""
        if self._device.type == "cpu":
            with contextlib.suppress(RuntimeError):
                self._work.wait(max(patience, _SHORTEST_WAIT))
                return True
        return bool(self._work.is_completed())

    def _options(self, collective: str, **fields: Any) -> Any:
        options = getattr(dist.distributed_c10d, f"{collective}Options")()
        for name, value in {"timeout": self._timeout, **fields}.items():
            setattr(options, name, value)
        return options


def _timeout_of(group: Any, device: torch.device) -> timedelta:
    options = getattr(group._get_backend(device), "options", None)
    timeout: timedelta = getattr(options, "_timeout", _DEFAULT_TIMEOUT)
    return timeout


def connect(
    group: Any, place: str | torch.device, timeout: float | timedelta | None = None
) -> _core.Communicator:
    """For tensors on the device `place`. Every rank of the group calls it."""
    if not (dist.is_available() and isinstance(group, dist.ProcessGroup)):
        raise TypeError(
            "process_group must be a group that this process is in, such as "
            f"torch.distributed.group.WORLD, not {group!r}"
        )
    device = torch.device(place if str(place).startswith("cuda") else "cpu")
    kinds = {each.type for each in group._device_types}
    if "cpu" not in kinds and device.type not in kinds:
        raise ValueError(f"the process group has no back end for {device}; use Gloo")
    carrier = torch.device("cpu") if "cpu" in kinds else device
    if timeout is None:
        timeout = _timeout_of(group, carrier)
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else float(timeout)
    if not 0 < seconds <= 1e9:
        raise ValueError(f"collective_timeout must be a positive time, not {timeout!r}")
    transport = _GroupTransport(group, timedelta(seconds=seconds), carrier)
    communicator = _core.Communicator(transport, group.rank(), group.size(), seconds)
    if device.type == "cuda" and "nccl" in dist.get_backend_config(group):
        return communicator.with_nccl()
    return communicator
