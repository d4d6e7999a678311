"""`prepare`: check the input, extract the features, then write the tables and the manifest."""

import errno
import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from mia.data.dataset import JOURNAL, MANIFEST, PreparedData, encode_tables, write_data
from mia.data.readers import Sources, open_features
from mia.data.records import Photo
from mia.data_prep.annotations import Inputs
from mia.data_prep.extraction import Extraction, fill_store, help_first_process, intact_batches
from mia.data_prep.extraction_log import ExtractionLog
from mia.data_prep.gathering import UNPACKED, gather
from mia.data_prep.importing import CopiedFeatures, ExistingFeatures, ImportedFeatures
from mia.data_prep.joining import Sample
from mia.data_prep.origins import ExtractedFeatures, FeatureOrigin
from mia.data_prep.processes import Processes, launched_processes
from mia.data_prep.selection import PhotoSupply, select_photos
from mia.data_prep.summary import LEFT_OUT, Summary
from mia.errors import InputError, log
from mia.extractors import Extractor, load_extractor, open_extractor
from mia.extractors.specs import check_same_precision, essentials, without_optional_keys
from mia.files import StrPath, check_destination, locked, write_json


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
    features: StrPath | None = None,
    features_name: str | None = None,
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
    inputs = Inputs(
        images=_or_none(images),
        captions=_or_none(captions),
        questions=_or_none(questions),
        answers=_or_none(answers),
        boxes=_or_none(boxes),
        splits=_or_none(splits),
        columns=columns or {},
        hold_out=hold_out,
        seed=seed,
        skip_broken=skip_broken,
    )
    _check_options(inputs, features, features_name, bool(backbone or detector or extractor_options), batch_size)
    if not (out / JOURNAL).exists():
        check_destination(out, "a data set", allowed=[UNPACKED])
    concepts = "siglip" if concepts is None and concept_words is not None else concepts
    if concepts is not None:
        from mia.concepts import choose_concepts

        choose_concepts(str(concepts), words=concept_words, device=device)

    summary = Summary()
    with ExitStack() as stack:
        processes = stack.enter_context(launched_processes()) if distributed else Processes()
        stack.enter_context(_explaining_a_full_disk(out))
        claim = cache(lambda: processes.rank or stack.enter_context(_claimed(out)))
        gathered = gather(inputs, out, claim, summary, needs_photos=features is None)
        photos = gathered.folder
        origin: FeatureOrigin
        if features is not None:
            origin = _open_existing(Path(features), features_name, photos, summary, stack)
            samples = select_photos(inputs, gathered, PhotoSupply(Path(features), origin.has, origin.photos), summary)
            summary.leave_out("features of photos that are not in the data set", origin.unused(samples))
        else:
            assert photos is not None
            samples = select_photos(inputs, gathered, PhotoSupply(photos, lambda sample: sample.found), summary)
            own_device = device or processes.device()
            extractor = open_extractor(backbone, detector, device=own_device, **(extractor_options or {}))
            origin = ExtractedFeatures(photos, _as_begun(extractor, ExtractionLog(out), own_device))

        extraction = Extraction(samples, origin, batch_size, skip_broken, processes)
        if processes.rank:
            help_first_process(extraction)
            return PreparedData(out)
        claim()
        if (out / MANIFEST).exists():
            data = _confirm(out, extraction, inputs)
        else:
            data = _make(out, extraction, inputs, photos, summary)
        if concepts is not None:
            from mia.concepts import attach_concepts

            attach_concepts(data, str(concepts), words=concept_words, device=device)
        processes.broadcast()
    return data


def _or_none(given: Sources) -> Sources:
    """A data frame has no truth value, so from here on only None means that nothing was given."""
    return None if isinstance(given, list | tuple | dict) and not given else given


def _check_options(inputs: Inputs, features: object, features_name: object, extracts: bool, batch_size: int) -> None:
    if features is not None and extracts:
        raise InputError("--features takes the place of an extractor, so give no backbone, detector or their options")
    if features_name is not None and features is None:
        raise InputError("--features-name needs --features")
    if inputs.answers is not None and inputs.questions is None:
        raise InputError("--answers needs --questions")
    if batch_size < 1:
        raise InputError(f"--batch-size must be at least 1, not {batch_size}")
    if inputs.hold_out is not None and inputs.hold_out < 0:
        raise InputError(f"--hold-out must be at least 0, not {inputs.hold_out}")


def _as_begun(extractor: Extractor, logged: ExtractionLog, device: str | None) -> Extractor:
    """A data set whose spec states no preprocessing was begun with the usual one, and goes on with it."""
    if logged.batches and "preprocessing" in extractor.spec.keys() - (logged.extractor or {}).keys():
        return load_extractor(without_optional_keys(extractor.spec), device=device)
    return extractor


def _open_existing(
    path: Path, name: str | None, images: Path | None, summary: Summary, stack: ExitStack
) -> ExistingFeatures:
    origin: ExistingFeatures
    if (path / JOURNAL).is_file():
        if name is not None:
            raise InputError(f"{path}: a prepared data set names its own features, so give no --features-name")
        origin = CopiedFeatures(PreparedData(path))
    else:
        source = stack.enter_context(open_features(path))
        summary.leave_out("damaged features", source.skipped)
        origin = ImportedFeatures(source, path, images, name)
    summary.read([path], photos=len(origin.photos))
    return origin


@contextmanager
def _claimed(out: Path) -> Iterator[None]:
    with locked(out):
        try:
            yield
        except InputError:
            if not (out / JOURNAL).exists():  # the corrected command may bring other photos
                shutil.rmtree(out / UNPACKED, ignore_errors=True)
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


def _make(out: Path, extraction: Extraction, inputs: Inputs, photos: Path | None, summary: Summary) -> PreparedData:
    logged, origin = ExtractionLog(out), extraction.origin
    if logged.batches and logged.extractor:
        check_same_precision(logged.extractor, origin.spec, f"{out} is partly prepared")
    logged.restart(origin.spec, intact_batches(logged, extraction))
    fill_store(out, logged, extraction)

    kept = _unbroken(extraction.samples, logged)
    if not kept:
        raise InputError(f"every photo is broken, starting with {logged.photos()[0].fault}")
    summary.leave_out("broken photos", (photo.fault for photo in logged.photos() if photo.fault))
    for sample in kept:
        counts = {"captions": len(sample.captions), "questions": len(sample.questions), "boxes": len(sample.boxes)}
        summary.keep(str(sample.split), photos=1, **counts)
    write_json(out / LEFT_OUT, summary.left_out, indent=2)
    tables = _tables(kept, inputs)
    write_data(
        out,
        tables,
        fingerprint=_fingerprint(tables, logged),
        extractor=origin.spec,
        label_names=list(origin.label_names),
        images_dir=UNPACKED if photos == out / UNPACKED else photos and str(photos.resolve()),
        summary=summary.to_json(),
    )
    return PreparedData(out)


def _confirm(out: Path, extraction: Extraction, inputs: Inputs) -> PreparedData:
    """The finished data set in `out`, if these inputs would make it again."""
    data, logged = PreparedData(out), ExtractionLog(out)
    check_same_precision(data.extractor, extraction.origin.spec, f"{out} is prepared already")
    same_photos = len(logged.photos()) == len(extraction.samples)
    if not same_photos or intact_batches(logged, extraction) < len(logged.batches):
        raise InputError(f"{out}: holds a data set of other photos; use a new folder")
    if _fingerprint(_tables(_unbroken(extraction.samples, logged), inputs), logged) != data.fingerprint:
        raise InputError(
            f"{out}: holds these photos with other annotations or splits; use a new folder, "
            f"with --features {out} to keep the features"
        )
    log.info("%s is prepared already", out)
    return data


def _unbroken(samples: Sequence[Sample], logged: ExtractionLog) -> list[Sample]:
    return [sample for sample, photo in zip(samples, logged.photos(), strict=True) if not photo.fault]


def _tables(samples: list[Sample], inputs: Inputs) -> dict[str, bytes]:
    return encode_tables(
        photos=(Photo(sample.id, sample.file_name, str(sample.split)) for sample in samples),
        captions=(sample.captions for sample in samples),
        questions=(replace(question, photo=row) for row, sample in enumerate(samples) for question in sample.questions),
        true_boxes=(sample.boxes for sample in samples) if inputs.boxes is not None else None,
    )


def _fingerprint(tables: dict[str, bytes], logged: ExtractionLog) -> str:
    """A digest of what the data set is made from. No path enters it, so it is the same on another machine."""
    extractor = essentials(logged.extractor or {})
    if extractor.get("weights"):
        del extractor["name"]
    digests = {name: hashlib.sha256(table).hexdigest() for name, table in tables.items()}
    photos = [photo.digest for photo in logged.photos() if not photo.fault]
    return hashlib.sha256(json.dumps([digests, extractor, photos], sort_keys=True).encode()).hexdigest()[:32]
