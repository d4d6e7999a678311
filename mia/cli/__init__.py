"""The `mia` command. Each module here adds its own sub-commands and imports what is heavy only when one runs."""

import argparse
import importlib
import io
import logging
import os
import re
import sys
from collections.abc import Callable, Sequence

from mia.cli.options import add_encoding, chosen_encoding
from mia.errors import InputError, log
from mia.version import __version__

COMMANDS = (
    "demo",
    "prepare",
    "train",
    "evaluate",
    "caption",
    "ask",
    "concepts",
    "score",
    "compare",
    "experiment",
    "explain",
    "sharing",
)
_READ_USERS_TEXT = ("prepare", "train", "ask", "score", "compare", "experiment")
_RESUMABLE = ("demo", "prepare", "train", "experiment")


class PartlyFailedError(Exception):
    """The command did what it could, and some of its work failed. It exits with 1."""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mia", description="Captioning and VQA with Mutual Iterative Attention.")
    parser.add_argument("--version", action="version", version=f"mia {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        importlib.import_module(f"mia.cli.{name}").add_command(commands)
    for name, command in commands.choices.items():
        command.set_defaults(resumable=name in _RESUMABLE)
        if name in _READ_USERS_TEXT:
            add_encoding(command)
    return parser


def parse(parser: argparse.ArgumentParser, argv: Sequence[str] | None = None) -> argparse.Namespace:
    """Parse arguments, letting `key=value` overrides stand before, between or after the options."""
    arguments, rest = parser.parse_known_args(argv)
    if rest and (not hasattr(arguments, "overrides") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.overrides = [*arguments.overrides, *rest]
    return arguments


def run_command(command: Callable[[], object], *, encoding: str | None = None, resumable: bool = False) -> int:
    """Run `command` with progress on standard error, and return its exit status: 2 and one message for bad input.

    `encoding` is that of users' files that are not Unicode. A `resumable` command saves its work as it goes.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Left to itself, a pipe on Windows cannot encode every caption or name.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with chosen_encoding(encoding):
            command()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError, PartlyFailedError) as error:
        print(f"mia: {error}", file=sys.stderr)
        return 1 if isinstance(error, PartlyFailedError) else 2
    except (MemoryError, RuntimeError) as error:
        # torch has a class of its own for a GPU's memory, but none for the CPU's.
        if not isinstance(error, MemoryError) and not re.search("out of memory|can't allocate memory", str(error)):
            raise
        advice = "to train, add accumulation=4, which splits each batch; otherwise lower the batch size or the beam"
        print(f"mia: out of memory; {advice}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        advice = "; the same command goes on from its last save, or starts again if it made none"
        print(f"mia: interrupted{advice if resumable else ''}", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(build_parser(), argv)
    encoding = getattr(arguments, "encoding", None)
    return run_command(lambda: arguments.run(arguments), encoding=encoding, resumable=arguments.resumable)
