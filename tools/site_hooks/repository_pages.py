"""An MkDocs hook that brings files from outside docs/ into the site.

The pages link to each other and to sources by their paths in the repository, so that they read well
there too. The README and the changelog become pages, and so does each source file that is linked.
"""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[2]
TOP_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
# Code comes first, so that what looks like a link inside it is passed over.
CODE_OR_LINK = re.compile(r"```.*?```|`[^`\n]*`|\]\((?!\w+:)(?P<path>[^)#\s]+)", re.DOTALL)


def _relinked(markdown: str, folder: str, sources: set[str]) -> str:
    """Points the links of a page in `folder` into the site, and notes the sources among them."""

    def relink(match: re.Match[str]) -> str:
        if not match["path"]:
            return match[0]
        path = posixpath.normpath(posixpath.join(folder, match["path"]))
        if path.startswith("docs/"):
            return f"]({path.removeprefix('docs/')}"
        if path in TOP_PAGES:
            return f"]({TOP_PAGES[path]}"
        # A missing file gets no page, and MkDocs then reports the link.
        if (ROOT / path).is_file():
            sources.add(path)
        return f"](source/{path}.md"

    return CODE_OR_LINK.sub(relink, markdown)


def on_files(files: Files, config: Any) -> Files:
    sources: set[str] = set()
    for file in files.documentation_pages():
        if not file.generated_by:
            file.content_string = _relinked(file.content_string, "docs", sources)
    pages = {
        page: _relinked((ROOT / path).read_text("utf-8"), "", sources)
        for path, page in TOP_PAGES.items()
    }
    for path in sorted(sources):
        language, text = Path(path).suffix[1:] or "text", (ROOT / path).read_text("utf-8")
        pages[f"source/{path}.md"] = f"# {path}\n\n````{language}\n{text}\n````\n"
    for page, markdown in pages.items():
        files.append(File.generated(config, page, content=markdown))
    return files
