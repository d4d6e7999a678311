"""A network only computes. Whatever is special about training one kind of network is that kind's plan."""

from typing import Any, ClassVar, Self


class Plan:
    """`class MyPlan(CaptionerPlan, network=MyCaptioner)` becomes the plan of that network and of its subclasses."""

    _by_network: ClassVar[dict[type, Any]] = {}

    def __init_subclass__(cls, network: type | None = None) -> None:
        if network:
            cls._by_network[network] = cls

    @classmethod
    def of(cls, network: Any) -> Self:
        """The plan of a class of networks."""
        kinds = getattr(network, "__mro__", ())
        return next((cls._by_network[kind] for kind in kinds if kind in cls._by_network), cls)()
