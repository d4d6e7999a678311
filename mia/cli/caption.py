"""`mia caption`: captions for photos, from a run's folder alone."""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mia.cli.looking import Places, add_picture, place_as_text
from mia.cli.options import SPLITS, add_run_options, load_run
from mia.cli.photos import add_photos, given_photos
from mia.config import parse_overrides
from mia.errors import InputError

if TYPE_CHECKING:
    from mia.api.captioning import CaptioningModel, ScoredCaption
    from mia.data.records import Id


def add_command(commands: Any) -> None:
    description = "Caption photos, folders of photos, or a split of a prepared data set."
    parser = commands.add_parser("caption", help="caption photos", description=description)
    add_run_options(parser, ensemble=True)
    add_photos(parser, "and decoding keys, such as beam=5 or prompt=TEXT")
    parser.add_argument("--data", metavar="DATA", help="in place of photos: a prepared data set's stored features")
    parser.add_argument("--split", default="test", choices=SPLITS, help="of that data set (default: test)")
    parser.add_argument("--top", type=int, metavar="N", help="show each photo's N best captions, with their scores")
    parser.add_argument("--locate", action="store_true", help="add where each thing that the caption names is")
    add_picture(parser)
    parser.add_argument("--json", action="store_true", help='print [{"image_id", "file_name", "caption"}]')
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    keys = [word for word in arguments.overrides if re.match(r"[\w-]+=", word) and not Path(word).exists()]
    named, decoding = [word for word in arguments.overrides if word not in keys], parse_overrides(keys)
    if bool(named) == bool(arguments.data):
        raise InputError("give photos or folders of photos, or else --data DATA")
    locates, top = arguments.locate or arguments.picture, arguments.top
    if locates and arguments.data:
        raise InputError("--locate and --picture need the photos themselves; name their folder in place of --data")
    photos = given_photos(named, arguments.skip_broken) if named else []
    places = Places(arguments, "caption", photos)
    model: Any = load_run(arguments)
    if model.run.task != "captioning":
        model.caption([])
    if arguments.data:
        data = model.open_data(arguments.data)
        if top is None:
            by_id = model.predict_all(data, arguments.split, **decoding)
        else:
            by_id = model.best_captions_of_split(data, arguments.split, top, **decoding)
        records = [_record(photo.id, photo.file_name, by_id[photo.id]) for photo in data.photos if photo.id in by_id]
    else:
        paths, count = [photo.path for photo in photos], 1 if top is None else top
        found = (
            _located(model, paths, count, decoding, places)
            if locates
            else model.best_captions(paths, count, **decoding)
        )
        records = [
            _record(photo.id, photo.name, _best(own) if top is None else own)
            for photo, own in zip(photos, found, strict=True)
        ]
        for record, own in zip(records, places.records, strict=False):
            record["located"] = own
    places.draw()
    print(json.dumps(records, indent=1) if arguments.json else "\n".join(map(_lines, records)))


def _located(
    model: "CaptioningModel", paths: Sequence[Path], top: int, decoding: dict[str, Any], places: Places
) -> "list[list[ScoredCaption]]":
    """The captions. Each photo is read once, for its caption and for the `places` of what that names."""
    from mia.concepts import opened_in_batches
    from mia.concepts.locating import things_named

    mapper, found = model.encoder.required_mapper(), []
    for batch in opened_in_batches(paths, "Captioning"):
        found += (own := model.best_captions(batch, top, **decoding))
        places.add(model.encoder, batch, [list(filter(mapper.known_in, things_named(_best(each)))) for each in own])
    return found


def _best(found: "list[ScoredCaption]") -> str:
    return found[0].caption if found else ""


def _record(id_: "Id", name: str, found: "str | list[ScoredCaption]") -> dict[str, Any]:
    photo = {"image_id": id_, "file_name": name}
    if isinstance(found, str):
        return photo | {"caption": found}
    return photo | {"caption": _best(found), "top": [each._asdict() for each in found]}


def _lines(record: dict[str, Any]) -> str:
    from mia.metrics.scores import one_line

    name = one_line(record["file_name"])
    scored = [f"{name}\t{one_line(each['caption'])}\t{each['score']:.3f}" for each in record.get("top", ())]
    captions = scored if "top" in record else [f"{name}\t{one_line(record['caption'])}"]
    return "\n".join([*captions, *(f"\t{place_as_text(place)}" for place in record.get("located", ()))])
