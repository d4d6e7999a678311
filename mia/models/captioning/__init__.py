"""The built-in captioners. Importing a module registers its models."""

from mia.models.captioning import aoanet, regional_attention, single_lstm, transformer, up_down  # noqa: F401
from mia.models.captioning.ciic import model as _ciic  # noqa: F401
from mia.models.captioning.language_model import model as _language_model  # noqa: F401
from mia.models.captioning.sgae import model as _sgae  # noqa: F401
