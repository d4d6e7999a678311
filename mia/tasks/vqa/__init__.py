"""Visual question answering. Importing this registers the built-in models; a user's own subclasses `Answerer`."""

from mia.models.vqa.answerer import Answerer
from mia.models.vqa.structures import Answers, Questions
from mia.tasks.vqa.plan import AnswererPlan

__all__ = ["Answerer", "AnswererPlan", "Answers", "Questions"]
