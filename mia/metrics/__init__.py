"""Scores for captions, answers and points. Nothing here imports torch."""

from mia.metrics.captions import check_metrics, score_captions
from mia.metrics.comparison import Comparison, compare_scores
from mia.metrics.ngrams import CiderD
from mia.metrics.pointing import score_pointing
from mia.metrics.scores import Scores
from mia.metrics.vqa import score_answers

__all__ = [
    "CiderD",
    "Comparison",
    "Scores",
    "check_metrics",
    "compare_scores",
    "score_answers",
    "score_captions",
    "score_pointing",
]
