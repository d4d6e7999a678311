"""Concepts: the words for what a photo shows, each with a score. See docs/concepts.md.

A source finds them, a table keeps those of a whole data set, and a model's embedding turns them into vectors.
"""

from mia.concepts.batch import Concepts
from mia.concepts.choosing import attach_concepts, choose_concepts, concepts_for
from mia.concepts.encoder import PhotoEncoder
from mia.concepts.inputs import EncodedData, as_images
from mia.concepts.photos import OpenedPhotos, opened_in_batches

__all__ = [
    "Concepts",
    "EncodedData",
    "OpenedPhotos",
    "PhotoEncoder",
    "as_images",
    "attach_concepts",
    "choose_concepts",
    "concepts_for",
    "opened_in_batches",
]
