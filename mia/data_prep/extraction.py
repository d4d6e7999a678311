"""Filling the feature store a batch at a time, from where an earlier attempt stopped.

The processes that torchrun or `accelerate launch` started take batches in turn, and send the results to the first,
which alone writes: the folder is what one process would make.
"""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mia.data.dataset import FEATURES
from mia.data.journal import Journal, Receipt
from mia.data.records import Regions
from mia.data.store import FeatureWriter
from mia.data_prep.origins import Origin
from mia.data_prep.samples import Sample
from mia.errors import InputError, log

# The others wait while the first checks finished photos, or builds concepts.
PATIENCE = timedelta(days=1)

#: What became of a batch's photos, and the unbroken ones' regions.
Batch = tuple[list[Receipt], Sequence[Regions]]


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    count: int = 1

    def device(self, named: str | None) -> str | None:
        """Where several share the work, "cuda" is this process's own GPU. None leaves the choice to the extractor."""
        if self.count == 1:
            return named
        from mia.training import Hardware

        return str(Hardware.choose(named or "auto").device)

    def broadcast(self, message: Any = None) -> Any:
        """Wait for every process, and give each the first one's `message`."""
        if self.count == 1:
            return message
        from torch import distributed

        box = [message]
        distributed.broadcast_object_list(box, src=0)
        return box[0]

    def gather(self, result: Any) -> list[Any]:
        """Every process's result on the first, and nothing on the others."""
        results = [result] * self.count
        if self.count > 1:
            from torch import distributed

            distributed.gather_object(result, None if self.rank else results, dst=0)
        return [] if self.rank else list(filter(None, results))


@contextmanager
def launched_processes() -> Iterator[Processes]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes()
        return
    from torch import distributed

    distributed.init_process_group("gloo", timeout=PATIENCE)
    try:
        yield Processes(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


@dataclass(frozen=True)
class Extraction:
    """Which photos get features, from where, and among which processes."""

    samples: Sequence[Sample]
    origin: Origin
    batch_size: int
    skip_broken: bool
    processes: Processes

    def first_change(self, journal: Journal) -> tuple[int, Receipt | None]:
        """How many of the journal's batches would come out the same today, and the first photo that would not."""
        remaining, total = iter(self.samples), len(journal.receipts())
        with tqdm(
            desc="Checking finished photos", total=total, unit="photo", delay=2, leave=False, disable=None
        ) as bar:
            for number, batch in enumerate(journal.batches):
                for receipt in batch:
                    if not self._holds(receipt, next(remaining)):
                        return number, receipt
                bar.update(len(batch))
        return len(journal.batches), None

    def _holds(self, receipt: Receipt, sample: Sample) -> bool:
        if receipt.fault:
            return self.skip_broken and bool(self._read(sample)[0].fault)
        try:
            return receipt.holds_for(self.origin.receipt(sample)) and receipt.rows == 1 + len(sample.elsewhere)
        except InputError:
            return False

    def fill(self, folder: Path, journal: Journal) -> None:
        """Add what the journal lacks. Batches start where they would in an unbroken run, so the bits agree."""
        done, total, origin = journal.receipts(), len(self.samples), self.origin
        if done:
            log.info("Going on after %s of %s photos", f"{len(done):,}", f"{total:,}")
        stored = sum(receipt.rows for receipt in done if not receipt.fault)
        with (
            FeatureWriter(folder / FEATURES, dim=origin.dim, labelled=bool(origin.label_names), keep=stored) as writer,
            tqdm(desc="Features", total=total, initial=len(done), unit="photo", delay=1, disable=None) as progress,
            writer.saving(journal.extend) as note,
        ):
            for batch, found in self._extract(self.processes.broadcast(len(done))):
                if (fault := next((one.fault for one in batch if one.fault), None)) and not self.skip_broken:
                    advice = "repair it and run the same command again, or add --skip-broken"
                    raise InputError(f"{fault}. Finished work is kept: {advice}")
                for receipt, regions in zip((one for one in batch if not one.fault), found, strict=True):
                    for _ in range(receipt.rows):
                        writer.append(regions, receipt.name)
                note(batch)
                progress.update(len(batch))
            writer.finish()

    def help_first_process(self) -> None:
        """The part of every process but the first, which tells them where to start, or that nothing is left to do."""
        if (first := self.processes.broadcast()) is not None:
            deque(self._extract(first), maxlen=0)
            self.processes.broadcast()

    def _extract(self, first: int) -> Iterator[Batch]:
        """From the sample `first` on. Threads read the next batch while the extractor works on this one."""
        starts, processes = range(first, len(self.samples), self.batch_size), self.processes
        with ThreadPoolExecutor(self.origin.threads) as pool:
            own = starts[processes.rank :: processes.count]
            started = (pool.map(self._read, self.samples[start : start + self.batch_size]) for start in own)
            ahead = next(started, ())
            for _ in starts[:: processes.count]:
                read, ahead = list(ahead), next(started, ())
                regions = self.origin.finish([item for receipt, item in read if not receipt.fault])
                yield from processes.gather(([receipt for receipt, _ in read], regions) if read else None)

    def _read(self, sample: Sample) -> tuple[Receipt, Any]:
        try:
            receipt, item = self.origin.read(sample)
        except InputError as error:
            return Receipt(sample.file_name, "", str(error)), None
        return receipt._replace(rows=1 + len(sample.elsewhere)), item
