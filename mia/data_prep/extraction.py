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
from mia.data_prep.joining import Sample
from mia.data_prep.journal import Done, Journal
from mia.data_prep.origins import Origin
from mia.data_prep.processes import Processes
from mia.errors import InputError, log

Outcome = tuple[list[Done], Sequence[Regions]]


@dataclass(frozen=True)
class Job:
    samples: Sequence[Sample]
    origin: Origin
    batch_size: int
    skip_broken: bool
    processes: Processes

    def extract(self, first: int) -> Iterator[Outcome]:
        """For each batch from the sample `first` on: what became of its photos, and the regions of the sound ones."""
        starts = range(first, len(self.samples), self.batch_size)
        batches = [self.samples[start : start + self.batch_size] for start in starts]
        return self.processes.share(batches, lambda share: _extract(share, self.origin))


def intact_batches(journal: Journal, job: Job) -> int:
    """How many of the journal's batches would come out the same today. A journal of other photos is refused."""
    done, samples = journal.photos(), job.samples
    if [photo.name for photo in done] != [sample.file_name for sample in samples[: len(done)]]:
        raise InputError(f"{journal.path.parent}: holds the features of other photos; use a new folder")
    remaining = iter(samples)
    with tqdm(desc="Checking finished photos", total=len(done), unit="photo", delay=2, leave=False) as progress:
        for number, batch in enumerate(journal.batches):
            for photo in batch:
                if photo.digest != job.origin.digest(next(remaining)) or (photo.fault and not job.skip_broken):
                    return number
            progress.update(len(batch))
    return len(journal.batches)


def fill_store(folder: Path, journal: Journal, job: Job) -> None:
    """Add the samples that the journal lacks. Batches start where they would in an unbroken run, so the bits agree."""
    done, samples, origin = journal.photos(), job.samples, job.origin
    if done:
        log.info("Going on after %s of %s photos", f"{len(done):,}", f"{len(samples):,}")
    stored = sum(not photo.fault for photo in done)
    with (
        FeatureWriter(folder / FEATURES, dim=origin.dim, labelled=bool(origin.label_names), keep=stored) as writer,
        tqdm(desc="Features", total=len(samples), initial=len(done), unit="photo", delay=1, mininterval=1) as progress,
    ):
        for batch, found in job.extract(job.processes.hear(len(done))):
            if (fault := next((photo.fault for photo in batch if photo.fault), None)) and not job.skip_broken:
                raise InputError(
                    f"{fault}. Finished work is kept: repair it and run the same command again, or add --skip-broken"
                )
            for photo, regions in zip((photo for photo in batch if not photo.fault), found, strict=True):
                writer.append(regions, photo.name)
            writer.flush()
            journal.append(batch)
            progress.update(len(batch))
        writer.finish()


def assist(job: Job) -> None:
    """The part of every process but the first, which tells them where to start, or that nothing is left to do."""
    if (first := job.processes.hear()) is not None:
        deque(job.extract(first), maxlen=0)
        job.processes.hear()


def _extract(batches: Sequence[Sequence[Sample]], origin: Origin) -> Iterator[Outcome]:
    """Threads read the next batch while the extractor works on this one."""

    def load(sample: Sample) -> tuple[Done, Any]:
        digest = origin.digest(sample)
        try:
            return Done(sample.file_name, digest), origin.load(sample)
        except InputError as error:
            return Done(sample.file_name, digest, str(error)), None

    with ThreadPoolExecutor(origin.threads) as pool:
        started = (pool.map(load, batch) for batch in batches)
        ahead = next(started, None)
        while ahead is not None:
            loaded, ahead = list(ahead), next(started, None)
            yield [photo for photo, _ in loaded], origin.regions([item for photo, item in loaded if not photo.fault])
