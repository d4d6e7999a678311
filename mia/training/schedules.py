"""Learning rates as a function of where training stands, so that a resumed run has no scheduler to restore."""

import math
from collections.abc import Sequence

from mia.training.settings import Training

ONE_CYCLE_START = 1 / 25


def learning_rate(settings: Training, step: int, steps_per_epoch: int, scores: Sequence[float]) -> float:
    """The rate for update `step`, counted from 0, after validations that gave `scores`."""
    epoch = step // steps_per_epoch
    match settings.schedule:
        case "one-cycle":
            factor = _one_cycle(step / (settings.epochs * steps_per_epoch), settings.warmup)
        case "step":
            factor = settings.decay ** (max(0, epoch - settings.decay_start) // settings.decay_every)
        case "inverse-sqrt":
            factor = min((step + 1) / settings.warmup_steps, math.sqrt(settings.warmup_steps / (step + 1)))
        case "plateau":
            factor = settings.decay ** _plateaus(scores, settings.patience)
        case "table":
            factor = settings.lr_factors[min(epoch, len(settings.lr_factors) - 1)]
        case _:
            factor = 1.0
    return settings.lr * factor


def _one_cycle(done: float, warmup: float) -> float:
    """Half a cosine up to 1, then half a cosine down to 0."""
    if done < warmup:
        return ONE_CYCLE_START + (1 - ONE_CYCLE_START) * (1 - math.cos(math.pi * done / warmup)) / 2
    return (1 + math.cos(math.pi * (done - warmup) / (1 - warmup))) / 2


def _plateaus(scores: Sequence[float], patience: int) -> int:
    """How often more than `patience` validations in a row have failed to beat the best."""
    best, waited, plateaus = -math.inf, 0, 0
    for score in scores:
        best, waited = (score, 0) if score > best else (best, waited + 1)
        if waited > patience:
            plateaus, waited = plateaus + 1, 0
    return plateaus
