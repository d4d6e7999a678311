"""The built-in VQA models. Importing a module registers its model."""

from mia.models.vqa import ban, up_down  # noqa: F401
