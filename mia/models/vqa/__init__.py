"""Our VQA networks. Importing a module registers its network."""

from mia.models.vqa import ban, up_down  # noqa: F401
