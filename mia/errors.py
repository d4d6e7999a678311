"""The one error that users see, and the phrases that its messages share."""

import difflib
import importlib
import logging
from collections.abc import Iterable
from types import ModuleType

log = logging.getLogger("mia")


class InputError(ValueError):
    """Something the user can fix. The message names the file, the place and the cause; commands exit with 2."""


def a_few(items: Iterable[object], most: int = 5) -> str:
    """`1, 2, 3 and 7 more`: enough of a list to find the fault."""
    items = list(items)
    shown = ", ".join(repr(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def unknown(what: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, pointing to the nearest one."""
    choices = sorted(choices)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"unknown {what} {name!r}.{hint} Choose from: {', '.join(choices)}")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = f'in a clone of mia, run: pip install ".[{extra}]"'
        raise InputError(f"{purpose} needs {module} ({error}); {advice}") from error
