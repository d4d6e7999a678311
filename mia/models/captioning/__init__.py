"""Our captioners. Importing a module registers its networks."""

from mia.models.captioning import aoanet, ciic, language_model, lstm, sgae, transformer, up_down  # noqa: F401
