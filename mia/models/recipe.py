"""All that defines a run, as flat keys. Each part declares its own; a task's recipe adds those of its parts."""

from collections.abc import Collection, Mapping
from dataclasses import field
from pathlib import PureWindowsPath
from typing import Any, ClassVar, Literal, Self

from mia.concepts.choosing import source_keys, without_kind
from mia.concepts.inputs import ConceptEmbedding, ConceptSettings
from mia.config import RecipeFile, check_cases, entries
from mia.config.settings import File, Key, Network, NonNegative, Share, Size, call_with, keys_of, keywords_of, settings
from mia.errors import InputError, unknown
from mia.files import digests_of_files, named_encoding
from mia.hub import is_hub_id
from mia.migrations import keys_in_name
from mia.nn.refiners import Refiner
from mia.registry import Registry, refiners
from mia.text.languages import AUTO
from mia.training.trainable import MACHINE_KEYS, Training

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
_MAY_BE_HUB_IDS = ("init", "concepts", "tokenizer")
#: The keywords that any refiner is offered, and the key that holds each.
_OFFERED = {name: name for name in ("iterations", "guide", "output", "outer_skip")} | {
    name: f"refiner_{name}" for name in ("heads", "feedforward", "dropout")
}


@settings
class RefinerSettings:
    refiner: Network[str] = "mia"
    guide: Network[Literal["concepts", "visual"]] = "concepts"
    output: Network[Literal["fused", "visual", "concepts", "joined"]] = "fused"
    iterations: Network[Size] = 2
    outer_skip: Network[Literal["both", "visual", "none"]] = "both"
    concept_maps: Network[Literal["none", "aligned", "shuffled"]] = "none"
    refiner_heads: Network[Size] = 8
    refiner_feedforward: Network[Size] = 2048
    refiner_dropout: Network[Share] = 0.1
    refiner_lr_factor: NonNegative = 1.0
    freeze_host: bool = False


def refiner_keys(name: str, taken: Collection[str]) -> dict[str, Key]:
    """The keys that a refiner's own keywords add. One whose name is `taken` gets the prefix `refiner_`."""
    own = keywords_of(refiners[name], but=["dim", *_OFFERED])
    return {f"refiner_{keyword}" if keyword in taken else keyword: key for keyword, key in own.items()}


@settings
class Recipe(RefinerSettings, ConceptSettings, Training):
    """`options` holds the keys that are keywords of the model's, the refiner's or the concept source's constructor."""

    task: ClassVar[str]
    models: ClassVar[Registry]
    #: The keys that it inherits and has no use for.
    unused: ClassVar[frozenset[str]] = frozenset()

    model: str
    options: Mapping[str, Any] = field(default_factory=dict)
    size: Network[Literal["paper", "small"]] = "paper"
    init: str = ""
    keep_vocabulary: bool = False
    width: Network[Size] = 512
    tokenizer: File[str] = AUTO
    min_count: Network[Size] = 5
    max_words: Size = 16
    word_vectors: File[Network[str]] = ""

    @classmethod
    def known_keys(cls, model: str, chosen: Mapping[str, Any]) -> dict[str, Key]:
        """The class's own keys, and those of the parts that the `chosen` values name."""
        keys = {name: key for name, key in keys_of(cls).items() if name not in cls.unused}
        refiner, concepts = str(chosen.get("refiner", cls.refiner)), str(chosen.get("concepts", ""))
        keys |= keywords_of(cls.models[model], but=keys)
        keys |= refiner_keys(refiner, taken=keys)
        if clashing := sorted(keys.keys() & source_keys(concepts).keys()):
            raise InputError(f"the concept source {concepts} has a keyword {clashing[0]!r}, as the recipe has already")
        return keys | source_keys(concepts)

    @classmethod
    def idle_keys(cls) -> Collection[str]:
        """Keys of parts that a recipe may give whether or not it uses those parts."""
        return ()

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
        """From what `keys` gave. A key that a user's part has gained since takes its default."""
        return cls._checked(keys["model"], [("", *pair) for pair in keys.items()], may_lack=keys)

    @classmethod
    def _checked(cls, model: str, found: list[tuple[str, str, Any]], may_lack: Any) -> Self:
        known = cls.known_keys(model, {key: value for _, key, value in found})
        values = {name: key.default for name, key in known.items()}
        for place, name, value in found:
            if name in known:
                values[name] = known[name].convert(place + name, value)
            elif name not in may_lack and name not in cls.idle_keys():
                ours = _KNOWN_AS.get(name)
                fault = f"unknown recipe key {name!r}. Did you mean {ours!r}?" if ours in known else None
                raise InputError(f"{place}{fault or unknown('recipe key', name, known)}")
        own = {name: values.pop(name) for name in keys_of(cls) if name not in cls.unused}
        return cls(model=model, options=values, **own)

    def keys(self) -> dict[str, Any]:
        """Every key with its value, as JSON holds them."""
        own = {name: getattr(self, name) for name in keys_of(type(self)) if name not in self.unused}
        values = {"model": self.model, **own, **self.options}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}

    def identity(self) -> dict[str, Any]:
        """The keys that tell this run from another, the same in every release."""
        values, known = self.keys(), self.known_keys(self.model, self.keys())
        optional = self.options.keys() - keywords_of(self.models[self.model]).keys() - {*self.idle_keys()}
        unused = {name for name in optional if values[name] == known[name].default}
        return keys_in_name(self.task, {key: values[key] for key in values.keys() - {*MACHINE_KEYS, *unused}})

    def path_keys(self) -> list[str]:
        """The keys that may name a file, a folder or a run."""
        own = (name for name, key in keys_of(type(self)).items() if key.is_("file"))
        return ["init", "concepts", *own, *(name for name, value in self.options.items() if isinstance(value, str))]

    def without_folders(self, known_files: Collection[str] = ()) -> dict[str, str]:
        """The keys that name a place on this machine, each with only its last part. A hub id names none."""
        values = {key: str(value) for key, value in self.keys().items() if key in self.path_keys() and value}

        def is_local(key: str, name: str) -> bool:
            may_be_text = key in self.options and key not in known_files
            return bool(PureWindowsPath(name).root) or not (may_be_text or (key in _MAY_BE_HUB_IDS and is_hub_id(name)))

        names = {key: without_kind(value) for key, value in values.items()}
        return {key: PureWindowsPath(name).name for key, name in names.items() if is_local(key, name)}

    def file_digests(self) -> dict[str, str]:
        """Of the files that training will read, by key. A run that starts from another reads no word vectors."""
        skipped = ("init", "concepts", *["word_vectors"] * bool(self.init))
        digests = digests_of_files(
            {key: value for key, value in self.keys().items() if key in {*self.path_keys()} - {*skipped}}
        )
        return {key: digest + (named_encoding() or "") for key, digest in digests.items()}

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
    def uses_seed(self) -> bool:
        return True

    @property
    def streams(self) -> Collection[str]:
        """Those of the refiner's that the model reads."""
        return self.models[self.model].streams

    @property
    def reads_concepts(self) -> bool:
        return refiners[self.refiner].mixes or "concepts" in self.streams

    @property
    def reads_maps(self) -> bool:
        """Whether the refiner gets its concepts' maps."""
        return self.concept_maps != "none" and refiners[self.refiner].takes_maps

    def build_refiner(self, dim: int) -> Refiner:
        keywords, options = refiner_keys(self.refiner, ()), self.options
        own = {keyword: options.get(f"refiner_{keyword}", options.get(keyword)) for keyword in keywords}
        offered = {keyword: getattr(self, key) for keyword, key in _OFFERED.items()}
        return call_with(refiners[self.refiner], {"dim": dim, "streams": self.streams, **offered, **own})

    def build_concept_embedding(self, dim: int, vector_dim: int, feature_dim: int = 0) -> ConceptEmbedding:
        """With a `feature_dim`, the concepts gather their colours."""
        if not self.reads_concepts:
            return ConceptEmbedding()
        vector_dim = vector_dim if self.concept_embedding == "vectors" else 0
        scored, shuffle = self.concept_scores, self.concept_maps == "shuffled"
        return ConceptEmbedding(
            dim, self.concept_count, vector_dim=vector_dim, scored=scored, feature_dim=feature_dim, shuffle_maps=shuffle
        )
