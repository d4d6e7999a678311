"""The released home of `concepts_for`."""

from mia.concepts import concepts_for

__all__ = ["concepts_for"]
