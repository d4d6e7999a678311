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
    from mia.data.records import Id


def add_command(commands: Any) -> None:
    description = "Caption photos, folders of photos, or a split of a prepared data set."
    parser = commands.add_parser("caption", help="caption photos", description=description)
    add_run_options(parser, ensemble=True)
    parser.add_argument("overrides", nargs="*", metavar="PHOTO_OR_DIR", help="and decoding keys, such as beam=5")
    parser.add_argument("--data", metavar="DATA", help="in place of photos: a prepared data set's stored features")
    parser.add_argument("--split", default="test", choices=SPLITS, help="of that data set (default: test)")
    parser.add_argument("--skip-broken", action="store_true", help="leave out damaged photos, and list them")
    parser.add_argument("--json", action="store_true", help='print [{"image_id", "file_name", "caption"}]')
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from mia.metrics.scores import one_line

    keys = [word for word in arguments.overrides if re.match(r"[\w-]+=", word) and not Path(word).exists()]
    places, decoding = [word for word in arguments.overrides if word not in keys], parse_overrides(keys)
    if bool(places) == bool(arguments.data):
        raise InputError("give photos or folders of photos, or else --data DATA")
    photos = readable(named_photos(places), arguments.skip_broken)
    model = load_run(arguments)
    if model.run.task != "captioning":
        model.caption([])
    if arguments.data:
        data = model.open_data(arguments.data)
        captions = model.predict_all(data, arguments.split, **decoding)
        rows = [(photo.id, photo.file_name, captions[photo.id]) for photo in data.photos if photo.id in captions]
    else:
        texts = model.caption([path for path, _, _ in photos], **decoding)
        rows = [(id_, name, text) for (_, id_, name), text in zip(photos, texts, strict=True)]
    if arguments.json:
        print(json.dumps([dict(zip(("image_id", "file_name", "caption"), row, strict=True)) for row in rows], indent=1))
    else:
        print("\n".join(f"{one_line(name)}\t{one_line(text)}" for _, name, text in rows))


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
