"""How a part declares its settings: as a dataclass next to its code, or as its constructor's keywords.

A recipe's flat keys are the fields of the parts that it is made of. pydantic converts and checks their values.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, dataclass_transform, get_args, get_origin

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from mia.errors import InputError, unknown

T = TypeVar("T")
LARGEST_SIZE = 10**7

Size = Annotated[int, Field(ge=1, le=LARGEST_SIZE)]
Count = Annotated[int, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
NonNegative = Annotated[float, Field(ge=0)]
Numbers = Annotated[
    tuple[NonNegative, ...],
    BeforeValidator(lambda value: value.strip("[]()").split(",") if isinstance(value, str) else value),
    Field(min_length=1),
]

#: A key that shapes the network, so that a run started from this one inherits it.
Network = Annotated[T, "network"]
#: A key that says how a machine does the work. It may change when a run resumes.
Machine = Annotated[T, "machine"]
#: A key that may name a file. What tells one run from another is then that file's content.
File = Annotated[T, "file"]

_DEMANDS = {
    "int": "be a whole number",
    "float": "be a number",
    "finite": "be a number",
    "bool": "be true or false",
    "string": 'be text, such as "none"',
    "tuple": "be a list of numbers",
    "greater_than_equal": "be at least {ge:g}",
    "less_than": "be below {lt:g}",
    "less_than_equal": "be at most {le:,}",
}


@dataclass_transform(frozen_default=True, kw_only_default=True)
def settings(kind: type[T]) -> type[T]:
    return dataclasses.dataclass(frozen=True, kw_only=True)(kind)


class Key(NamedTuple):
    type: Any
    default: Any

    def is_(self, mark: str) -> bool:
        """Whether the type is wrapped in `Network` ("network"), `Machine` or `File`."""
        return mark in getattr(self.type, "__metadata__", ())

    def convert(self, name: str, value: Any) -> Any:
        """`value`, which may be text from the command line, in this key's type. `name` starts the message."""
        if isinstance(self.default, str) and value is not None:
            value = str(value)
        try:
            return _adapter(self.type).validate_python(value)
        except ValidationError as error:
            fault = error.errors()[0]
        if fault["type"] == "literal_error":
            choices = get_args(self.type.__origin__ if get_origin(self.type) is Annotated else self.type)
            raise unknown(f"value of {name}", value, map(str, choices))
        demand = _DEMANDS.get(fault["type"]) or _DEMANDS.get(fault["type"].partition("_")[0])
        if demand is None:
            raise InputError(f"{name}={value!r}: {fault['msg']}")
        raise InputError(f"{name} must {demand.format_map(fault.get('ctx', {}))}, not {value!r}")


@functools.cache
def _adapter(kind: Any) -> TypeAdapter:
    return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False))


def keys_of(kind: Any) -> dict[str, Key]:
    """The fields of a class of settings that have defaults."""
    fields = (each for each in dataclasses.fields(kind) if each.default is not dataclasses.MISSING)
    return {each.name: Key(each.type, each.default) for each in fields}


def keywords_of(constructor: Callable[..., Any], but: Collection[str] = ()) -> dict[str, Key]:
    """A constructor's keywords that have plain defaults. One with no bounds or choices takes its default's type."""
    return {
        name: Key(kind if get_origin(kind := each.annotation) in (Annotated, Literal) else type(default), default)
        for name, each in inspect.signature(constructor).parameters.items()
        if isinstance(default := each.default, bool | int | float | str) and name not in but
    }


def call_with(constructor: Callable[..., Any], offered: Mapping[str, Any]) -> Any:
    """Call `constructor` with those of the `offered` keywords that it names."""
    named = inspect.signature(constructor).parameters
    return constructor(**{name: value for name, value in offered.items() if name in named})


def part_of(kind: type[T], whole: Any, /, **changes: Any) -> T:
    """The settings of the class `kind` that `whole` holds, but for these `changes`, which are checked."""
    keys = keys_of(kind)
    for name in sorted(changes.keys() - keys.keys()):
        raise unknown("key", name, keys)
    converted = {name: keys[name].convert(name, value) for name, value in changes.items()}
    return kind(**{name: getattr(whole, name) for name in keys} | converted)
