"""Captioning. Importing this registers the built-in captioners; a user's own subclasses `Captioner`."""

from mia.decoding import Step
from mia.tasks.captioning import ciic, models, sgae  # noqa: F401
from mia.tasks.captioning.captioner import Captioner

__all__ = ["Captioner", "Step"]
