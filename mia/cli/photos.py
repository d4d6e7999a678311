"""`mia concepts` and `mia encode`: what a run makes of photos."""

import argparse
import contextlib
import json
import math
import struct
import sys
import tempfile
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from mia.cli.jobs import Done, Job, add_photos, given_photos
from mia.cli.options import add_run_options, import_heavily, load_run
from mia.errors import InputError
from mia.outputs import Output

if TYPE_CHECKING:
    from mia.concepts import PhotoEncoder

FORMAT = 1
_LONGEST_HEADER = 100_000_000  # that safetensors reads
_TYPES = {"float32": "F32", "bool": "BOOL"}


def add_command(commands: Any) -> None:
    description = "List each photo's concepts, best first, with their scores."
    parser = commands.add_parser("concepts", help="list the concepts of photos", description=description)
    add_encoder_options(parser)
    add = parser.add_argument
    add("--top", type=int, default=10, metavar="N", help="how many for each photo, up to 100 (default: 10)")
    add("--json", action="store_true", help='print [{"file_name", "concepts": [{"word", "score"}]}]')
    parser.set_defaults(run=list_concepts)

    description = "Write each photo's refined regions and concepts, and one pooled vector, to a file of tensors."
    parser = commands.add_parser("encode", help="write photos' refined features", description=description)
    add_run_options(parser)
    add_photos(parser, out="the .safetensors file to write")
    parser.set_defaults(run=encode)


def add_encoder_options(parser: argparse.ArgumentParser) -> None:
    meaning = "a run, a ready model, a hub id, a prepared data set or a saved photo encoder"
    parser.add_argument("folder", metavar="RUN", help=meaning)
    add_photos(parser)
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: the fastest)")


def load_encoder(arguments: argparse.Namespace) -> tuple["PhotoEncoder", list[str | None]]:
    """The encoder, and what tells it from any other."""
    import_heavily("mia.concepts")
    from mia.concepts import PhotoEncoder
    from mia.extractors.specs import spec_digest

    encoder = PhotoEncoder.load(arguments.folder, device=arguments.device)
    return encoder, [spec_digest(encoder.spec), encoder.source.digest if encoder.source else None]


def list_concepts(arguments: argparse.Namespace) -> None:
    from mia.metrics.scores import one_line

    if arguments.top < 1:
        raise InputError(f"--top must be at least 1, not {arguments.top}")
    job = Job(arguments, "concepts", given_photos(arguments.overrides))
    encoder, weights = load_encoder(arguments)
    if encoder.source is None:
        raise InputError(f"{arguments.folder}: this encoder was saved without words, so it has no concepts")

    def work(batch: Any, photos: list[Any]) -> list[Any]:
        found = ([{"word": word, "score": own[word]} for word in own] for own in encoder.concepts(batch, arguments.top))
        return [[{"file_name": photo.name, "concepts": own}] for photo, own in zip(photos, found, strict=True)]

    def line(record: dict[str, Any]) -> str:
        words = (f"{one_line(each['word'])} {each['score']:.2g}" for each in record["concepts"])
        return f"{one_line(record['file_name'])}\t{', '.join(words)}"

    job.write(work, {"weights": weights, "options": arguments.top}, ["file_name", "word", "score"], line)


def encode(arguments: argparse.Namespace) -> None:
    if not arguments.out.lower().endswith(".safetensors"):
        raise InputError(f"{arguments.out}: --out names a .safetensors file")
    out = Output(arguments.out, "encode", inputs=[arguments.folder, *arguments.overrides], force=arguments.force)
    job, model = Job(arguments, "encode", given_photos(arguments.overrides), keeps_records=False), load_run(arguments)

    def work(batch: Any, photos: list[Any]) -> list[Any]:
        refined = vars(model.represent(batch))
        return [{name: part[row] for name, part in refined.items()} for row in range(len(photos))]

    read = (done for batch in job.results(work) for done in batch if not done.fault)
    if shapes := _write_tensors(read, out):
        print(f"{arguments.out}: {', '.join(f'{name} {shape}' for name, shape in shapes.items())}")
    job.finish()


def _write_tensors(photos: Iterable[Done], out: Output) -> dict[str, list[int]]:
    """As safetensors, padded with zeros. Its own writer wants all in memory, and a million photos would not fit."""
    import numpy as np

    lists: dict[str, Any] = {"format": FORMAT, "file_names": [], "words": []}
    shapes: dict[str, list[int]] = {}
    types: dict[str, Any] = {}
    with contextlib.ExitStack() as stack:
        spools: dict[str, Any] = {}
        for done in photos:
            lists["file_names"].append(done.photo.name)
            lists["words"].append(list(map(sys.intern, done.result.pop("words"))))
            for name, tensor in done.result.items():
                if name not in spools:
                    out.path.parent.mkdir(parents=True, exist_ok=True)
                    spools[name] = stack.enter_context(tempfile.TemporaryFile(dir=out.path.parent))
                np.save(spools[name], array := tensor.numpy())
                shapes[name], types[name] = list(map(max, array.shape, shapes.get(name, array.shape))), array.dtype
        if not (count := len(lists["file_names"])):
            return {}
        header: dict[str, Any] = {"__metadata__": {key: json.dumps(value) for key, value in lists.items()}}
        names, end = sorted(shapes, key=lambda name: -types[name].itemsize), 0  # so that each is aligned
        for name in names:
            offsets = [end, end := end + count * math.prod(shapes[name]) * types[name].itemsize]
            header[name] = {"dtype": _TYPES[types[name].name], "shape": [count, *shapes[name]], "data_offsets": offsets}
        text = json.dumps(header).encode()
        if len(text := text + b" " * (-len(text) % 8)) > _LONGEST_HEADER:
            raise InputError(
                f"{out.path}: one file cannot list {count:,} photos with their words; encode them in parts"
            )
        with out.writing() as aside, aside.open("wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            for name in names:
                spools[name].seek(0)
                for own in (np.load(spools[name]) for _ in range(count)):
                    file.write(
                        np.pad(own, [(0, n - had) for n, had in zip(shapes[name], own.shape, strict=True)]).tobytes()
                    )
    return {name: header[name]["shape"] for name in shapes}
