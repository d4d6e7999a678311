"""From a grid of runs to a table. A script in experiments/ describes a `Table` and hands it to `mia.cli.experiment`."""

from mia.experiments.design import Claim, System, Table
from mia.experiments.runner import Experiment

__all__ = ["Claim", "Experiment", "System", "Table"]
