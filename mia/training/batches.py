"""Which items each process takes for each update, and loading them ahead of time."""

import io
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from mia.structures import map_tensors
from mia.training.hardware import Hardware
from mia.training.trainable import Examples, Training

MOST_WORKERS = 8
#: A worker that is not forked takes seconds to start, which fewer batches would not repay.
BATCHES_PER_WORKER = 200


def plan_epoch(size: int, settings: Training, epoch: int, rank: int = 0, processes: int = 1) -> list[list[list[int]]]:
    """For each update, the pieces of its batch that process `rank` takes. A piece is empty if too few are left.

    The batches depend on the seed and the epoch alone: not on accumulation, nor on the number of processes.
    """
    order = np.random.default_rng([settings.seed, epoch]).permutation(size)
    batches = (order[start : start + settings.batch_size] for start in range(0, size, settings.batch_size))
    shares = (np.array_split(batch, processes)[rank] for batch in batches)
    return [[piece.tolist() for piece in np.array_split(share, settings.accumulation)] for share in shares]


class Loader:
    """Puts pieces of `examples` on the device as batches. Its workers last from one call to the next.

    `workers` -1 means as many as `batches` in all are worth on CUDA, and none on a CPU, whose cores are busy training.
    """

    def __init__(self, examples: Examples, hardware: Hardware, batches: int, workers: int = -1) -> None:
        self._device, self._on_cuda = hardware.device, hardware.device.type == "cuda"
        if workers < 0:
            workers = min(_spare_cores(), MOST_WORKERS, batches // BATCHES_PER_WORKER) if self._on_cuda else 0
        self._wanted: list[tuple[Sequence[int], int]] = []
        self._loader = DataLoader(
            _Pieces(examples),
            batch_size=None,
            sampler=self._wanted,
            collate_fn=_as_it_is,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=self._on_cuda,
            generator=torch.Generator(),  # or the loader would draw from the generator that dropout uses
        )

    def __call__(self, pieces: Sequence[Sequence[int]], epoch: int) -> Iterator[Any]:
        # Every process must take part in every update, so an empty piece borrows an item, whose loss counts for 0.
        self._wanted[:] = [(piece or [0], epoch) for piece in pieces]
        for batch in self._loader:
            yield map_tensors(lambda tensor: tensor.to(self._device, non_blocking=self._on_cuda), batch)

    def close(self) -> None:
        """End the workers, whoever still refers to this."""
        del self._loader


def _spare_cores() -> int:
    """For each GPU, half of the cores that this process may use, which a cluster's scheduler limits."""
    import psutil

    return len(psutil.Process().cpu_affinity()) // (2 * torch.cuda.device_count())


def _as_it_is(batch: Any) -> Any:
    return batch


class _Pieces(Dataset):
    def __init__(self, examples: Examples) -> None:
        self.examples = examples

    def __getitem__(self, wanted: tuple[Sequence[int], int]) -> Any:
        return self.examples.batch(*wanted)

    def __reduce__(self) -> tuple[Any, ...]:
        """For a worker that is not forked, as on macOS, on Windows and from Python 3.14 on."""
        sent = io.BytesIO()
        _ForWorkers(sent).dump(self.examples)
        return _received, (sent.getvalue(),)


def _received(sent: bytes) -> _Pieces:
    return _Pieces(pickle.loads(sent))


class _ForWorkers(cloudpickle.Pickler):
    """Takes lambdas and a notebook's classes too. Tensors go by value: shared ones would each hold a file open.

    No batch depends on a weight that trains or on what a GPU holds, so of those only the shape goes.
    """

    def reducer_override(self, item: Any) -> Any:
        if type(item) not in (Tensor, nn.Parameter):
            return super().reducer_override(item)
        copy = item.detach().to("cpu" if item.is_cpu and not item.requires_grad else "meta", copy=True)
        if isinstance(item, nn.Parameter):
            return nn.Parameter, (copy, item.requires_grad)
        return copy.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
