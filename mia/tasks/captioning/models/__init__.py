"""The built-in captioners. Importing a module registers its models."""

from mia.tasks.captioning.models import aoanet, regional_attention, single_lstm, transformer, up_down

__all__ = ["aoanet", "regional_attention", "single_lstm", "transformer", "up_down"]
