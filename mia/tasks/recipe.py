"""All that defines a run, as flat keys. Each part declares its own; a task's recipe adds those of its parts."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any, ClassVar, Literal, Self

from mia.concepts.choosing import source_keys
from mia.concepts.embedding import ConceptSettings
from mia.config.recipes import RecipeFile, check_cases, entries
from mia.config.settings import Added, Key, Network, Size, keys_of, keywords_of, settings
from mia.errors import InputError, unknown
from mia.registry import Registry, refiners
from mia.tasks.refining import RefinerSettings, refiner_keys
from mia.text.languages import AUTO
from mia.training.settings import MACHINE_KEYS, Training

#: What other libraries call our keys.
_KNOWN_AS = {
    "learning_rate": "lr",
    "num_epochs": "epochs",
    "num_train_epochs": "epochs",
    "num_beams": "beam",
    "beam_size": "beam",
    "d_model": "width",
    "hidden_size": "width",
    "label_smoothing": "smoothing",
    "max_grad_norm": "clip_norm",
    "gradient_accumulation_steps": "accumulation",
}


@settings
class Recipe(RefinerSettings, ConceptSettings, Training):
    """`options` holds the keys that are keywords of the model's, the refiner's or the concept source's constructor."""

    models: ClassVar[Registry]

    model: str
    options: Mapping[str, Any] = field(default_factory=dict)
    size: Network[Literal["paper", "small"]] = "paper"
    init: str = ""
    keep_vocabulary: Added[bool] = False
    width: Network[Size] = 512
    tokenizer: Added[str] = AUTO
    min_count: Network[Size] = 5
    max_words: Size = 16
    word_vectors: Network[str] = ""

    @classmethod
    def known_keys(cls, model: str, refiner: str, concepts: str) -> dict[str, Key]:
        keys = keys_of(cls)
        keys |= keywords_of(cls.models[model], but=keys)
        keys |= refiner_keys(refiner, taken=keys)
        if clashing := sorted(keys.keys() & source_keys(concepts).keys()):
            raise InputError(f"the concept source {concepts} has a keyword {clashing[0]!r}, as the recipe has already")
        return keys | source_keys(concepts)

    @classmethod
    def peek(cls, file: RecipeFile, given: Mapping[str, Any], name: str) -> str:
        """One key, as text, before the cases that it decides on are known."""
        size = given.get("size", {key: value for _, key, value in entries(file, "")}.get("size", cls.size))
        sized = {key: value for _, key, value in entries(file, str(size))} | {"size": size, **given}
        return str(sized.get(name, getattr(cls, name, "")) or "")

    @classmethod
    def resolve(
        cls, file: RecipeFile, overrides: Mapping[str, Any], inherited: Mapping[str, Any] | None = None
    ) -> Self:
        """Later wins: the defaults; each file's plain keys, its size's and its cases'; `inherited`; the overrides."""
        given = {**(inherited or {}), **overrides}
        check_cases(file, ["scst", "with-text", *refiners.names()])
        size, *cases = (cls.peek(file, given, name) for name in ("size", "refiner", "objective"))
        cases += ["with-text"] if cls.peek(file, given, "text") else []
        found = [*entries(file, size, cases), *(("", key, value) for key, value in given.items())]
        return cls._checked(file.model, found, may_lack=(inherited or {}).keys() - overrides.keys())

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any]) -> Self:
        """What `keys` gave, in this release or an earlier one. Keys that are newer take their defaults."""
        return cls._checked(keys["model"], [("", *pair) for pair in keys.items()], may_lack=keys)

    @classmethod
    def _checked(cls, model: str, found: list[tuple[str, str, Any]], may_lack: Any) -> Self:
        last = {key: value for _, key, value in found}
        known = cls.known_keys(model, str(last.get("refiner", cls.refiner)), str(last.get("concepts", "")))
        values = {name: key.default for name, key in known.items()}
        for place, name, value in found:
            if name in known:
                values[name] = known[name].convert(place + name, value)
            elif name not in may_lack:
                ours = _KNOWN_AS.get(name)
                fault = f"unknown recipe key {name!r}. Did you mean {ours!r}?" if ours in known else None
                raise InputError(f"{place}{fault or unknown('recipe key', name, known)}")
        own = {name: values.pop(name) for name in keys_of(cls)}
        return cls(model=model, options=values, **own)

    def keys(self) -> dict[str, Any]:
        """Every key with its value, as JSON holds them."""
        values = {"model": self.model, **{name: getattr(self, name) for name in keys_of(type(self))}, **self.options}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}

    def identity(self) -> dict[str, Any]:
        """The keys that tell this run from another, the same in every release."""
        values, always = self.keys(), keywords_of(self.models[self.model])
        known = self.known_keys(self.model, self.refiner, self.concepts)
        added = (name for name, key in known.items() if key.is_("added") or name in self.options.keys() - always.keys())
        unused = {name for name in added if values[name] == known[name].default}
        return {key: value for key, value in values.items() if key not in (*MACHINE_KEYS, *unused)}

    def network_keys(self) -> dict[str, Any]:
        """The keys that shape the network, which a run started from this one inherits."""
        own = (name for name, key in keys_of(type(self)).items() if key.is_("network"))
        return {name: getattr(self, name) for name in own} | dict(self.options)

    def machine_and_seed(self) -> dict[str, Any]:
        """The keys that an earlier stage shares with the main training, whatever it trains."""
        return {key: getattr(self, key) for key in (*MACHINE_KEYS, "seed")}

    def earlier_stage(self) -> dict[str, Any]:
        """The overrides for a run that must come first if there is no `init`. Empty if none must."""
        return {}

    @property
    def reads_concepts(self) -> bool:
        return refiners[self.refiner].mixes or "concepts" in self.models[self.model].streams
