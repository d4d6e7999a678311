"""Drawn scenes of coloured shapes: a data set that needs no download, and whose truth is known."""

from mia.data_prep.scenes.layout import CONFOUNDED_PAIR
from mia.data_prep.scenes.writing import draw_scenes

__all__ = ["CONFOUNDED_PAIR", "draw_scenes"]
