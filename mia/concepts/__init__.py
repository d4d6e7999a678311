"""Concepts: the words for what a photo shows, each with a score. See docs/concepts.md.

A source finds them, a table keeps those of a whole data set, and a model's embedding turns them into vectors.
"""

from mia.concepts.choosing import attach_concepts, choose_concepts, concepts_for
from mia.concepts.photos import Photos
from mia.concepts.table import Concepts

__all__ = ["Concepts", "Photos", "attach_concepts", "choose_concepts", "concepts_for"]
