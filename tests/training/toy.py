"""A small regression for testing the trainer. Run as a script under torchrun, it saves what each process did."""

import sys
from pathlib import Path

import torch
from torch import nn

from mia.training import Hardware, Loss, Trainable, Training, fit, predict


class Points:
    """Item i has 1 + i % 3 rows, so that the pieces of a batch have unequal numbers of terms."""

    def __init__(self, count):
        self.inputs, self.seen = torch.randn(count, 3, 4, generator=torch.Generator().manual_seed(count)), []

    def __len__(self):
        return len(self.inputs)

    def batch(self, items, epoch):
        self.seen += items
        return torch.cat([self.inputs[item, : 1 + item % 3] for item in items])


class Regression(Trainable):
    criterion = "closeness"

    def __init__(self, dropout=0.0, stop_at=None, poisoned=(), scores=None):
        super().__init__()
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, 1))
        self.calls, self.stop_at, self.poisoned, self.given = 0, stop_at, poisoned, scores

    def loss(self, batch, epoch):
        self.calls += 1
        if self.calls == self.stop_at:
            raise KeyboardInterrupt
        total = (self.network(batch)[:, 0] - batch.sum(1)).square().sum()
        return Loss(total * torch.nan if self.calls in self.poisoned else total, len(batch))

    def predict(self, batch):
        return (self.network(batch)[:, 0] - batch.sum(1)).tolist()

    def score(self, predictions, examples):
        return {"closeness": self.given.pop(0) if self.given else -sum(error**2 for error in predictions)}


# With a huge eps, Adam's step is in proportion to the gradient, so a gradient of the wrong scale shows.
PROPORTIONAL = {"epochs": 2, "batch_size": 5, "lr": 10.0, "eps": 100.0, "precision": "fp32", "device": "cpu"}

if __name__ == "__main__":
    hardware, task, points = Hardware.choose("cpu", "fp32").with_other_processes(), Regression(), Points(11)
    fit(task, Training(**PROPORTIONAL, accumulation=2), points, hardware=hardware)
    done = {
        "weights": task.network.state_dict(),
        "seen": points.seen,
        "patience": torch.distributed.group.WORLD._get_backend(hardware.device).options._timeout.days,
        "errors": predict(task, task.predict, Points(9), hardware, 2),
    }
    torch.save(done, Path(sys.argv[1], f"{hardware.rank}.pt"))
