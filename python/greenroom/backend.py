"""The `onnx.backend` interface. Keyword arguments are `greenroom.Session`'s."""

import inspect
import warnings
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from greenroom import _core
from greenroom._session import Session, Tensors

_SESSION_OPTIONS = inspect.signature(Session).parameters.keys() - {"model", "device"}
_RUN_OPTIONS = inspect.signature(Session.run).parameters.keys() - {"self", "inputs"}
_ONNXS_OPTIONS = {"atol", "opset_version", "rtol"}


def _options(given: dict[str, Any], wanted: set[str]) -> dict[str, Any]:
    """The interface lets callers pass anything, but a misspelt budget must not go unnoticed."""
    if unknown := sorted(given.keys() - wanted - _ONNXS_OPTIONS):
        warnings.warn(f"Greenroom ignores the options {unknown}", RuntimeWarning, stacklevel=3)
    return {name: value for name, value in given.items() if name in wanted}


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], np.ndarray)


def _declared(name: str, value: Any) -> onnx.ValueInfoProto:
    if _is_sequence(value):
        element = helper.np_dtype_to_tensor_dtype(value[0].dtype)
        return helper.make_tensor_sequence_value_info(name, element, None)
    element = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, element, value.shape)


class PreparedModel(BackendRep):
    def __init__(self, session: Session) -> None:
        self.session = session
        self._outputs = namedtupledict("Outputs", session.output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name. Keyword arguments are `Session.run`'s."""
        tensors: Tensors = [inputs] if isinstance(inputs, np.ndarray | np.generic) else inputs
        results = self.session.run(tensors, **_options(kwargs, _RUN_OPTIONS))
        outputs: tuple[Any, ...] = self._outputs(*results)
        return outputs


class GreenroomBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        name = device.lower() if ":" in device else f"{device.lower()}:0"
        return name in _core.Engine(threads=1).devices()

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """A model with open shapes can still be refused when it runs."""
        try:
            cls.prepare(model, device, **kwargs)
        except (_core.UnsupportedError, _core.UnavailableError):
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        options = _options(kwargs, _SESSION_OPTIONS)
        return PreparedModel(Session(model, device=device.lower(), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node at `opset_version`, by default the newest that defines its op.

        A list of arrays is a sequence.
        """
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, dict) else dict(zip(names, inputs, strict=True))
        values = {name: v if _is_sequence(v) else np.asarray(v) for name, v in given.items()}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [_declared(name, value) for name, value in values.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        version = kwargs.get("opset_version")
        if version is None:
            known = onnx.defs.has(node.op_type, node.domain)
            version = onnx.defs.get_schema(node.op_type, node.domain).since_version if known else 1
        model = helper.make_model_gen_version(
            graph, opset_imports=[helper.make_opsetid(node.domain, version)]
        )
        return cls.prepare(model, device, **kwargs).run(values)


is_compatible = GreenroomBackend.is_compatible
prepare = GreenroomBackend.prepare
run_model = GreenroomBackend.run_model
run_node = GreenroomBackend.run_node
supports_device = GreenroomBackend.supports_device
