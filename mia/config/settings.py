"""The keys that every recipe has. A task adds its own in a subclass, and a model its constructor's keywords."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from mia.errors import InputError, unknown


def setting(
    default: Any,
    *,
    choices: tuple[str, ...] = (),
    least: float | None = None,
    below: float = math.inf,
    added: bool = False,
) -> Any:
    """A dataclass field that is checked: one of `choices`, or a number in [least, below).

    Mark a key as `added` if a release has lacked it, so that experiments' runs keep their names.
    """
    return field(default=default, metadata={"choices": choices, "least": least, "below": below, "added": added})


@dataclass(frozen=True, kw_only=True)
class Training:
    """What the trainer needs. docs/training.md explains each key."""

    epochs: int = setting(30, least=1)
    batch_size: int = setting(32, least=1)
    seed: int = setting(0, least=0)

    optimizer: str = setting("adam", choices=("adam", "adamw", "adamax"))
    lr: float = setting(5e-4, least=0)
    beta1: float = setting(0.9, least=0, below=1)
    beta2: float = setting(0.999, least=0, below=1)
    eps: float = setting(1e-8, least=0)
    weight_decay: float = setting(0.0, least=0)
    clip_value: float = setting(0.0, least=0)
    clip_norm: float = setting(0.0, least=0)

    schedule: str = setting("constant", choices=("constant", "one-cycle", "step", "inverse-sqrt", "plateau", "table"))
    warmup: float = setting(0.3, least=0, below=1)
    warmup_steps: int = setting(20_000, least=1)
    decay: float = setting(0.8, least=0)
    decay_every: int = setting(3, least=1)
    decay_start: int = setting(0, least=0)
    patience: int = setting(3, least=0)
    lr_factors: tuple[float, ...] = (1.0,)

    device: str = setting("auto", choices=("auto", "cpu", "cuda", "mps"))
    precision: str = setting("auto", choices=("auto", "fp32", "bf16", "fp16"))
    accumulation: int = setting(1, least=1)
    workers: int = setting(-1, least=-1)
    compile: bool = False
    checkpoint_seconds: float = setting(120.0, least=0)
    validate_every: int = setting(1, least=1)

    def __post_init__(self) -> None:
        for key in dataclasses.fields(self):
            value, rules = getattr(self, key.name), key.metadata
            if rules.get("choices") and value not in rules["choices"]:
                raise unknown(key.name, value, rules["choices"])
            if rules.get("least") is not None and not rules["least"] <= value < rules["below"]:
                ceiling = f" and below {rules['below']}" if rules["below"] < math.inf else ""
                raise InputError(f"{key.name} must be at least {rules['least']}{ceiling}, not {value}")


#: Keys that say how a machine does the work. They may change when a run resumes.
MACHINE_KEYS = ("device", "precision", "accumulation", "workers", "compile", "checkpoint_seconds")


@dataclass(frozen=True, kw_only=True)
class Recipe(Training):
    """All that defines a run. `options` holds the keyword arguments of the model's constructor."""

    network: ClassVar[tuple[str, ...]] = (
        *("size", "width", "refiner", "guide", "output", "iterations", "outer_skip", "refiner_heads"),
        *("refiner_feedforward", "refiner_dropout", "concepts", "concept_folds", "min_count", "word_vectors"),
    )

    model: str
    options: Mapping[str, Any] = field(default_factory=dict)
    size: str = setting("paper", choices=("paper", "small"))
    init: str = ""
    width: int = setting(512, least=1)

    refiner: str = "mia"
    guide: str = setting("concepts", choices=("concepts", "visual"))
    output: str = setting("fused", choices=("fused", "visual", "concepts"))
    iterations: int = setting(2, least=1)
    outer_skip: str = setting("both", choices=("both", "visual", "none"))
    refiner_heads: int = setting(8, least=1)
    refiner_feedforward: int = setting(2048, least=1)
    refiner_dropout: float = setting(0.1, least=0, below=1)
    refiner_lr_factor: float = setting(1.0, least=0)

    concepts: str = ""
    concept_folds: int = setting(0, least=0)
    min_count: int = setting(5, least=1)
    max_words: int = setting(16, least=1)
    word_vectors: str = ""

    def keys(self) -> dict[str, Any]:
        """Every key with its value, the model's among them, as JSON holds them."""
        own = {key.name: getattr(self, key.name) for key in dataclasses.fields(self) if key.name != "options"}
        return {
            key: list(value) if isinstance(value, tuple) else value for key, value in (own | {**self.options}).items()
        }

    def identity(self) -> dict[str, Any]:
        """The keys that tell this run from another, the same in every release."""
        added = (key for key in dataclasses.fields(self) if key.metadata.get("added"))
        unused = {key.name for key in added if getattr(self, key.name) == key.default}
        return {key: value for key, value in self.keys().items() if key not in (*MACHINE_KEYS, *unused)}

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any]) -> Self:
        own = {key.name for key in dataclasses.fields(cls)}
        values: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in keys.items()
        }
        options = {key: values.pop(key) for key in keys if key not in own}
        return cls(**values, options=options)

    def network_keys(self) -> dict[str, Any]:
        """The keys that shape the network, which a run started from this one inherits."""
        return {key: value for key, value in self.keys().items() if key in self.network or key in self.options}

    def machine_and_seed(self) -> dict[str, Any]:
        """The keys that an earlier stage shares with the main training, whatever it trains."""
        return {key: getattr(self, key) for key in (*MACHINE_KEYS, "seed")}

    def earlier_stage(self) -> dict[str, Any]:
        """The overrides for a run that must come first if there is no `init`. Empty if none must."""
        return {}
