"""`mia concepts`: the words that a run or a data set finds for photos."""

import argparse
import json
from typing import Any

from mia.cli.caption import named_photos, readable
from mia.errors import InputError


def add_command(commands: Any) -> None:
    description = "List each photo's concepts, best first, with their scores."
    parser = commands.add_parser("concepts", help="list the concepts of photos", description=description)
    add = parser.add_argument
    add("folder", metavar="RUN", help="a run, a ready model, a hub id, a prepared data set or a saved photo encoder")
    add("overrides", nargs="*", metavar="PHOTO_OR_DIR", help="photos, or folders of them")
    add("--top", type=int, default=10, metavar="N", help="how many for each photo, up to 100 (default: 10)")
    add("--device", help="such as cpu or cuda:1 (default: the fastest)")
    add("--skip-broken", action="store_true", help="leave out damaged photos, and list them")
    add("--json", action="store_true", help='print [{"file_name", "concepts": [{"word", "score"}]}]')
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if not arguments.overrides:
        raise InputError("give photos or folders of photos")
    if arguments.top < 1:
        raise InputError(f"--top must be at least 1, not {arguments.top}")
    photos = readable(named_photos(arguments.overrides), arguments.skip_broken)
    from mia.concepts import PhotoEncoder, opened_in_batches
    from mia.metrics.scores import one_line

    encoder = PhotoEncoder.load(arguments.folder, device=arguments.device)
    if encoder.source is None:
        raise InputError(f"{arguments.folder}: this encoder was saved without words, so it has no concepts")
    batches = opened_in_batches([path for path, _, _ in photos], "Finding concepts")
    best = [list(found.items())[: arguments.top] for batch in batches for found in encoder.look(batch)[1]]
    rows = list(zip((name for _, _, name in photos), best, strict=True))
    if arguments.json:
        records = [
            {"file_name": name, "concepts": [{"word": word, "score": score} for word, score in own]}
            for name, own in rows
        ]
        print(json.dumps(records, indent=1))
    else:
        for name, own in rows:
            print(f"{one_line(name)}\t{', '.join(f'{one_line(word)} {score:.2g}' for word, score in own)}")
