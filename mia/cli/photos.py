"""`mia concepts` and `mia encode`: what a run makes of photos. Also the photos that any command is given."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mia.cli.options import add_run_options, load_run
from mia.errors import InputError, log
from mia.outputs import Output

if TYPE_CHECKING:
    from mia.data.records import Id

ENCODERS = "a run, a ready model, a hub id, a prepared data set or a saved photo encoder"
FORMAT = 1


class GivenPhoto(NamedTuple):
    path: Path
    id: "Id"
    name: str


def add_command(commands: Any) -> None:
    description = "List each photo's concepts, best first, with their scores."
    parser = commands.add_parser("concepts", help="list the concepts of photos", description=description)
    add = parser.add_argument
    add("folder", metavar="RUN", help=ENCODERS)
    add_photos(parser)
    add("--top", type=int, default=10, metavar="N", help="how many for each photo, up to 100 (default: 10)")
    add("--device", help="such as cpu or cuda:1 (default: the fastest)")
    add("--json", action="store_true", help='print [{"file_name", "concepts": [{"word", "score"}]}]')
    parser.set_defaults(run=list_concepts)

    description = "Write each photo's refined regions and concepts, and one pooled vector, to a file of tensors."
    parser = commands.add_parser("encode", help="write photos' refined features", description=description)
    add_run_options(parser)
    add_photos(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="the .safetensors file to write")
    parser.add_argument("--force", action="store_true", help="replace that file even if this command did not write it")
    parser.set_defaults(run=encode)


def add_photos(parser: argparse.ArgumentParser, meaning: str = "photos, or folders of them") -> None:
    parser.add_argument("overrides", nargs="*", metavar="PHOTO_OR_DIR", help=meaning)
    parser.add_argument("--skip-broken", action="store_true", help="leave out damaged photos, and list them")


def list_concepts(arguments: argparse.Namespace) -> None:
    if arguments.top < 1:
        raise InputError(f"--top must be at least 1, not {arguments.top}")
    photos = given_photos(arguments.overrides, arguments.skip_broken)
    from mia.concepts import PhotoEncoder, opened_in_batches
    from mia.metrics.scores import one_line

    encoder = PhotoEncoder.load(arguments.folder, device=arguments.device)
    if encoder.source is None:
        raise InputError(f"{arguments.folder}: this encoder was saved without words, so it has no concepts")
    batches = opened_in_batches([photo.path for photo in photos], "Finding concepts")
    best = [list(found.items())[: arguments.top] for batch in batches for found in encoder.look(batch)[1]]
    rows = list(zip((photo.name for photo in photos), best, strict=True))
    if arguments.json:
        records = [
            {"file_name": name, "concepts": [{"word": word, "score": score} for word, score in own]}
            for name, own in rows
        ]
        print(json.dumps(records, indent=1))
    else:
        for name, own in rows:
            print(f"{one_line(name)}\t{', '.join(f'{one_line(word)} {score:.2g}' for word, score in own)}")


def encode(arguments: argparse.Namespace) -> None:
    if not arguments.out.lower().endswith(".safetensors"):
        raise InputError(f"{arguments.out}: --out names a .safetensors file")
    out = Output(arguments.out, "encode", inputs=[arguments.folder, *arguments.overrides], force=arguments.force)
    photos = given_photos(arguments.overrides, arguments.skip_broken)
    from safetensors.torch import save_file

    tensors = dict(vars(load_run(arguments).represent([photo.path for photo in photos])))
    lists = {"format": FORMAT, "file_names": [photo.name for photo in photos], "words": tensors.pop("words")}
    with out.writing() as aside:
        save_file(tensors, aside, {key: json.dumps(value) for key, value in lists.items()})
    print(f"{arguments.out}: {', '.join(f'{name} {list(tensor.shape)}' for name, tensor in tensors.items())}")


def given_photos(places: Sequence[str], skip_broken: bool) -> list[GivenPhoto]:
    """A damaged one is found before any work that it would waste."""
    from mia.data.photos import open_photo

    if not (photos := _named(places)):
        raise InputError("give photos or folders of photos")
    sound = []
    for photo in photos:
        try:
            open_photo(photo.path)
        except InputError as error:
            if not skip_broken:
                raise InputError(f"{error}; --skip-broken leaves such photos out") from error
            log.warning("Left out %s", error)
        else:
            sound.append(photo)
    if not sound:
        raise InputError(f"every photo is broken, starting with {photos[0].path}")
    return sound


def _named(places: Sequence[str]) -> list[GivenPhoto]:
    """A name is relative to its folder, unless two photos would then share an id."""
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
        return [GivenPhoto(path, path.as_posix(), path.as_posix()) for path in names]
    return [GivenPhoto(path, photo_id(name), name) for path, name in names.items()]
