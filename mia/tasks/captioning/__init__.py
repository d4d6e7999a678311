"""Captioning. Importing this registers the built-in captioners; a user's own subclasses `Captioner`."""

from mia.decoding import Step
from mia.models.captioning.captioner import Captioner
from mia.models.captioning.plan import CaptionerPlan

__all__ = ["Captioner", "CaptionerPlan", "Step"]
