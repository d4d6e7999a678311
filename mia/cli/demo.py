"""Two ways to try mia: `mia demo`, the whole path on drawn scenes with no download, and `mia app`, a page."""

import argparse
from pathlib import Path
from typing import Any

from mia.cli.options import import_for_training
from mia.errors import InputError, log
from mia.hub import ready_models
from mia.outputs import Output

KEYS = {
    "size": "small",
    "width": 96,
    "refiner_feedforward": 192,
    "batch_size": 16,
    "lr": 8e-3,
    "dropout": 0.1,
    "min_count": 1,
    "concept_folds": 0,
    "validate_every": 2,
}
SCENES_DRAWN = 3
ALIGNED = {"concept_maps": "aligned"}


def add_command(commands: Any) -> None:
    description = "Draw scenes of coloured shapes, and compare no MIA, MIA's two schemes and the adapter on them."
    parser = commands.add_parser("demo", help="see it all work, in a few minutes", description=description)
    parser.add_argument("--out", default="demo", metavar="DIR", help="the folder to make (default: demo)")
    parser.add_argument("--scenes", type=int, default=2000, metavar="N", help="how many to draw (default: 2000)")
    parser.add_argument("--epochs", type=int, default=8, metavar="N", help="of each run (default: 8)")
    parser.add_argument("--force", action="store_true", help="replace files in --out that this command did not write")
    parser.set_defaults(run=run)

    description = "Open a page, on this machine only, to caption a photo, find words in it and ask about it."
    parser = commands.add_parser("app", help="try runs on your photos, in the browser", description=description)
    parser.add_argument("runs", nargs="*", metavar="RUN", help="shown side by side (default: the ready models)")
    parser.add_argument("--port", type=int, metavar="N", help="to listen on (default: the first free one from 7860)")
    parser.add_argument("--device", default="auto", help="such as cpu or cuda:1 (default: the fastest)")
    parser.add_argument("--no-browser", action="store_true", help="only print the page's address")
    parser.set_defaults(run=run_app)


def run(arguments: argparse.Namespace) -> None:
    import_for_training()
    from mia.concepts import PhotoEncoder
    from mia.concepts.locating import stacked
    from mia.data_prep.scenes import prepare_scenes
    from mia.experiments import System, Table
    from mia.experiments.rendering import as_markdown, check_files
    from mia.experiments.report import write_report
    from mia.experiments.runner import Experiment

    systems = [
        System("No MIA", "visual-attention", {"refiner": "none"}),
        System("MIA, concepts guide", "visual-attention", ALIGNED | {"guide": "concepts"}, baseline="No MIA"),
        System("MIA, regions guide", "visual-attention", ALIGNED | {"guide": "visual"}, baseline="No MIA"),
        System("Adapter", "visual-attention", ALIGNED | {"refiner": "adapter"}, baseline="No MIA"),
    ]
    columns, metrics = ("Bleu_4", "ROUGE_L", "CIDEr"), ("bleu", "rouge", "cider")
    table = Table("demo", "Visual Attention on drawn scenes", systems, columns=columns, metrics=metrics)
    out = Path(arguments.out)
    check_files(table.name, out, report=True, force=arguments.force)
    picture = Output(out / "located.png", "demo", force=arguments.force)
    data = prepare_scenes(out, arguments.scenes)
    results = Experiment(table, data.folder, out, overrides=KEYS | {"epochs": arguments.epochs}).run()
    print(as_markdown(results))
    if results.missing:
        raise InputError(f"{out / 'failures'}: says why {results.missing} of the runs failed")
    run_folder, scene = out / "runs" / results.rows[1].runs[0], data.photos[-1].file_name
    log.info("Captions and attention: %s", write_report(out, data))
    encoder, photos = PhotoEncoder.load(run_folder), map(data.open_photo, data.rows("test")[:SCENES_DRAWN])
    with picture.writing() as aside:
        stacked([_located(encoder, photo).picture() for photo in photos]).save(aside, "PNG")
    log.info("Words on their shapes: %s", picture.path)
    log.info("Try: mia caption %s %s --locate", run_folder, out / "scenes/images" / scene)


def _located(encoder: Any, photo: Any) -> Any:
    """A scene with the colours and shapes that are most surely in it."""
    from mia.data_prep.scenes.layout import COLOURS, KINDS

    (scores,) = encoder.concepts([photo], top=100)
    words = [word for word in scores if word in (*KINDS, *COLOURS) and scores[word] > 0.5]
    return encoder.locate([photo], words[:6] or list(scores)[:1])


def run_app(arguments: argparse.Namespace) -> None:
    from mia.app import serve

    serve(arguments.runs or list(ready_models()), arguments.port, arguments.device, browser=not arguments.no_browser)
