"""The one trainer, for every task."""

from mia.training.hardware import Hardware
from mia.training.trainable import Examples, Loss, Minimising, Trainable, Training
from mia.training.trainer import fit, predict

__all__ = ["Examples", "Hardware", "Loss", "Minimising", "Trainable", "Training", "fit", "predict"]
