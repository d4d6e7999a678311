"""Markdown that reads alike on the site, on a forge and as plain text."""

import re
from collections.abc import Iterable, Sequence


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def listed(values: Iterable[object]) -> str:
    return ", ".join(f"`{value}`" for value in values)


def escaped(text: str) -> str:
    """Outside code spans, `<start>`, `a*b` and `x|y` are text."""
    return re.sub(r"(`[^`]*`)|[*|]|<(?=[\w/])", lambda match: match[1] or f"&#{ord(match[0])};", text)


def anchor(heading: str) -> str:
    return re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-")
