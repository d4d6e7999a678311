"""Filling the feature store a batch at a time, from where an earlier attempt stopped."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mia.data.dataset import FEATURES
from mia.data.records import Regions
from mia.data.store import FeatureWriter
from mia.data_prep.extraction_log import ExtractionLog, LoggedPhoto
from mia.data_prep.joining import Sample
from mia.data_prep.origins import FeatureOrigin
from mia.data_prep.processes import Processes
from mia.errors import InputError, log

ExtractedBatch = tuple[list[LoggedPhoto], Sequence[Regions]]


@dataclass(frozen=True)
class Extraction:
    """Which photos get features, from where, and among which processes."""

    samples: Sequence[Sample]
    origin: FeatureOrigin
    batch_size: int
    skip_broken: bool
    processes: Processes

    def extract(self, first: int) -> Iterator[ExtractedBatch]:
        """For each batch from the sample `first` on: what became of its photos, and the unbroken ones' regions."""
        starts = range(first, len(self.samples), self.batch_size)
        batches = [self.samples[start : start + self.batch_size] for start in starts]
        return self.processes.map(batches, lambda share: _extract(share, self.origin))


def intact_batches(logged: ExtractionLog, extraction: Extraction) -> int:
    """How many of the logged batches would come out the same today. A log of other photos is refused."""
    done, samples = logged.photos(), extraction.samples
    if [photo.name for photo in done] != [sample.file_name for sample in samples[: len(done)]]:
        raise InputError(f"{logged.path.parent}: holds the features of other photos; use a new folder")
    remaining = iter(samples)
    with tqdm(
        desc="Checking finished photos", total=len(done), unit="photo", delay=2, leave=False, disable=None
    ) as progress:
        for number, batch in enumerate(logged.batches):
            for photo in batch:
                if photo.digest != extraction.origin.digest(next(remaining)) or (
                    photo.fault and not extraction.skip_broken
                ):
                    return number
            progress.update(len(batch))
    return len(logged.batches)


def fill_store(folder: Path, logged: ExtractionLog, extraction: Extraction) -> None:
    """Add the samples that the log lacks. Batches start where they would in an unbroken run, so the bits agree."""
    done, samples, origin = logged.photos(), extraction.samples, extraction.origin
    if done:
        log.info("Going on after %s of %s photos", f"{len(done):,}", f"{len(samples):,}")
    stored = sum(not photo.fault for photo in done)
    with (
        FeatureWriter(folder / FEATURES, dim=origin.dim, labelled=bool(origin.label_names), keep=stored) as writer,
        tqdm(
            desc="Features", total=len(samples), initial=len(done), unit="photo", delay=1, mininterval=1, disable=None
        ) as progress,
    ):
        for batch, found in extraction.extract(extraction.processes.broadcast(len(done))):
            if (fault := next((photo.fault for photo in batch if photo.fault), None)) and not extraction.skip_broken:
                raise InputError(
                    f"{fault}. Finished work is kept: repair it and run the same command again, or add --skip-broken"
                )
            for photo, regions in zip((photo for photo in batch if not photo.fault), found, strict=True):
                writer.append(regions, photo.name)
            writer.flush()
            logged.append(batch)
            progress.update(len(batch))
        writer.finish()


def help_first_process(extraction: Extraction) -> None:
    """The part of every process but the first, which tells them where to start, or that nothing is left to do."""
    if (first := extraction.processes.broadcast()) is not None:
        deque(extraction.extract(first), maxlen=0)
        extraction.processes.broadcast()


def _extract(batches: Sequence[Sequence[Sample]], origin: FeatureOrigin) -> Iterator[ExtractedBatch]:
    """Threads read the next batch while the extractor works on this one."""

    def load(sample: Sample) -> tuple[LoggedPhoto, Any]:
        digest = origin.digest(sample)
        try:
            return LoggedPhoto(sample.file_name, digest), origin.load(sample)
        except InputError as error:
            return LoggedPhoto(sample.file_name, digest, str(error)), None

    with ThreadPoolExecutor(origin.threads) as pool:
        started = (pool.map(load, batch) for batch in batches)
        ahead = next(started, None)
        while ahead is not None:
            loaded, ahead = list(ahead), next(started, None)
            yield [photo for photo, _ in loaded], origin.regions([item for photo, item in loaded if not photo.fault])
