"""From photos and their annotations to a prepared data set."""

from mia.data.dataset import PreparedData
from mia.data_prep.preparation import prepare

__all__ = ["PreparedData", "prepare"]
