"""From a grid of runs to tables and figures. Only training, and showing a run's attention, import torch."""

from mia.experiments.design import Claim, System, Table, read_table

__all__ = ["Claim", "System", "Table", "read_table"]
