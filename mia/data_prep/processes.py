"""Sharing an extraction among the processes that torchrun or `accelerate launch` started.

They take batches in turn and send the results to the first, which alone writes: the folder is what one would make.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

# The others wait while the first checks finished photos, or builds concepts.
PATIENCE = timedelta(days=1)


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    count: int = 1

    def device(self) -> str | None:
        """This process's GPU, or None to leave the choice to the extractor."""
        if self.count == 1:
            return None
        import torch

        return f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else None

    def broadcast(self, message: Any = None) -> Any:
        """Wait for every process, and give each the first one's `message`."""
        if self.count == 1:
            return message
        from torch import distributed

        box = [message]
        distributed.broadcast_object_list(box, src=0)
        return box[0]

    def map(self, tasks: Sequence[Task], work: Callable[[Sequence[Task]], Iterator[Result]]) -> Iterator[Result]:
        """Every task's result, in order, on the first process. The others do their part and yield nothing."""
        mine = work(tasks[self.rank :: self.count])
        if self.count == 1:
            yield from mine
            return
        from torch import distributed

        for start in range(0, len(tasks), self.count):
            results: list[Any] | None = [None] * self.count if self.rank == 0 else None
            distributed.gather_object(next(mine, None), results, dst=0)
            yield from (results or [])[: len(tasks) - start]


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
