"""CIIC (Liu et al., CVPR 2022): an interventional detector head, a two-stream encoder and an interventional decoder."""

from mia.models.captioning.ciic import detector, model  # noqa: F401
