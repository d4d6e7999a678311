"""A pretrained causal language model as the decoder."""

from mia.models.captioning.language_model import model  # noqa: F401
