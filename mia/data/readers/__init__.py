"""Readers of users' files. Each checks its input once and raises an InputError that names the file and the place.

A table passes through `sources` (what was named), `documents` (what each file holds), `shapes` (flat records) and
`tables` (a role for each field, by the names in `columns`). Its `rows` become `annotations`, `predictions` or `labels`.
"""

# ruff: noqa: F401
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
