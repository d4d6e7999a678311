"""Scores for captions and answers. Nothing here imports torch."""

from mia.metrics.captions import score_captions
from mia.metrics.cider import CiderD
from mia.metrics.scores import Scores
from mia.metrics.vqa import score_answers

__all__ = ["CiderD", "Scores", "score_answers", "score_captions"]
