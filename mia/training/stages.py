"""The time of the stages that come before a run's main training, whoever trains them and wherever they are kept."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypedDict


class Stage(TypedDict):
    name: str
    seconds: float
    cpu_seconds: float


_noted: ContextVar[list[Stage] | None] = ContextVar("stages", default=None)


@contextmanager
def noted_stages() -> Iterator[list[Stage]]:
    """Gathers each `fit` inside, also one that only loads what was trained before. An outer call sees none of them."""
    stages: list[Stage] = []
    token = _noted.set(stages)
    try:
        yield stages
    finally:
        _noted.reset(token)


def note_stage(name: str, result: Mapping[str, Any]) -> None:
    if (stages := _noted.get()) is not None:
        stages.append(Stage(name=name, seconds=result["seconds"], cpu_seconds=result["cpu_seconds"]))
