"""What commands share: their arguments, and how they are run and end."""

import argparse
import atexit
import gc
import importlib
import io
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from mia.errors import InputError, log
from mia.files import ENCODING_VARIABLE, named_encoding

if TYPE_CHECKING:
    from mia.api import Model

# As in mia.data.records, which would bring NumPy into `mia --help`.
SPLITS = ("train", "val", "test")


class PartlyFailedError(Exception):
    """The command did what it could, and some of its work failed. It exits with 1."""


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


def add_overrides(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument("overrides", nargs="*", metavar="key=value", help=f"keys of the recipe, such as {example}")


def add_encoding(parser: argparse.ArgumentParser) -> None:
    meaning = "of your text files that are not Unicode, such as cp1251 or gbk (default: detected)"
    parser.add_argument("--encoding", metavar="NAME", help=meaning)


@contextmanager
def chosen_encoding(name: str | None) -> Iterator[None]:
    before = os.environ.get(ENCODING_VARIABLE, "")
    os.environ[ENCODING_VARIABLE] = name or before
    try:
        named_encoding()  # refuses an unknown name before any work
        yield
    finally:
        os.environ[ENCODING_VARIABLE] = before


def add_run_options(parser: argparse.ArgumentParser, *, ensemble: bool = False) -> None:
    parser.add_argument("folder", metavar="RUN", help="a run's folder, a ready model (see `mia models`) or a hub id")
    if ensemble:
        parser.add_argument("--with", dest="others", action="append", metavar="RUN", help="average with this run too")
    parser.add_argument("--device", default="auto", help="such as cpu or cuda:1 (default: the fastest)")
    precisions = ("auto", "fp32", "bf16", "fp16")
    parser.add_argument("--precision", default="auto", choices=precisions, help="of the arithmetic (default: auto)")


def import_heavily(*modules: str) -> None:
    """The collector would spend a fifth of a cold start on torch's objects, as they are made and ever after."""
    if "torch" not in sys.modules:
        gc.disable()
        try:
            for module in modules:
                importlib.import_module(module)
            gc.freeze()
            atexit.register(gc.freeze)
        finally:
            gc.enable()


def import_for_training() -> None:
    import_heavily("mia.api", "torch._dynamo")  # which any optimiser imports


def load_run(arguments: argparse.Namespace) -> "Model":
    import_heavily("mia.api")
    from mia.api import load

    others = getattr(arguments, "others", None) or ()
    return load(arguments.folder, *others, device=arguments.device, precision=arguments.precision)


def is_main_process() -> bool:
    """Under torchrun or accelerate, only one process prints results."""
    return os.environ.get("RANK", "0") == "0"
