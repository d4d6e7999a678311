"""`mia locate` and `mia explain`: where words are in a photo, and where a run looks."""

import argparse
import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mia.cli.jobs import GivenPhoto, Job, Record, given_photos
from mia.cli.options import PartlyFailedError, add_run_options, is_main_process, load_run
from mia.cli.photos import add_encoder_options, load_encoder
from mia.errors import InputError, a_few, log
from mia.outputs import Output

if TYPE_CHECKING:
    from mia.concepts import OpenedPhotos, PhotoEncoder
    from mia.metrics import Scores

_PICTURE_KINDS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
PLACE_COLUMNS = ("word", "score", "x", "y", "x1", "y1", "x2", "y2")


def add_command(commands: Any) -> None:
    description = "Find where words or phrases are in photos, or score that against true boxes."
    parser = commands.add_parser("locate", help="find words in photos", description=description)
    add_encoder_options(parser)
    add = parser.add_argument
    add("--words", nargs="+", metavar="WORD", help="what to look for; put a phrase in quotes")
    add("--boxes", metavar="FILE", help="in place of words: COCO instances, on whose labels to score pointing")
    add_picture(parser)
    add("--json", action="store_true", help='print [{"file_name", "located": [{"word", "score", "point", "box"}]}]')
    parser.set_defaults(run=locate)

    description = "Show where the model looked, how MIA pairs regions and concepts, and which words moved an answer."
    parser = commands.add_parser("explain", help="draw a run's attention on a photo", description=description)
    add_run_options(parser)
    parser.add_argument("photo", metavar="PHOTO", help="one photo")
    parser.add_argument("overrides", nargs="*", metavar="QUESTION", help="for a VQA run")
    parser.add_argument("--out", required=True, metavar="FILE", help="a .png picture or a self-contained .html page")
    parser.add_argument("--weights", metavar="FILE", help="also write the attention weights, as JSON")
    parser.add_argument("--force", action="store_true", help="replace files that this command did not write")
    parser.add_argument("--concepts", type=int, default=8, metavar="N", help="draw the N best concepts (default: 8)")
    parser.set_defaults(run=draw_attention)


def add_picture(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--picture", metavar="FILE", help="also draw the words on the photos, as a .png or a .jpg")


class Places:
    """Finds words in a job's photos, and draws the picture that the arguments may ask for."""

    def __init__(self, arguments: argparse.Namespace, command: str, photos: Sequence[GivenPhoto]) -> None:
        self._drawn: list[Any] = []
        self._out = None
        if picture := arguments.picture:
            from mia.concepts.locating import MOST_PHOTOS_DRAWN, MOST_WORDS_DRAWN

            if Path(picture).suffix.lower() not in _PICTURE_KINDS:
                raise InputError(f"{picture}: --picture names a .png or a .jpg file")
            if len(photos) > MOST_PHOTOS_DRAWN or len(vars(arguments).get("words") or ()) > MOST_WORDS_DRAWN:
                raise InputError(f"a picture holds up to {MOST_PHOTOS_DRAWN} photos and {MOST_WORDS_DRAWN} words")
            if arguments.out or os.environ.get("WORLD_SIZE", "1") != "1":
                raise InputError("--picture is for a few photos in one go; leave out --out, and any launcher")
            inputs = [arguments.folder, *(photo.path for photo in photos)]
            self._out = Output(picture, command, inputs=inputs, force=arguments.force)

    def find(
        self, encoder: "PhotoEncoder", batch: "OpenedPhotos", words: Sequence[Sequence[str]]
    ) -> list[list[Record]]:
        """The places of each photo's own `words`."""
        from mia.concepts.locating import Located

        records, keys = [], ("word", "score", "point", "box")
        for photo, own, mapped in zip(batch.images, words, encoder.mapped(batch, words), strict=True):
            found = Located.of([mapped], own, [photo] if self._out else [])
            columns = (
                part[0].double().round(decimals=4).tolist() for part in (found.scores, found.points, found.boxes)
            )
            records.append([dict(zip(keys, row, strict=True)) for row in zip(own, *columns, strict=True)])
            self._drawn += [found] if self._out else []
        return records

    @contextlib.contextmanager
    def drawing(self) -> Iterator[None]:
        """The picture is drawn when the block ends, also if some photos could not be read."""
        try:
            yield
        except PartlyFailedError:
            self._draw()
            raise
        self._draw()

    def _draw(self) -> None:
        from mia.concepts.locating import stacked

        if self._out:
            with self._out.writing() as aside:
                kind = _PICTURE_KINDS[self._out.path.suffix.lower()]
                stacked([found.picture() for found in self._drawn]).save(aside, kind, quality=90)


def place_as_text(place: dict[str, Any]) -> str:
    from mia.metrics.scores import one_line

    point, box = (" ".join(f"{value:.2f}" for value in place[key]) for key in ("point", "box"))
    return f"{one_line(place['word'])}\t{place['score']:.2f}\tat {point}\tin {box}"


def locate(arguments: argparse.Namespace) -> None:
    if bool(arguments.words) == bool(arguments.boxes):
        raise InputError("after the photos, give --words WORD..., or else --boxes FILE to score pointing")
    if arguments.boxes and arguments.out:
        raise InputError("--boxes prints scores, and makes no records; leave out --out")
    photos = given_photos(arguments.overrides)
    places, job = Places(arguments, "locate", photos), Job(arguments, "locate", photos)
    from mia.concepts.vectors import listed_words
    from mia.metrics.scores import one_line

    truth = _true_boxes(arguments.boxes, photos) if arguments.boxes else {}
    words = arguments.words and listed_words(arguments.words, "--words")
    encoder, weights = load_encoder(arguments)

    def work(batch: "OpenedPhotos", own: list[GivenPhoto]) -> list[list[Record]]:
        found = places.find(encoder, batch, [words] * len(own))
        return [[{"file_name": photo.name, "located": each}] for photo, each in zip(own, found, strict=True)]

    def lines(record: Record) -> str:
        return "\n".join(f"{one_line(record['file_name'])}\t{place_as_text(place)}" for place in record["located"])

    with places.drawing():
        if arguments.words:
            return job.write(work, {"weights": weights, "words": words}, ["file_name", *PLACE_COLUMNS], lines)
        if scores := _pointing(job, places, encoder, truth):
            print(json.dumps(scores.to_json(), indent=1) if arguments.json else scores.report())
        return job.finish()


def _true_boxes(path: str, photos: Sequence[GivenPhoto]) -> dict[GivenPhoto, dict[str, list[Any]]]:
    from mia.data.readers import PhotoIndex, read_boxes

    given = read_boxes(path)
    index = PhotoIndex(given.photos)
    rows = {photo: index.find_file(photo.name) for photo in photos}
    if missing := [photo.name for photo, row in rows.items() if row is None]:
        raise InputError(f"{path}: lacks {len(missing):,} of the {len(photos):,} photos: {a_few(missing)}")
    truth: dict[GivenPhoto, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for photo, row in rows.items():
        for label, box in ((each.label, each.box) for each in given.boxes[row or 0]):
            truth[photo][label].append(box)
    return truth


def _pointing(
    job: Job, places: Places, encoder: "PhotoEncoder", truth: dict[GivenPhoto, dict[str, list[Any]]]
) -> "Scores | None":
    from mia.concepts.maps import EvidenceMapper
    from mia.metrics.pointing import CENTRE, score_pointing

    left_out, unknown = {}, set()
    if isinstance(mapper := encoder.mapper, EvidenceMapper):
        learnt = {photo for photo in truth if mapper.head.learnt.has_file(photo.path)}
        if learnt and len(learnt) == len(truth):
            raise InputError(f"{mapper.head.description} has learnt all of these photos; score it on others")
        left_out = {"learnt photos": len(learnt)} if learnt else {}
        truth = {photo: own for photo, own in truth.items() if photo not in learnt}
        if unknown := {label for own in truth.values() for label in own if not mapper.known_in(label)}:
            log.warning(
                "Labels that it has not learnt get the photo's centre as their point: %s", a_few(sorted(unknown))
            )

    def work(batch: "OpenedPhotos", photos: list[GivenPhoto]) -> list[dict[str, Any]]:
        found = places.find(encoder, batch, [[label for label in truth[one] if label not in unknown] for one in photos])
        return [dict.fromkeys(unknown, CENTRE) | {place["word"]: place["point"] for place in own} for own in found]

    batches = job.results(work, [place for place, photo in enumerate(job.photos) if photo in truth])
    points: dict[Any, Any] = {done.photo.name: done.result for batch in batches for done in batch if not done.fault}
    if not is_main_process():
        return None
    if unread := len(truth) - len(points):
        left_out["unreadable photos"] = unread
    boxes: dict[Any, Any] = {photo.name: own for photo, own in truth.items() if photo.name in points}
    return replace(score_pointing(boxes, points), left_out=left_out)


def draw_attention(arguments: argparse.Namespace) -> None:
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
