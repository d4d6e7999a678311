"""`mia models` and `mia export`."""

import argparse
from pathlib import Path
from typing import Any

from mia.errors import unknown
from mia.files import read_text
from mia.hub import CARD_NAME, ready_models


def add_command(commands: Any) -> None:
    description = "List the ready models, which need no training, or show one's card."
    parser = commands.add_parser("models", help="list the ready models", description=description)
    parser.add_argument("name", nargs="?", metavar="NAME", help="print this one's data, scores and known failures")
    parser.set_defaults(run=show_models)

    description = "Write a run as a folder to share, with a model card, and with no local paths, logs or resume state."
    parser = commands.add_parser("export", help="write a run as a folder to share", description=description)
    parser.add_argument("folder", metavar="RUN", help="a finished run's folder, a ready model or a hub id")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to make")
    parser.add_argument("--offline", action="store_true", help="add the pretrained parts, so that it needs no network")
    parser.add_argument("--half", action="store_true", help="store the trained weights in half precision")
    parser.set_defaults(run=run_export)


def show_models(arguments: argparse.Namespace) -> None:
    models = ready_models()
    if arguments.name is None:
        width = max(map(len, models), default=0)
        for name, folder in models.items():
            summary = " ".join(_card(folder).split("\n\n")[1].split())
            print(f"{name:<{width}}  {_megabytes(folder):4.1f} MB  {summary}")
    elif arguments.name in models:
        print(_card(models[arguments.name]))
    else:
        raise unknown("ready model", arguments.name, models)


def run_export(arguments: argparse.Namespace) -> None:
    from mia.api import export

    out = export(arguments.folder, arguments.out, offline=arguments.offline, half=arguments.half)
    print(f"{out}: {_megabytes(out):,.1f} MB. Read its {CARD_NAME}, and complete it before you share it")


def _card(folder: Path) -> str:
    """The title and all after it. What comes before is for the hub."""
    return "#" + read_text(folder / CARD_NAME).replace("\r\n", "\n").partition("\n#")[2].rstrip()


def _megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
