"""The reference of the commands, from their parser."""

import argparse
import re

from docs.tools.markdown import anchor, escaped, listed, table
from mia.cli import build_parser

_STATED_DEFAULT = re.compile(r" ?\(default: ([^;)]*)\)$")


def page() -> list[str]:
    [group] = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    overview = [(f"[`mia {each.dest}`](#{anchor(f'mia {each.dest}')})", each.help) for each in group._choices_actions]
    blocks = [
        "# Commands",
        "Results go to standard output, and progress and warnings to standard error. Bad input exits with 2 and\n"
        "one message. `mia COMMAND --help` prints a section of this page, and `python -m mia` is the same as `mia`.",
        table(["Command", "Use it to"], overview),
    ]
    for name, parser in group.choices.items():
        actions = [action for action in parser._actions if action.dest != "help" and action.help != argparse.SUPPRESS]
        needed = [_as_typed(action) for action in actions if action.required or not action.option_strings]
        blocks += [
            f"## `mia {name}`",
            escaped(parser.description),
            f"```text\n{' '.join(['mia', name, *needed])}\n```",
            table(["Argument", "Type", "Default", "Meaning"], map(_row, actions)),
        ]
    return blocks


def _as_typed(action: argparse.Action) -> str:
    value = action.metavar or action.dest.upper()
    shape = {0: "", "?": "[{}]", "*": "[{} ...]", "+": "{} ..."}.get(action.nargs, "{}")
    return " ".join([*action.option_strings[-1:], shape.format(value)]).strip()


def _row(action: argparse.Action) -> list[str]:
    meaning = (action.help or "").replace("%%", "%")
    stated = _STATED_DEFAULT.search(meaning)
    if action.nargs == 0:
        kind, default = "flag", "off"
    else:
        kind = listed(action.choices) if action.choices else {int: "integer", float: "number"}.get(action.type, "text")
        kind += ", repeatable" if isinstance(action, argparse._AppendAction) else ""
        default = "" if action.default in (None, []) else f"`{action.default}`"
    if stated:
        default, meaning = escaped(stated[1]), meaning[: stated.start()]
    is_required = action.required and action.nargs != "*"
    return [f"`{_as_typed(action)}`", kind, "required" if is_required else default, escaped(meaning)]
