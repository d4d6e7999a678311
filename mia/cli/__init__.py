"""The `mia` command. Each module here adds its own sub-commands and imports what is heavy only when one runs."""

import argparse
import importlib
from collections.abc import Sequence

from mia.cli.options import add_encoding, parse, run_command
from mia.version import __version__

COMMANDS = (
    "demo",
    "prepare",
    "train",
    "evaluate",
    "predict",
    "photos",
    "looking",
    "score",
    "compare",
    "experiment",
    "sharing",
)
_READ_USERS_TEXT = ("prepare", "train", "ask", "score", "compare", "experiment")
_RESUMABLE = ("demo", "prepare", "train", "experiment")
_KEEP_RECORDS = ("caption", "ask", "concepts", "locate")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mia", description="Captioning and VQA with Mutual Iterative Attention.")
    parser.add_argument("--version", action="version", version=f"mia {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        importlib.import_module(f"mia.cli.{name}").add_command(commands)
    for name, command in commands.choices.items():
        command.set_defaults(resumable=name in _RESUMABLE, keeps_records=name in _KEEP_RECORDS)
        if name in _READ_USERS_TEXT:
            add_encoding(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(build_parser(), argv)
    encoding = getattr(arguments, "encoding", None)
    resumable = arguments.resumable or (arguments.keeps_records and bool(arguments.out))
    return run_command(lambda: arguments.run(arguments), encoding=encoding, resumable=resumable)
