"""Visual question answering. Importing this registers the built-in models; a user's own subclasses `Answerer`."""

from mia.models.vqa.answerer import Answerer
from mia.models.vqa.layers import Answers, Questions
from mia.models.vqa.model import AnswererPlan

__all__ = ["Answerer", "AnswererPlan", "Answers", "Questions"]
