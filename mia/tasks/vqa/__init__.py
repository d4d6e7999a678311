"""Visual question answering. Importing this registers the built-in models; a user's own subclasses `Answerer`."""

from mia.tasks.vqa import ban, up_down  # noqa: F401
from mia.tasks.vqa.answerer import Answerer
from mia.tasks.vqa.structures import Answers, Questions

__all__ = ["Answerer", "Answers", "Questions"]
