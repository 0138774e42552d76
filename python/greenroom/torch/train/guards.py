"""Tells when a trace is stale, by the guards that Dynamo builds for the same code."""

from __future__ import annotations

import builtins
import functools
import logging
import operator
import os
import re
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo import convert_frame
from torch._dynamo.guards import _get_closure_vars
from torch._dynamo.source import NumpyTensorSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.utils import dynamo_timed, get_metrics_context
from torch._guards import CompileContext, Source, compile_context
from torch._library.custom_ops import OPDEFS
from torch.fx._lazy_graph_module import _use_lazy_graph_module

from greenroom.torch import remembered_calls
from greenroom.torch.train import batch, refusal
from greenroom.torch.train.repeated_calls import RepeatedCalls
from greenroom.torch.train.side_effects import Snapshot, is_users

_LOG_METHODS = ("debug", "info", "warning", "error", "critical", "log")
_ENVIRONMENT = os.environ._data  # type: ignore[attr-defined]  # Dynamo folds os.getenv.
# Addresses, versions of dicts, and the names that Dynamo makes from those or from a counter.
_PROCESS_SPECIFIC = re.compile(
    r"(?<=, )\d{9,}(?=\)(, type=.*)?$)|_\d{9,}_c\d+|(?<=__builtins_dict___)\d+| at 0x\w+"
    r"|(?<=^DICT_VERSION).*"
)
# Every number is a constant of the graph, as it is to our own trace, and so has a guard.
_SETTINGS = {
    "specialize_int": True,
    "specialize_float": True,
    "assume_static_by_default": True,
    "automatic_dynamic_shapes": False,
    "allow_rnn": True,
    "use_recursive_dict_tags_for_guards": False,
    "skip_guards_on_constant_func_defaults": False,
    "skip_fwd_side_effects_in_bwd_under_checkpoint": True,
    "capture_scalar_outputs": False,
    "capture_dynamic_output_shape_ops": False,
    "reorderable_logging_functions": {
        print,
        warnings.warn,
        *(getattr(logging, name) for name in _LOG_METHODS),
    },
}


def _logger_methods() -> set[Any]:
    """With those that libraries add, such as transformers' warning_once."""
    return {m for name, m in vars(logging.Logger).items() if name.startswith(_LOG_METHODS)}


class NotFollowed(Exception):
    """Dynamo cannot read the code as one graph, so nothing says when a trace of it is stale."""

    def summary(self) -> str:
        """Dynamo's headline, and the user's line if it names one."""
        lines = str(self).strip().splitlines()
        places = [line.strip() for line in lines if line.lstrip().startswith('File "')]
        return ", ".join([*lines[:1], *places[-1:]])


class _WithoutIdleBranches(torch.overrides.TorchFunctionMode):
    """Settles the two branches on data that our own trace settles; see trace.py."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name == "all" and len(args) == 1 and not kwargs:
            return False
        is_less = name in ("lt", "__lt__")
        if is_less and args[0].dim() == 0 and isinstance(args[1], (int, float)) and args[1] == 0:
            return False
        return func(*args, **(kwargs or {}))


def _detached(result: Any) -> Any:
    """Dynamo declines to return what depends on a tensor that the code made require grad."""
    if isinstance(result, (tuple, list, dict)):
        return [
            _detached(part) for part in (result.values() if isinstance(result, dict) else result)
        ]
    return result.detach() if isinstance(result, torch.Tensor) else result


def _step(model: Any, loss_fn: Any, call: batch.Call, spreads: bool, inputs: Any) -> Any:
    """What Dynamo reads. It makes its own batch, so that no guard concerns a real one."""
    tensors = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype, device in inputs]
    return _detached(call.loss(model, loss_fn, spreads, iter(tensors)))


def _step_without_idle_branches(
    model: Any, loss_fn: Any, call: batch.Call, spreads: bool, inputs: Any
) -> Any:
    with _WithoutIdleBranches():
        return _step(model, loss_fn, call, spreads, inputs)


def _opaque_functions(graph: Any, inlined: list[types.CodeType]) -> dict[str, Any]:
    """The Python functions that run in our trace, and whose reads Dynamo does not guard."""
    parts = (part for part in graph.modules() if isinstance(part, torch.fx.GraphModule))
    targets = {node.target for part in parts for node in part.graph.nodes}
    found = [
        target for target in targets if isinstance(target, types.FunctionType)
    ]  # allow_in_graph
    for target in targets:
        name = getattr(getattr(target, "overloadpacket", target), "_qualified_op_name", None)
        if (custom := OPDEFS.get(name)) is not None:
            found += [custom._backward_fn, custom._setup_context_fn]
    waiting = torch.autograd.Function.__subclasses__()
    while waiting:
        kind = waiting.pop()
        waiting += kind.__subclasses__()
        has_setup = kind.setup_context is not torch.autograd.Function.setup_context
        if has_setup and getattr(kind.backward, "__code__", None) in inlined:
            found += [kind.forward, kind.setup_context, kind.backward]
    return {f"function {i}": f for i, f in enumerate(filter(is_users, filter(None, found)))}


class Guards:
    """The conditions on Python values under which a step's code does what it does now.

    That code is the model's, the loss function's and that of their custom backward functions.
    Dynamo reads it, and runs only its remembered calls. Raises NotFollowed.
    """

    def __init__(
        self, model: torch.nn.Module, loss_fn: Any, call: batch.Call, device: torch.device
    ) -> None:
        self.sizes = call.sizes()
        self._locals = {
            "model": model,
            "loss_fn": loss_fn,
            "call": call,
            "spreads": call.spreads(model),
            "inputs": tuple((tuple(s), dtype, device) for s, dtype in call.inputs().values()),
        }
        try:
            output = self._capture(_step)
        except NotFollowed as error:
            if "ata-dependent" not in str(error):
                raise
            output = self._capture(_step_without_idle_branches)
        if output.random_calls:
            raise refusal.side_effects(["draws from random"])

        # The guards hold for any tensor of the same type, and for any contents of an array.
        arrays = [s.base for s in self._sources if isinstance(s, NumpyTensorSource)]
        self._read_arrays = self._reader(output, arrays)
        self._contents = [array.tobytes() for array in self._read_arrays()]
        tensors = [s for s in self._sources if not isinstance(s, NumpyTensorSource)]
        self._read_tensors = self._reader(output, tensors)
        self._arguments = self._read_tensors()
        self._beyond = Snapshot({}, self.opaque)
        self.tensors: tuple[torch.Tensor, ...] = (*self._arguments, *self._beyond.tensors)
        self._environment = dict(_ENVIRONMENT)
        self._no_hooks = refusal.empty_hook_tables([*model.modules(), *self.modules])
        self.roots = self.opaque | self._calls.uncached()  # What may have unseen side effects.
        self._check_remembered_calls([*model.modules(), *self.modules])

    def _check_remembered_calls(self, modules: list[torch.nn.Module]) -> None:
        if name := self._calls.keyed_by({id(t) for m in modules for t in m._buffers.values()}):
            raise refusal.UnsupportedStepError(
                f"{name} has an lru_cache that takes a buffer, which it cannot recognise in a "
                "trace; pass it the module instead"
            )
        if name := self._calls.first_failure(self._values_hold):
            raise NotFollowed(f"{name} gives another result on each call")

    @functools.cached_property
    def findings(self) -> list[str] | None:
        """The ops that the code calls and the values that it reads, alike in every process.

        None if it also reads what they leave out.
        """
        if self.opaque or self._contents or self._holds_constants:
            return None
        lines = (
            line.partition("  # ")[0].strip(" |+-") for line in str(self._manager).splitlines()
        )
        conditions = {
            _PROCESS_SPECIFIC.sub("", line) for line in lines if "Manager" not in line[:20]
        }
        return [*self._graph_code, *sorted(conditions)]

    def holds(self) -> bool:
        """Runs on each step."""
        return (
            not any(self._no_hooks)
            and self._values_hold()
            and self._calls.first_failure(self._values_hold) is None
        )

    def _values_hold(self) -> bool:
        return (
            self._check()
            and all(map(operator.is_, self._read_tensors(), self._arguments))
            and self._environment == _ENVIRONMENT
            and (not self.opaque or self._beyond.holds())
            and [array.tobytes() for array in self._read_arrays()] == self._contents
        )

    def first_change(self) -> str | None:
        """A condition that no longer holds, for people."""
        parts = self._manager.check_verbose(self._locals).verbose_code_parts
        return parts[0].partition("  #")[0].strip() if parts else None

    def _check(self) -> bool:
        if self._manager.check(self._locals):
            return True
        # Dynamo counts a guard that raises as failed. So one that fails only once was interrupted.
        if self._manager.check(self._locals):
            raise KeyboardInterrupt
        return False

    def _capture(self, function: Any) -> Any:
        # Dynamo keeps notes on a code object, and adds names to its globals.
        code, scope = function.__code__.replace(), dict(globals())
        self._calls = RepeatedCalls(scope)
        try:
            with (
                torch._dynamo.config.patch(**_SETTINGS, ignore_logging_functions=_logger_methods()),
                remembered_calls.handled_by(self._calls.take),
                # Or Dynamo writes the code of every checkpointed layer again for each of them.
                _use_lazy_graph_module(True),
                get_metrics_context(),
                dynamo_timed("greenroom_guards"),
                compile_context(CompileContext(convert_frame.get_compile_id({}))),
                warnings.catch_warnings(action="ignore"),
            ):
                traced = convert_frame.compile_frame(
                    code,
                    scope,
                    self._locals,
                    vars(builtins),
                    (),
                    compiler_fn=self._take_notes,
                    one_graph=True,
                    restart_reasons=set(),
                )
                self._manager = traced.build_guards(code).guard_manager
        except Exception as error:
            raise NotFollowed(str(error)) from None
        return traced.tracer_output.output_graph

    def _take_notes(self, graph: Any, _: Any) -> Any:
        """Dynamo calls it as its back end, and forgets what it has read soon after."""
        output = InstructionTranslator.current_tx().output
        self._sources = [argument.source for argument in output.graphargs if argument.is_tensor]
        effects = output.side_effects
        reached = [(effects.id_to_variable.get(id(each)), each) for each in effects.keepalive]
        # The stack of torch function modes has a bare Source, which no expression reaches.
        reached = [
            (v, each) for v, each in reached if v and v.source and type(v.source) is not Source
        ]
        self.modules = [each for _, each in reached if isinstance(each, torch.nn.Module)]
        # The objects that the code would change, by the expressions that reach them.
        self.changed = {v.source.name: each for v, each in reached if effects.is_modified(v)}
        parts = (part for part in graph.modules() if isinstance(part, torch.fx.GraphModule))
        self._holds_constants = any(
            isinstance(value, torch.Tensor)
            for part in graph.modules()
            for value in (*vars(part).values(), *part._buffers.values(), *part._parameters.values())
        )
        self._graph_code = [_PROCESS_SPECIFIC.sub("", part.code) for part in parts]
        self.code = list(output.tracing_context.traced_code)
        self.opaque = _opaque_functions(graph, output.tracing_context.traced_code)
        return graph

    def _reader(self, output: Any, sources: Sequence[Any]) -> Callable[[], tuple[Any, ...]]:
        """One function for all, since a model has hundreds. Dynamo wrote the expressions."""
        scope = {**_get_closure_vars(), "L": self._locals, "G": output.global_scope}
        expressions = "".join(f"{source.name}, " for source in sources)
        reader: types.FunctionType = eval(f"lambda: ({expressions})", scope)
        return reader
