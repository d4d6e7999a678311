"""A hook for MkDocs. The site is laid out as the repository is, so a link that works in the one works in the other."""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
_LOCAL_LINK = re.compile(r"\]\(([^):#]+)[)#]")


def on_files(files: Files, config: Any) -> Files:
    """The theme's files, every page, and whatever in the repository a page links to."""
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    linked = {page.parent / link for page in pages for link in _LOCAL_LINK.findall(page.read_text(encoding="utf-8"))}
    paths = sorted({os.path.relpath(path, ROOT) for path in (*pages, *linked) if path.is_file()})
    ours = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    return Files([*(file for file in files if file.src_dir != config.docs_dir), *ours])
