"""Writes the table of docs/ops.md from what the build does with ONNX's own cases.

Run it as `./bazelw run //tests/ops_table:update`.
"""

import argparse
import difflib
import os
import subprocess
import sys
import tempfile
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

MARKER = "<!-- The rest of this page is generated: ./bazelw run //tests/ops_table:update -->\n"

# Input shapes and attributes for the ops of which ONNX has no case.
EXAMPLES: dict[str, tuple[list[tuple[int, ...]], dict[str, Any]]] = {
    "GlobalLpPool": ([(1, 2, 3, 3)], {}),
    "MaxRoiPool": ([(1, 2, 3, 3), (1, 5)], {"pooled_shape": [2, 2]}),
    "Multinomial": ([(1, 3)], {}),
    "RandomNormal": ([], {"shape": [3]}),
    "RandomNormalLike": ([(3,)], {}),
    "RandomUniform": ([], {"shape": [3]}),
    "RandomUniformLike": ([(3,)], {}),
}


def write_example(op: str, folder: Path) -> None:
    shapes, attributes = EXAMPLES[op]
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    inputs = []
    for i, shape in enumerate(shapes):
        inputs.append(helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, shape))
        onnx.save_tensor(numpy_helper.from_array(np.zeros(shape, "f4")), data / f"input_{i}.pb")
    node = helper.make_node(op, [x.name for x in inputs], ["y"], **attributes)
    graph = helper.make_graph([node], op, inputs, [helper.make_empty_tensor_value_info("y")])
    onnx.save(helper.make_model(graph), folder / "model.onnx")


def lines_of(*command: str) -> list[str]:
    return subprocess.check_output(command, text=True).splitlines()


def place_kernels(program: str) -> dict[str, set[str]]:
    """For each op, the kernels of all its cases, as `cuda:Name` or `host:Name`."""
    ops = {}
    for path in (Path(onnx.__file__).parent / "backend/test/data/node").glob("*/model.onnx"):
        nodes = onnx.load(path).graph.node
        if len(nodes) == 1 and not path.parent.name.endswith("_expanded"):
            ops[str(path.parent)] = nodes[0].op_type
    kernels: dict[str, set[str]] = defaultdict(set)
    with tempfile.TemporaryDirectory() as scratch:
        for op in EXAMPLES:
            write_example(op, Path(scratch, op))
            ops[str(Path(scratch, op))] = op
        for line in lines_of(program, *ops):
            folder, *places = line.rstrip("\t").split("\t")
            kernels[ops[folder]].update(places)
    return dict(kernels)


def is_flow(schema: Any) -> bool:
    has_body = any(a.type == schema.AttrType.GRAPH for a in schema.attributes.values())
    containers = [
        all(not name.startswith("tensor") for name in formal.types)
        or any(name.startswith("optional") for name in formal.types)
        for formal in [*schema.inputs, *schema.outputs]
    ]
    on_strings = schema.name.startswith(("String", "Regex"))
    return has_body or on_strings or (any(containers) and schema.name != "Identity")


def cells(schema: Any, kernels: dict[str, set[str]]) -> str:
    if is_flow(schema):
        return "actors | actors"
    if schema.name not in kernels:
        sys.exit(f"no case of {schema.name} compiles; add one to EXAMPLES in tools/ops_table.py")
    places = kernels[schema.name]
    on_host = sorted(place.split(":")[1] for place in places if place.startswith("host:"))
    if not places:
        return "no kernel | no kernel"
    if not on_host:
        return "yes | yes"
    if len(on_host) == len(places):
        return "yes | host"
    return f"yes | partly; on the host: {', '.join(on_host)}"


def generate(program: str) -> str:
    supported = lines_of(program)
    kernels = place_kernels(program)
    schemas = {s.name: s for s in onnx.defs.get_all_schemas() if s.domain == ""}
    rows = [f"| {op} | {cells(schemas[op], kernels)} |" for op in supported if op in schemas]

    def listed(names: list[str]) -> str:
        return textwrap.fill(", ".join(sorted(names)) + ".", 100)

    def domain(name: str) -> str:
        ops = [op.removeprefix(name + ".") for op in supported if op.startswith(name)]
        return f"## The domain `{name}`\n\n{listed(ops)}"

    parts = [
        "## By device",
        f"{len(rows)} of the {len(schemas)} ops in ONNX {onnx.__version__}'s default domain run.",
        "\n".join(["| op | CPU | CUDA |", "| --- | --- | --- |", *rows]),
        "## From later opsets and from ONNX Runtime",
        listed([op for op in supported if op not in schemas and "." not in op]),
        "## Not supported",
        listed([op for op in schemas if op not in supported]),
        domain("ai.onnx.ml"),
        domain("ai.greenroom"),
    ]
    return "\n" + "\n\n".join(parts) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="//tests/ops_table:placement")
    parser.add_argument("--check", action="store_true", help="fail if the page is stale")
    arguments = parser.parse_args()
    page = Path(os.environ.get("BUILD_WORKSPACE_DIRECTORY", "."), "docs/ops.md")
    before = page.read_text()
    after = before.partition(MARKER)[0] + MARKER + generate(arguments.program)
    if not arguments.check:
        page.write_text(after)
    elif after != before:
        print(*difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm=""), sep="\n")
        sys.exit("docs/ops.md is stale: run ./bazelw run //tests/ops_table:update")


if __name__ == "__main__":
    main()
