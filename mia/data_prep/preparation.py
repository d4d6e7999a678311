"""`prepare`: read and check all the input, extract the features, then write the tables and the manifest."""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from mia.data.dataset import MANIFEST, PreparedData, encode_tables, write_data
from mia.data.journal import IMPORTED, JOURNAL, Journal, pictures_of
from mia.data.readers import FeatureSource, Sources, id_key
from mia.data.records import Photo
from mia.data_prep.extraction import Extraction, Processes, launched_processes
from mia.data_prep.origins import Copied, Extracted, Imported, Origin
from mia.data_prep.samples import Gathered, Inputs, Sample, find_at_whole_paths, gather, join
from mia.data_prep.splitting import Draw, note_overlaps, plan_draw, rows_of, take_given_splits
from mia.data_prep.summary import LEFT_OUT, Summary
from mia.errors import InputError, a_few, log
from mia.extractors import Extractor, load_extractor, open_extractor
from mia.extractors.specs import check_same_precision, essentials
from mia.files import PARTIAL_SUFFIX, StrPath, check_destination, locked, write_json

UNPACKED = "unpacked-photos"
# Before there is a journal, only this tells our folder of photos from a user's of the same name.
_UNPACKING = ".unpacking"


def prepare(
    *,
    out: StrPath,
    images: Sources = None,
    captions: Sources = None,
    questions: Sources = None,
    answers: Sources = None,
    boxes: Sources = None,
    columns: Mapping[str, str] | None = None,
    splits: Sources = None,
    hold_out: int | None = None,
    seed: int = 0,
    backbone: StrPath | None = None,
    detector: StrPath | None = None,
    extractor_options: Mapping[str, Any] | None = None,
    features: StrPath | Sequence[StrPath] | None = None,
    features_name: str | None = None,
    features_by: str | None = None,
    concepts: StrPath | None = None,
    concept_words: StrPath | None = None,
    skip_broken: bool = False,
    batch_size: int = 8,
    device: str | None = None,
    distributed: bool = False,
) -> PreparedData:
    """Make a data set in the folder `out`, or finish or confirm the one that the same call began.

    The arguments are the options of `mia prepare`; see docs/data.md. Photos and annotations may also be records in
    memory. With `distributed`, the processes that torchrun started share the extraction, and each must make this call.
    """
    out = Path(out)
    # A data frame has no truth value, so from here on only None means that nothing was given.
    images, captions, questions, answers, boxes, splits = (
        None if isinstance(given, list | tuple | dict) and not given else given
        for given in (images, captions, questions, answers, boxes, splits)
    )
    features = [features] if isinstance(features, str | os.PathLike) else list(features or ())
    inputs = Inputs(images, captions, questions, answers, boxes, splits, columns or {}, hold_out, seed, skip_broken)
    is_data = any(Path(path, JOURNAL).is_file() for path in features)
    if is_data and features[1:]:
        raise InputError("--features takes one prepared data set, or else any number of files of your own")
    if features and (backbone or detector or extractor_options):
        raise InputError("--features takes the place of an extractor, so give no backbone, detector or their options")
    if (features_name or features_by) and (not features or is_data):
        raise InputError("--features-name and --features-by need --features with files of your own")
    if answers is not None and questions is None:
        raise InputError("--answers needs --questions")
    for option, value, least in ("--batch-size", batch_size, 1), ("--hold-out", hold_out or 0, 0):
        if value < least:
            raise InputError(f"{option} must be at least {least}, not {value}")
    _check_destination(out, [captions, questions, answers, boxes, splits, features, concepts, concept_words])
    concepts = "siglip" if concepts is None and concept_words is not None else concepts
    check_concepts = None
    if concepts is not None:
        from mia.concepts import choose_concepts

        check_concepts = choose_concepts(str(concepts), words=concept_words, device=device).check

    summary = Summary()
    with ExitStack() as stack:
        processes = stack.enter_context(launched_processes()) if distributed else Processes()
        stack.enter_context(_explaining_a_full_disk(out))
        claim = cache(lambda: processes.rank or stack.enter_context(_claimed(out)))
        gathered = gather(inputs, out / UNPACKED, partial(_unpack_photo, out, claim), summary)

        origin: Origin
        own_device = processes.device(device)
        if not features:
            photos = gathered.folder or find_at_whole_paths(inputs, gathered)
            extractor = open_extractor(backbone, detector, device=own_device, **(extractor_options or {}))
            origin = Extracted(photos, _as_begun(extractor, Journal(out), own_device))
        elif is_data:
            origin = Copied(PreparedData(features[0]), gathered.folder, own_device)
        else:
            source = stack.enter_context(FeatureSource(*features))
            summary.leave_out("damaged features", source.skipped)
            origin = Imported(source, gathered.folder, features_name, features_by)
        if features:
            summary.read(features, photos=len(origin.photos))

        samples = _select(inputs, gathered, origin, summary)
        rows = rows_of(samples)
        if check_concepts and not skip_broken:  # a photo that will be left out needs none
            check_concepts(samples)
        draw = plan_draw(rows, inputs, gathered, summary)
        summary.leave_out("features of photos that are not in the data set", origin.settle(samples))

        extraction = Extraction(samples, origin, batch_size, skip_broken, processes)
        if processes.rank:
            extraction.help_first_process()
            return PreparedData(out)
        claim()
        journal = _extract(out, extraction)
        tables = _tables(rows, draw, journal, summary, with_boxes=boxes is not None)
        data = _finish(out, tables, journal, origin, gathered.folder, summary)
        if concepts is not None:
            from mia.concepts import attach_concepts

            attach_concepts(data, str(concepts), words=concept_words, device=device)
        processes.broadcast()
    return data


def _check_destination(out: Path, inputs: Sequence[object]) -> None:
    if not Journal(out).spec:
        check_destination(out, "a data set", allowed=[UNPACKED] if (out / _UNPACKING).exists() else [])
    for given in inputs:
        for path in given if isinstance(given, list | tuple) else [given]:
            # Path.exists raises on a name that is too long.
            is_file = isinstance(path, str | os.PathLike) and os.path.exists(path)  # noqa: PTH110
            if is_file and Path(str(path)).resolve().is_relative_to(out.resolve()):
                raise InputError(
                    f"{path}: is inside {out}, where it could be written over; move it out, or name another --out"
                )


@contextmanager
def _claimed(out: Path) -> Iterator[None]:
    with locked(out):
        try:
            yield
        except InputError:
            if not (out / JOURNAL).exists():  # the corrected command may bring other photos
                shutil.rmtree(out / UNPACKED, ignore_errors=True)
                (out / _UNPACKING).unlink(missing_ok=True)
            raise


@contextmanager
def _explaining_a_full_disk(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        advice = "Finished work is kept: make room and run the same command again"
        raise InputError(f"{out}: cannot write any more: {error.strerror}. {advice}") from error


def _unpack_photo(out: Path, claim: Callable[[], object], name: str, content: bytes) -> None:
    claim()
    path = out / UNPACKED / name
    if path.is_file() and path.read_bytes() == content:
        return
    if path.is_file() and (out / MANIFEST).exists():
        raise _other_data(out, f"other photos: {name} has changed")
    path.parent.mkdir(parents=True, exist_ok=True)
    (out / _UNPACKING).touch()
    # Under torchrun, each process may come to write the same photo.
    aside = path.with_name(f".{os.getpid()}{PARTIAL_SUFFIX}")
    aside.write_bytes(content)
    aside.replace(path)


def _as_begun(extractor: Extractor, journal: Journal, device: str | None) -> Extractor:
    """A data set goes on with its own spec: what that only implies is taken from it, and what it states is checked."""
    implied = {key: value for key, value in journal.spec.items() if key not in journal.stored_spec}
    if journal.batches and extractor.spec | implied != extractor.spec:
        return load_extractor(extractor.spec | implied, device=device)
    return extractor


def _select(inputs: Inputs, gathered: Gathered, origin: Origin, summary: Summary) -> list[Sample]:
    """The data set's photos, sorted by name, each with its annotations and the split that the user gave it."""
    samples = join(gathered, origin.photos, summary)
    take_given_splits(samples, inputs, gathered, summary)

    def keep(wanted: Callable[[Sample], object], reason: str) -> list[Sample]:
        summary.leave_out(reason, (sample.file_name for sample in samples if not wanted(sample)))
        return [sample for sample in samples if wanted(sample)]

    if gathered.photos.keys() & {"captions", "questions"}:
        # A photo with no text is of use only where the annotations ask for it as a test photo.
        unlabelled = not any(sample.has_text for sample in samples)
        samples = keep(
            lambda one: one.has_text or (one.described and (unlabelled or one.split == "test")),
            "photos with no caption or question",
        )
    else:
        samples = [sample for sample in samples if sample.split or origin.has(sample)]
    if inputs.splits is not None or any(sample.split for sample in samples):
        samples = keep(lambda sample: sample.split, "photos in no split")

    missing = [sample for sample in samples if not origin.has(sample)]
    names = a_few((sample.file_name for sample in missing), 3)
    if len(missing) == len(samples):
        advice = "add --column file_name=NAME"
        cause = f"has none of the photos that are asked for ({names}); if another column names them, {advice}"
        raise InputError(f"{origin.place}: {cause if samples else 'no photo is left'}")
    # A split that lacks some of its photos would no longer be the one that results are quoted on.
    if any(sample.split for sample in missing) and not inputs.skip_broken:
        raise InputError(
            f"{origin.place}: lacks {len(missing):,} of the {len(samples):,} photos of the splits: {names}; "
            "add them, or give --skip-broken to go on without them"
        )
    samples = keep(origin.has, f"photos that {origin.place} lacks")

    owners: dict[str, Sample] = {}
    for sample in samples:
        if (owner := owners.setdefault(id_key(sample.id), sample)) is not sample:
            raise InputError(f"the photos {owner.file_name} and {sample.file_name} both have the id {sample.id!r}")
    return samples


def _extract(out: Path, extraction: Extraction) -> Journal:
    """Bring the feature store up to date with the input. That of a finished data set must be so already."""
    journal, finished = Journal(out), (out / MANIFEST).exists()
    if journal.batches:
        state = "prepared already" if finished else "partly prepared"
        check_same_precision(journal.spec, extraction.origin.spec, f"{out} is {state}")
    done, names = [receipt.name for receipt in journal.receipts()], [one.file_name for one in extraction.samples]
    if done != (names if finished else names[: len(done)]):
        raise _other_data(out, "other photos")
    intact, changed = extraction.first_change(journal)
    if not finished:
        journal.restart(journal.stored_spec if intact else extraction.origin.spec, intact)
        extraction.fill(out, journal)
    elif changed:
        cause = "was skipped as broken" if changed.fault else "has changed, or its features or splits have"
        raise _other_data(out, f"other photos: {changed.name} {cause}")
    return journal


def _tables(
    rows: list[Sample], draw: Draw, journal: Journal, summary: Summary, *, with_boxes: bool
) -> dict[str, bytes]:
    receipts = journal.receipts()
    faults = {receipt.name: receipt.fault for receipt in receipts if receipt.fault}
    if len(faults) == len(receipts):
        raise InputError(f"every photo is broken, starting with {receipts[0].fault}")
    summary.leave_out("broken photos", faults.values())
    pictures = dict(zip((receipt.name for receipt in receipts), pictures_of(receipts), strict=True))
    draw.apply(pictures)
    rows = [row for row in rows if row.file_name not in faults]
    note_overlaps(rows, pictures, summary)
    for row in rows:
        counts = {"captions": len(row.captions), "questions": len(row.questions), "boxes": len(row.boxes)}
        summary.keep(str(row.split), photos=1, **counts)

    # Results are keyed by id, so of a shared photo's rows only the last keeps it.
    last = {row.file_name: row for row in rows}
    ids = (row.id if last[row.file_name] is row else f"{row.split}/{row.id}" for row in rows)
    return encode_tables(
        photos=(Photo(id_, row.file_name, str(row.split)) for id_, row in zip(ids, rows, strict=True)),
        captions=(row.captions for row in rows),
        questions=(replace(question, photo=at) for at, row in enumerate(rows) for question in row.questions),
        true_boxes=(row.boxes for row in rows) if with_boxes else None,
    )


def _finish(
    out: Path, tables: dict[str, bytes], journal: Journal, origin: Origin, photos: Path | None, summary: Summary
) -> PreparedData:
    fingerprint = _fingerprint(tables, journal)
    if (out / MANIFEST).exists():
        if (data := PreparedData(out)).fingerprint != fingerprint:
            raise _other_data(out, "these photos with other annotations or splits")
        log.info("%s is prepared already", out)
        return data
    for name, table in tables.items():
        if (out / name).exists() and (out / name).read_bytes() != table:
            raise InputError(f"{out / name}: would be written over; move it away, and run the same command again")
    write_json(out / LEFT_OUT, summary.left_out, indent=2)
    write_data(
        out,
        tables,
        fingerprint=fingerprint,
        extractor=origin.spec,
        label_names=list(origin.label_names),
        images_dir=UNPACKED if photos == out / UNPACKED else photos and str(photos.resolve()),
        summary=summary.to_json(),
    )
    return PreparedData(out)


def _fingerprint(tables: dict[str, bytes], journal: Journal) -> str:
    """A digest of what the data set is made from. No path enters it, so it is the same on another machine."""
    extractor = essentials(journal.spec)
    if extractor.get("weights"):
        del extractor["name"]
    digests = {name: hashlib.sha256(table).hexdigest() for name, table in tables.items()}
    photos = [receipt.digest + receipt.boxes for receipt in journal.receipts() if not receipt.fault]
    return hashlib.sha256(json.dumps([digests, extractor, photos], sort_keys=True).encode()).hexdigest()[:32]


def _other_data(out: Path, what: str) -> InputError:
    can_lend = (out / MANIFEST).exists() and Journal(out).spec.get("kind") != IMPORTED
    lending = f"; --features {out}, in place of the extractor's options, keeps the features of unchanged photos"
    return InputError(f"{out}: holds a data set of {what}; use a new folder" + lending * can_lend)
