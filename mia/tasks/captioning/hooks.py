"""Release 0.2 let a captioner carry its own plan, as methods. This keeps such captioners working."""

import functools
from typing import Any

from mia.models.captioning import captioner
from mia.tasks.captioning.plan import CaptionerPlan

_METHODS = {name: name for name in ("initialise", "lr_factor", "extras", "extras_of_photos")} | {"loss": "loss_under"}
_CLASS_METHODS = ("check", "vocabularies")


class Hooks:
    """Each method does what the class's plan does, for an override to call through `super()`."""

    @classmethod
    def check(cls, recipe: Any, data: Any) -> None:
        CaptionerPlan.of(cls).check(recipe, data)

    @classmethod
    def vocabularies(cls, recipe: Any, data: Any, words: list[str]) -> dict[str, list[str]]:
        return CaptionerPlan.of(cls).vocabularies(recipe, data, words)

    def initialise(self, setup: Any) -> None:
        CaptionerPlan.of(type(self)).initialise(self, setup)

    def loss_under(self, objective: Any, batch: Any, epoch: int) -> Any:
        return CaptionerPlan.of(type(self)).loss(self, objective, batch, epoch)

    def lr_factor(self, parameter_name: str) -> float:
        return CaptionerPlan.of(type(self)).lr_factor(self, parameter_name)

    def extras(self, data: Any, rows: Any) -> Any:
        return CaptionerPlan.of(type(self)).extras(self, data, rows)

    def extras_of_photos(self, photos: Any) -> Any:
        return CaptionerPlan.of(type(self)).extras_of_photos(self, photos)


class Captioner(captioner.Captioner, Hooks):
    __doc__ = captioner.Captioner.__doc__


def _call(hook: str, network: Any, *arguments: Any) -> Any:
    return getattr(network, hook)(*arguments)


@functools.cache
def with_plan(kind: Any) -> tuple[Any, CaptionerPlan]:
    """The class to build for a registered captioner, and its plan: one that calls the hooks, if it has any."""
    if not any(hasattr(kind, hook) for hook in (*_METHODS.values(), *_CLASS_METHODS)):
        return kind, CaptionerPlan.of(kind)
    if not issubclass(kind, Hooks):  # it extends a built-in network, which no longer has them
        kind = type(kind.__name__, (kind, Hooks), {"__module__": kind.__module__})
    plan = CaptionerPlan.of(kind)
    vars(plan).update({name: functools.partial(_call, hook) for name, hook in _METHODS.items()})
    vars(plan).update({name: getattr(kind, name) for name in _CLASS_METHODS})
    return kind, plan
