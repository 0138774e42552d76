"""An MkDocs hook that adds the C++ and C references: the public headers, under headings.

The headers document themselves in plain comments, so each declaration is shown as it is written,
without includes and private members. It relies on the layout that clang-format gives them.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[2]
UMBRELLA = "session/greenroom.h"
# The public headers that the umbrella includes only through others.
INDIRECT = (
    "scheduler/compile_options.h",
    "actors/run/run_options.h",
    "graph/io/onnx/load_options.h",
    "graph/ir/model.h",
    "graph/ir/attributes.h",
    "graph/ir/custom_op.h",
    "graph/training/optimizer.h",
    "graph/tensor/tensor.h",
    "graph/tensor/layout.h",
    "graph/tensor/tensor_type.h",
    "graph/tensor/dtype.h",
    "graph/tensor/run_value.h",
    "session/op_tensor.h",
    "session/embedding/row_store.h",
    "device/collective/communicator.h",
    "device/collective/providers.h",
    "base/status.h",
    "base/bytes.h",
    "base/logger.h",
)
C_HEADERS = ("session/c/greenroom.h", "session/c/greenroom_cpp.h")

SCAFFOLDING = re.compile(
    r"^#ifdef __cplusplus\n.*\n#endif\n"
    r"|^(#(include|pragma|ifndef|endif)\b|#define \w+_H_$|(\}  // )?namespace\b|/\* NOLINT).*\n"
    r"|^(class|struct) \w+;\n",
    re.MULTILINE,
)
PRIVATE = re.compile(r"\n^ private:\n.*?(?=^\};|^ public:|^ protected:)", re.MULTILINE | re.DOTALL)
COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
TYPE = re.compile(r"^(?:typedef )?(?:enum class|class|struct|using) (?:\[\[\w+\]\] )?(\w+)", re.M)
FUNCTION = re.compile(r"^[^\s}][^(=\n]*\b(\w+)\(", re.MULTILINE)


def _declarations(header: str) -> Iterator[str]:
    """The stretches between the blank lines that are outside all braces."""
    pending = ""
    for paragraph in re.split(r"\n{2,}", PRIVATE.sub("", SCAFFOLDING.sub("", header)).strip()):
        pending += f"{paragraph}\n\n"
        code = COMMENT.sub("", pending)
        if code.count("{") <= code.count("}"):
            yield pending.strip("\n")
            pending = ""
    if pending:
        yield pending.strip("\n")


def _section(path: str) -> str:
    parts = [f"## {path}"]
    for declaration in _declarations((ROOT / path).read_text("utf-8")):
        code = COMMENT.sub("", declaration)
        if names := TYPE.findall(code) + FUNCTION.findall(code):
            parts.append("### " + ", ".join(f"`{name}`" for name in dict.fromkeys(names)))
        parts.append(f"```cpp\n{declaration}\n```")
    return "\n\n".join(parts)


def on_files(files: Files, config: Any) -> Files:
    direct = re.findall(r'^#include "(.+?)"', (ROOT / UMBRELLA).read_text("utf-8"), re.MULTILINE)
    direct.sort(key=lambda path: Path(path).parent.name != "session")
    pages = {
        "reference/cpp.md": [
            "# C++ headers",
            f"`{UMBRELLA}` includes all of these. [The C++ guide](../api.md) says which of their"
            " names stay stable between releases.",
            *(_section(path) for path in dict.fromkeys([*direct, *INDIRECT])),
        ],
        "reference/c.md": [
            "# C header",
            "These are the C interface and its C++ wrapper. [The C guide](../c-api.md) has the"
            " compatibility rules.",
            *(_section(path) for path in C_HEADERS),
        ],
    }
    for page, parts in pages.items():
        files.append(File.generated(config, page, content="\n\n".join(parts)))
    return files
