"""`mia locate` and `mia explain`: where words are in a photo, and where a run looks."""

import argparse
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mia.cli.options import add_run_options, load_run
from mia.cli.photos import ENCODERS, GivenPhoto, add_photos, given_photos
from mia.errors import InputError, a_few, log
from mia.outputs import Output

if TYPE_CHECKING:
    from mia.concepts import OpenedPhotos, PhotoEncoder
    from mia.metrics import Scores

_PICTURE_KINDS = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg"}
MOST_PHOTOS_DRAWN, MOST_WORDS_DRAWN = 12, 16


def add_command(commands: Any) -> None:
    description = "Find where words or phrases are in photos, or score that against true boxes."
    parser = commands.add_parser("locate", help="find words in photos", description=description)
    add = parser.add_argument
    add("folder", metavar="RUN", help=ENCODERS)
    add_photos(parser)
    add("--words", nargs="+", metavar="WORD", help="what to look for; put a phrase in quotes")
    add("--boxes", metavar="FILE", help="in place of words: COCO instances, on whose labels to score pointing")
    add_picture(parser)
    add("--device", help="such as cpu or cuda:1 (default: the fastest)")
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
    parser.add_argument("--force", action="store_true", help="replace that file even if this command did not write it")


class Places:
    """Each photo's words with their places, as `records`, and the picture of them that the arguments may ask for."""

    def __init__(self, arguments: argparse.Namespace, command: str, photos: Sequence[GivenPhoto]) -> None:
        self.records: list[list[dict[str, Any]]] = []
        self._drawn: list[Any] = []
        self._out = None
        if picture := arguments.picture:
            if Path(picture).suffix.lower() not in _PICTURE_KINDS:
                raise InputError(f"{picture}: --picture names a .png or a .jpg file")
            if len(photos) > MOST_PHOTOS_DRAWN:
                raise InputError(f"a picture holds up to {MOST_PHOTOS_DRAWN} photos, not {len(photos):,}; name fewer")
            inputs = [arguments.folder, *(photo.path for photo in photos)]
            self._out = Output(picture, command, inputs=inputs, force=arguments.force)

    def add(self, encoder: "PhotoEncoder", batch: "OpenedPhotos", words: Sequence[Sequence[str]]) -> None:
        from mia.concepts.locating import Located

        for photo, own, mapped in zip(batch.images, words, encoder.mapped(batch, words), strict=True):
            found = Located.of([mapped])
            columns = (
                part[0].double().round(decimals=4).tolist() for part in (found.scores, found.points, found.boxes)
            )
            keys = "word", "score", "point", "box"
            self.records.append([dict(zip(keys, row, strict=True)) for row in zip(own, *columns, strict=True)])
            if self._out:
                self._drawn.append((photo, own[:MOST_WORDS_DRAWN], found))

    def draw(self) -> None:
        if self._out:
            from mia.explain.pictures import save_places

            with self._out.writing() as aside:
                save_places(self._drawn, aside, _PICTURE_KINDS[self._out.path.suffix.lower()])


def place_as_text(place: dict[str, Any]) -> str:
    from mia.metrics.scores import one_line

    point, box = (" ".join(f"{value:.2f}" for value in place[key]) for key in ("point", "box"))
    return f"{one_line(place['word'])}\t{place['score']:.2f}\tat {point}\tin {box}"


def locate(arguments: argparse.Namespace) -> None:
    if bool(arguments.words) == bool(arguments.boxes):
        raise InputError("after the photos, give --words WORD..., or else --boxes FILE to score pointing")
    if arguments.picture and len(arguments.words or ()) > MOST_WORDS_DRAWN:
        raise InputError(f"a picture holds up to {MOST_WORDS_DRAWN} words, not {len(arguments.words)}; name fewer")
    photos = given_photos(arguments.overrides, arguments.skip_broken)
    places, truth = Places(arguments, "locate", photos), _true_boxes(arguments.boxes, photos) if arguments.boxes else {}
    from mia.concepts import PhotoEncoder
    from mia.concepts.vectors import listed_words
    from mia.metrics.scores import one_line

    words = arguments.words and listed_words(arguments.words, "--words")
    encoder = PhotoEncoder.load(arguments.folder, device=arguments.device)
    if arguments.boxes:
        scores = _pointing(places, encoder, truth)
        text = json.dumps(scores.to_json(), indent=1) if arguments.json else scores.report()
    else:
        _find(places, encoder, dict.fromkeys(photos, words))
        rows = list(zip((photo.name for photo in photos), places.records, strict=True))
        if arguments.json:
            text = json.dumps([{"file_name": name, "located": own} for name, own in rows], indent=1)
        else:
            text = "\n".join(f"{one_line(name)}\t{place_as_text(place)}" for name, own in rows for place in own)
    places.draw()
    print(text)


def _find(places: Places, encoder: "PhotoEncoder", words: dict[GivenPhoto, list[str]]) -> None:
    from mia.concepts import opened_in_batches

    waiting = iter(words.values())
    for batch in opened_in_batches([photo.path for photo in words], "Locating"):
        places.add(encoder, batch, [next(waiting) for _ in batch.images])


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


def _pointing(places: Places, encoder: "PhotoEncoder", truth: dict[GivenPhoto, dict[str, list[Any]]]) -> "Scores":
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
    _find(places, encoder, {photo: [label for label in own if label not in unknown] for photo, own in truth.items()})
    points: dict[Any, Any] = {
        photo.name: dict.fromkeys(unknown, CENTRE) | {place["word"]: place["point"] for place in own}
        for photo, own in zip(truth, places.records, strict=True)
    }
    return replace(score_pointing({photo.name: own for photo, own in truth.items()}, points), left_out=left_out)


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
