"""From a grid of runs to tables and figures. Only `Experiment`, which trains, imports torch."""

from typing import TYPE_CHECKING, Any

from mia.experiments.design import Claim, System, Table, read_table

if TYPE_CHECKING:
    from mia.experiments.runner import Experiment

__all__ = ["Claim", "Experiment", "System", "Table", "read_table"]


def __getattr__(name: str) -> Any:
    if name != "Experiment":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from mia.experiments.runner import Experiment

    return Experiment
