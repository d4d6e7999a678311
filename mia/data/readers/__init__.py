"""Readers of users' files. Each checks its input once and raises an InputError that names the file and the place."""

from mia.data.readers.boxes import Boxes, read_boxes
from mia.data.readers.captions import read_captions, read_text_groups
from mia.data.readers.columns import parse_columns
from mia.data.readers.concepts import is_word_list, read_scored_concepts, read_word_list
from mia.data.readers.features import FeatureSource
from mia.data.readers.ids import PhotoIndex, id_key
from mia.data.readers.predictions import Predictions, read_predictions
from mia.data.readers.questions import QuestionSet, read_answers, read_bare_questions, read_questions
from mia.data.readers.roles import Reading
from mia.data.readers.rows import Entry
from mia.data.readers.sources import Sources, open_sources
from mia.data.readers.splits import read_splits
from mia.data.readers.tables import Reader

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
