"""Which items each process takes for each update, and loading them ahead of time."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from mia.structures import map_tensors
from mia.training.hardware import Hardware
from mia.training.settings import Training
from mia.training.task import Examples

MOST_WORKERS = 8


def plan_epoch(size: int, settings: Training, epoch: int, rank: int = 0, processes: int = 1) -> list[list[list[int]]]:
    """For each update, the pieces of its batch that process `rank` takes. A piece is empty if too few are left.

    The batches depend on the seed and the epoch alone: not on accumulation, nor on the number of processes.
    """
    order = np.random.default_rng([settings.seed, epoch]).permutation(size)
    batches = (order[start : start + settings.batch_size] for start in range(0, size, settings.batch_size))
    shares = (np.array_split(batch, processes)[rank] for batch in batches)
    return [[piece.tolist() for piece in np.array_split(share, settings.accumulation)] for share in shares]


class _Pieces(Dataset):
    def __init__(self, examples: Examples, pieces: Sequence[Sequence[int]], epoch: int) -> None:
        self.examples, self.pieces, self.epoch = examples, pieces, epoch

    def __len__(self) -> int:
        return len(self.pieces)

    def __getitem__(self, index: int) -> Any:
        # Every process must take part in every update, so an empty piece borrows an item, whose loss counts for 0.
        return self.examples.batch(self.pieces[index] or [0], self.epoch)


def _as_it_is(batch: Any) -> Any:
    return batch


def load(
    examples: Examples, pieces: Sequence[Sequence[int]], epoch: int, hardware: Hardware, workers: int = -1
) -> Iterator[Any]:
    """Each piece as a batch on the device. `workers` -1 means none on a CPU, whose cores are busy training."""
    on_cuda = hardware.device.type == "cuda"
    if workers < 0:
        workers = min(MOST_WORKERS, (os.cpu_count() or 1) // (2 * torch.cuda.device_count())) if on_cuda else 0
    loader = DataLoader(
        _Pieces(examples, pieces, epoch),
        batch_size=None,
        collate_fn=_as_it_is,
        num_workers=workers,
        pin_memory=on_cuda,
        generator=torch.Generator(),  # or the loader would draw from the generator that dropout uses
    )
    for batch in loader:
        yield map_tensors(lambda tensor: tensor.to(hardware.device, non_blocking=on_cuda), batch)
