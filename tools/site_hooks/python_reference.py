"""An MkDocs hook that adds the Python reference, which mkdocstrings fills from the docstrings."""

from typing import Any

from mkdocs.structure.files import File, Files

# Of a module, the page shows the names in its `__all__`.
PUBLIC = (
    "greenroom",
    "greenroom.torch",
    "greenroom.torch.lightning.GreenroomStrategy",
    "greenroom.backend",
)


def on_files(files: Files, config: Any) -> Files:
    page = "# Python package\n\n" + "".join(f"::: {name}\n\n" for name in PUBLIC)
    files.append(File.generated(config, "reference/python.md", content=page))
    return files
