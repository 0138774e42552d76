"""Keeps traces on disk, so that a later run of a script need not make them again.

Dynamo has read the step by then. What it found, with the code that it read, is the key.
"""

from __future__ import annotations

import logging
import types
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from greenroom.torch import disk_cache, graph_json
from greenroom.torch.train import batch
from greenroom.torch.train.guards import Guards
from greenroom.torch.train.open_shapes import OpenShapes
from greenroom.torch.train.trace import Joint, dense_like

_KINDS = {kind.__name__: kind for kind in (tuple, list, dict, type(None), bool, int, float, str)}

_log = logging.getLogger("greenroom")


def _described(constant: Any) -> Any:
    if isinstance(constant, types.CodeType):
        return constant.co_code, constant.co_names, [*map(_described, constant.co_consts)]
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


def key_for(
    call: batch.Call,
    guards: Guards,
    tensors: Mapping[str, torch.Tensor],
    optimized: Collection[str],
    open_sizes: bool,
) -> str | None:
    """None if the trace depends on something that Dynamo's findings leave out."""
    if guards.findings is None:
        return None
    names = {id(tensor): name for name, tensor in tensors.items()}
    kind = next(iter(tensors.values())).device.type
    return disk_cache.key_of(
        [
            guards.findings,
            [_described(code) for code in dict.fromkeys(guards.code)],
            [names.get(id(tensor)) for tensor in guards.tensors],
            [
                (name, t.dtype, t.device, t.shape, dense_like(t).stride(), t.requires_grad)
                for name, t in tensors.items()
            ],
            sorted(optimized),
            call.outline(),
            call.sizes(),
            open_sizes,
            torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind),
        ]
    )


def _written(form: batch.Form, writer: graph_json.Writer) -> Any:
    if isinstance(form, batch.TensorForm):
        return writer.value(list(form))
    kind, keys, content = form
    if kind.__name__ not in _KINDS or _KINDS[kind.__name__] is not kind:
        raise graph_json.NotPlain(kind)
    items = content if keys is None else [_written(item, writer) for item in content]
    return {"kind": kind.__name__, "keys": writer.value(keys), "content": items}


def _read(form: Any, reader: graph_json.Reader) -> batch.Form:
    if not isinstance(form, dict):
        shape, dtype = reader.value(form)
        return batch.TensorForm(torch.Size(shape), dtype)
    if form["keys"] is None:
        return _KINDS[form["kind"]], None, form["content"]
    items = tuple(_read(item, reader) for item in form["content"])
    return _KINDS[form["kind"]], tuple(reader.value(form["keys"])), items


def store(key: str, joint: Joint) -> None:
    writer, opened = graph_json.Writer(), joint.open_shapes
    try:
        entry = {
            "nodes": writer.graph(joint.module),
            "result": _written(joint.result, writer),
            "shapes": opened and writer.value(opened.shapes),
        }
    except graph_json.NotPlain as cause:
        _log.debug("the trace is not cached, since it holds %s", cause)
        return
    entry |= {"table": writer.table, "trained": joint.trained, "mutated": joint.mutated}
    disk_cache.write(key, entry | {"condition": opened and opened.condition})


def load(key: str, tensors: dict[str, torch.Tensor], call: batch.Call) -> Joint | None:
    if (entry := disk_cache.read(key)) is None:
        return None
    opened = None
    if entry["condition"]:
        opened = OpenShapes([shape for shape, _ in call.inputs().values()], ())
        opened.settle(entry["condition"])
    mode = FakeTensorMode(shape_env=opened and opened.environment)
    reader = graph_json.Reader(entry["table"], mode, opened.by_name() if opened else {})
    module, result = reader.graph(entry["nodes"]), _read(entry["result"], reader)
    if opened:
        opened.shapes = reader.value(entry["shapes"])
    return Joint(module, tensors, result, entry["trained"], entry["mutated"], opened)
