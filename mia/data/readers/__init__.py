"""Readers of users' files. Each checks its input once and raises an InputError that names the file and the place."""

from mia.data.readers.annotations import (
    QuestionSet,
    read_answers,
    read_bare_questions,
    read_captions,
    read_questions,
    read_splits,
    read_text_groups,
)
from mia.data.readers.columns import parse_columns
from mia.data.readers.features import FeatureSource
from mia.data.readers.ids import Entry, PhotoIndex, id_key
from mia.data.readers.labels import Boxes, is_word_list, read_boxes, read_scored_concepts, read_word_list
from mia.data.readers.predictions import Predictions, read_predictions
from mia.data.readers.sources import Sources, open_sources
from mia.data.readers.tables import Reader, Reading

__all__ = [
    "Boxes",
    "Entry",
    "FeatureSource",
    "PhotoIndex",
    "Predictions",
    "QuestionSet",
    "Reader",
    "Reading",
    "Sources",
    "id_key",
    "is_word_list",
    "open_sources",
    "parse_columns",
    "read_answers",
    "read_bare_questions",
    "read_boxes",
    "read_captions",
    "read_predictions",
    "read_questions",
    "read_scored_concepts",
    "read_splits",
    "read_text_groups",
    "read_word_list",
]
