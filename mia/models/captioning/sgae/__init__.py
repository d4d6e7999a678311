"""SGAE (Yang et al., CVPR 2019): scene graphs, re-encoded through a dictionary that is learnt from sentences."""

from mia.models.captioning.sgae import model  # noqa: F401
