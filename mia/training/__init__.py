"""The one trainer, for every task."""

from mia.training.hardware import Hardware
from mia.training.settings import Training
from mia.training.task import Examples, Loss, Minimising, Task
from mia.training.trainer import fit, predict

__all__ = ["Examples", "Hardware", "Loss", "Minimising", "Task", "Training", "fit", "predict"]
