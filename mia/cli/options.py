"""Arguments that several commands share."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from mia.files import ENCODING_VARIABLE, named_encoding

if TYPE_CHECKING:
    from mia.api import Model

# As in mia.data.records, which would bring NumPy into `mia --help`.
SPLITS = ("train", "val", "test")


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


def load_run(arguments: argparse.Namespace) -> "Model":
    from mia.api import load

    others = getattr(arguments, "others", None) or ()
    return load(arguments.folder, *others, device=arguments.device, precision=arguments.precision)


def is_main_process() -> bool:
    """Under torchrun or accelerate, only one process prints results."""
    return os.environ.get("RANK", "0") == "0"
