"""Captioning. Importing this registers the built-in captioners; a user's own subclasses `Captioner`."""

from mia.decoding import Step
from mia.tasks.captioning import language_model as _language_model  # noqa: F401
from mia.tasks.captioning.ciic import plan as _ciic  # noqa: F401
from mia.tasks.captioning.hooks import Captioner
from mia.tasks.captioning.plan import CaptionerPlan
from mia.tasks.captioning.sgae import plan as _sgae  # noqa: F401

__all__ = ["Captioner", "CaptionerPlan", "Step"]
