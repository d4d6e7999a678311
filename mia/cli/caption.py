"""`mia caption`: captions for photos, from a run's folder alone."""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mia.cli.options import SPLITS, add_run_options, load_run
from mia.config import parse_overrides
from mia.errors import InputError, log

if TYPE_CHECKING:
    from mia.api.captioning import ScoredCaption
    from mia.data.records import Id


def add_command(commands: Any) -> None:
    description = "Caption photos, folders of photos, or a split of a prepared data set."
    parser = commands.add_parser("caption", help="caption photos", description=description)
    add_run_options(parser, ensemble=True)
    parser.add_argument(
        "overrides", nargs="*", metavar="PHOTO_OR_DIR", help="and decoding keys, such as beam=5 or prompt=TEXT"
    )
    parser.add_argument("--data", metavar="DATA", help="in place of photos: a prepared data set's stored features")
    parser.add_argument("--split", default="test", choices=SPLITS, help="of that data set (default: test)")
    parser.add_argument("--top", type=int, metavar="N", help="show each photo's N best captions, with their scores")
    parser.add_argument("--skip-broken", action="store_true", help="leave out damaged photos, and list them")
    parser.add_argument("--json", action="store_true", help='print [{"image_id", "file_name", "caption"}]')
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    keys = [word for word in arguments.overrides if re.match(r"[\w-]+=", word) and not Path(word).exists()]
    places, decoding = [word for word in arguments.overrides if word not in keys], parse_overrides(keys)
    if bool(places) == bool(arguments.data):
        raise InputError("give photos or folders of photos, or else --data DATA")
    photos = readable(named_photos(places), arguments.skip_broken)
    model: Any = load_run(arguments)
    if model.run.task != "captioning":
        model.caption([])
    top = arguments.top
    if arguments.data:
        data = model.open_data(arguments.data)
        if top is None:
            by_id = model.predict_all(data, arguments.split, **decoding)
        else:
            by_id = model.best_captions_of_split(data, arguments.split, top, **decoding)
        rows = [(photo.id, photo.file_name, by_id[photo.id]) for photo in data.photos if photo.id in by_id]
    else:
        paths = [path for path, _, _ in photos]
        found = model.caption(paths, **decoding) if top is None else model.best_captions(paths, top, **decoding)
        rows = [(id_, name, own) for (_, id_, name), own in zip(photos, found, strict=True)]
    records = [_record(*row) for row in rows]
    print(json.dumps(records, indent=1) if arguments.json else "\n".join(map(_lines, records)))


def _record(id_: "Id", name: str, found: "str | list[ScoredCaption]") -> dict[str, Any]:
    photo = {"image_id": id_, "file_name": name}
    if isinstance(found, str):
        return photo | {"caption": found}
    return photo | {"caption": found[0].caption if found else "", "top": [each._asdict() for each in found]}


def _lines(record: dict[str, Any]) -> str:
    from mia.metrics.scores import one_line

    name = one_line(record["file_name"])
    if "top" not in record:
        return f"{name}\t{one_line(record['caption'])}"
    return "\n".join(f"{name}\t{one_line(each['caption'])}\t{each['score']:.3f}" for each in record["top"])


def named_photos(places: Sequence[str]) -> list[tuple[Path, "Id", str]]:
    """Each photo's path, id and name. A name is relative to its folder, unless two photos would then share an id."""
    from mia.data.photos import find_photos, photo_id

    names: dict[Path, str] = {}
    for place in map(Path, places):
        if not place.exists():
            raise InputError(f"{place}: no such photo or folder")
        found = find_photos(place) if place.is_dir() else [place]
        if not found:
            raise InputError(f"{place}: there are no photos in this folder")
        names |= {path: path.relative_to(place if place.is_dir() else place.parent).as_posix() for path in found}
    if len({*map(photo_id, names.values())}) < len(names):
        return [(path, path.as_posix(), path.as_posix()) for path in names]
    return [(path, photo_id(name), name) for path, name in names.items()]


def readable(photos: list[tuple[Path, "Id", str]], skip_broken: bool) -> list[tuple[Path, "Id", str]]:
    """Find a damaged photo before any work that it would waste."""
    from mia.data.photos import open_photo

    sound = []
    for photo in photos:
        try:
            open_photo(photo[0])
        except InputError as error:
            if not skip_broken:
                raise InputError(f"{error}; --skip-broken leaves such photos out") from error
            log.warning("Left out %s", error)
        else:
            sound.append(photo)
    if photos and not sound:
        raise InputError(f"every photo is broken, starting with {photos[0][0]}")
    return sound
