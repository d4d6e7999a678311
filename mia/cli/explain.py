"""`mia explain`: a run's attention on one photo, as a picture or a page."""

import argparse
from pathlib import Path
from typing import Any

from mia.cli.options import add_run_options, load_run
from mia.errors import InputError
from mia.outputs import Output


def add_command(commands: Any) -> None:
    description = "Show where the model looked, how MIA pairs regions and concepts, and which words moved an answer."
    parser = commands.add_parser("explain", help="draw a run's attention on a photo", description=description)
    add_run_options(parser)
    parser.add_argument("photo", metavar="PHOTO", help="one photo")
    parser.add_argument("overrides", nargs="*", metavar="QUESTION", help="for a VQA run")
    parser.add_argument("--out", required=True, metavar="FILE", help="a .png picture or a self-contained .html page")
    parser.add_argument("--weights", metavar="FILE", help="also write the attention weights, as JSON")
    parser.add_argument("--force", action="store_true", help="replace files that this command did not write")
    parser.add_argument("--concepts", type=int, default=8, metavar="N", help="draw the N best concepts (default: 8)")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    suffix, inputs, force = Path(arguments.out).suffix.lower(), [arguments.folder, arguments.photo], arguments.force
    if suffix not in (".png", ".html", ".htm"):
        raise InputError(f"{arguments.out}: --out names a .png or a .html file")
    out = Output(arguments.out, "explain", inputs=[*inputs, arguments.weights], force=force)
    weights = arguments.weights and Output(arguments.weights, "explain", inputs=inputs, force=force)
    if arguments.concepts < 1:
        raise InputError(f"--concepts must be at least 1, not {arguments.concepts}")
    from mia.explain import explain, pictures
    from mia.metrics.scores import one_line

    explanation = explain(load_run(arguments), arguments.photo, " ".join(arguments.overrides) or None)
    if suffix == ".png":
        with out.writing() as aside:
            pictures.save_png(explanation, aside, arguments.concepts)
    else:
        out.write_text(pictures.render("explanation.html", explanation=explanation, concepts=arguments.concepts))
    if weights:
        weights.write_json(explanation.to_json())
    print(one_line(explanation.text))
