"""Captions without photos, to learn from first. Concepts are words, so a caption can stand in for its photo."""

import contextlib
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mia.concepts import Concepts, EncodedData, as_images
from mia.concepts.batch import CONCEPTS_KEPT
from mia.concepts.colours import ColourProbe, stated_colours
from mia.concepts.inputs import IMAGINED_COLOURS
from mia.concepts.scorers import fit_ridge
from mia.concepts.texts import Texts, word_shares
from mia.config.settings import File, NonNegative, Size, keys_of, settings
from mia.data import readers
from mia.data.dataset import PreparedData
from mia.data.records import Regions, whole_photo_boxes
from mia.extractors.weights import digest_of
from mia.files import locked, short_digest
from mia.models.captioning.batches import CaptionBatch, captioned_rows, encode_captions
from mia.models.captioning.model import CaptionerModel
from mia.models.captioning.objectives import ObjectiveSettings
from mia.models.captioning.recipe import CaptionerRecipe
from mia.models.recipe import RefinerSettings
from mia.runs.run import RESULT_NAME
from mia.tasks.held_out import HeldOutPhotos, TextFinder, are_mostly_one_photos, without_photo_names
from mia.text.languages import AUTO
from mia.text.tokenizers import Tokenizer
from mia.text.vocabulary import Vocabulary
from mia.training import Hardware, fit

WARMUP, WEIGHT_DECAY = 0.05, 0.01
#: With the network's own keys, these decide what the stage learns.
_SHAPE_THE_STAGE = (
    *("model", "seed", "epochs", "lr", "batch_size", "smoothing", "captions_per_image", "max_words", "text_noise"),
    *("text_regions", "refiner_lr_factor", "freeze_host", "optimizer", "beta1", "beta2", "eps"),
    *("clip_norm", "clip_value"),
)
MOST_WORDS, MOST_PHOTOS, NEIGHBOURS = 1000, 20_000, 20
_FEWEST_IN_A_POOL = 5
Groups = Sequence[Sequence[str]]


@settings
class TextSettings:
    text: File[str] = ""
    text_epochs: Size = 1
    text_lr: NonNegative = 2e-3
    text_batch_size: Size = 32
    text_min_count: Size = 40
    text_noise: NonNegative = 0.7
    text_regions: Literal["blank", "similar"] = "blank"


@settings
class CaptioningRecipe(TextSettings, CaptionerRecipe):
    def earlier_stage(self) -> dict[str, Any]:
        text = {key: getattr(self, key) for key in keys_of(TextSettings)} if self.text else {}
        text |= {} if self.tokenizer == AUTO else {"tokenizer": self.tokenizer}
        return {"objective": "xe", **text} if self.objective == "scst" else {}


def read_groups(path: str, data: PreparedData) -> list[list[str]]:
    """The file's captions, grouped by the photo that they describe, less those of `data`'s validation and test photos.

    A caption is left out if it holds one of theirs. So is its whole group, if that is named as such a photo or half
    of its captions are that photo's.
    """
    held_out, kept = HeldOutPhotos(data), []
    finder = TextFinder((caption, row) for row in held_out.rows for caption in data.captions[row])
    groups = readers.read_text_groups(path)
    for name, captions in groups:
        owners = list(map(finder.owners_in, captions))
        if not (are_mostly_one_photos(owners) or held_out.are_named(name, captions)):
            own = (without_photo_names(caption) for caption, rows in zip(captions, owners, strict=True) if not rows)
            kept.append(list(filter(None, own)))
    held_out.report(path, "captions", sum(len(captions) for _, captions in groups), sum(map(len, kept)))
    return list(filter(None, kept))


def _training_rows(data: PreparedData) -> list[int]:
    rows = captioned_rows(data, "train")
    return rows[:: 1 + len(rows) // MOST_PHOTOS]


def _one_of_the_nearest(likeness: Tensor, generator: np.random.Generator) -> Tensor:
    """From [groups, photos] to a photo for each group."""
    nearest = likeness.topk(min(NEIGHBOURS, likeness.shape[1])).indices
    return nearest[np.arange(len(nearest)), generator.integers(nearest.shape[1], size=len(nearest))]


class ImaginedConcepts:
    """The concepts that the source might have found in the photo that some captions describe.

    A linear map, fitted on the training photos, turns the captions' words into scores. To these it adds `noise` times
    what that map got wrong for a training photo with similar captions, so that they err as real concepts do.
    """

    def __init__(self, encoded: EncodedData, noise: float) -> None:
        data, rows = encoded.data, _training_rows(encoded.data)
        self._split = Texts(data).language.splitter.scored
        found = list(encoded.concepts(rows))
        self.words = [word for word, _ in Counter(word for own in found for word in own).most_common(MOST_WORDS)]
        columns = {word: column for column, word in enumerate(self.words)}
        scores = np.zeros((len(rows), len(columns) + 1), np.float32)  # the last column takes the rarer words
        for own, row in zip(found, scores, strict=True):
            row[[columns.get(word, -1) for word in own]] = list(own.values())
        real = torch.from_numpy(scores[:, :-1])
        self._map = fit_ridge(self._shares([data.captions[row] for row in rows]), real)
        self._errors, self._usual = noise * (real - self._map.held_out), real.mean(0)
        self._directions = normalize(self._map.held_out - self._usual)

    def _shares(self, groups: Groups) -> Tensor:
        return torch.from_numpy(word_shares([list(map(self._split, own)) for own in groups], self.words))

    def __call__(self, groups: Groups, generator: np.random.Generator) -> Concepts:
        expected = self._shares(groups) @ self._map.weight + self._map.bias
        chosen = _one_of_the_nearest((expected - self._usual) @ self._directions.T, generator)
        scores, best = (expected + self._errors[chosen]).topk(min(CONCEPTS_KEPT, len(self.words)))
        return Concepts.numbered(self.words, best, scores.clamp(0, 1))


class ImaginedColours:
    """The colours that concepts might have gathered in the photo that some captions describe.

    Each is what a training photo's concept did gather: one whose captions gave it the same colour, or likewise none.
    It is the same word too, if there are enough of those. So they err as real colours do.
    """

    def __init__(self, encoded: EncodedData, count: int) -> None:
        views, self._split = encoded.views(count), Texts(encoded.data).language.splitter.scored
        self._read, self._count = ColourProbe(encoded.data.features.dim).fit(views), count or CONCEPTS_KEPT
        pools = defaultdict(list)
        for place, (word, own) in enumerate(zip(views.words, views.colours, strict=True)):
            for key in ((word, _main(own)), _main(own), "any"):
                pools[key].append(place)
        self._pools = {key: own for key, own in pools.items() if len(own) >= _FEWEST_IN_A_POOL or key == "any"}

    def __call__(self, groups: Groups, concepts: Concepts, generator: np.random.Generator) -> Tensor:
        places, chances = np.zeros((len(groups), self._count), int), generator.random((len(groups), self._count))
        for row, (group, words) in enumerate(zip(groups, concepts.words, strict=True)):
            stated = stated_colours(map(self._split, group))
            for column, word in enumerate(words[: self._count]):
                colour = _main(stated.get(word))
                pool = self._pools.get((word, colour)) or self._pools.get(colour) or self._pools["any"]
                places[row, column] = pool[int(chances[row, column] * len(pool))]
        return self._read[places]


def _main(colours: Counter[int] | None) -> int | None:
    return colours.most_common(1)[0][0] if colours else None


class SimilarRegions:
    """The regions of a training photo with similar captions: right about the kind of scene, and wrong in detail."""

    def __init__(self, data: PreparedData) -> None:
        texts = Texts(data)
        self._data, self._rows = data, _training_rows(data)
        self._split, self._words = texts.language.splitter.scored, texts.vocabulary()
        shares = self._shares([data.captions[row] for row in self._rows])
        rarity = (len(shares) / (shares > 0).sum(0).clamp(min=1)).log()
        self._directions = normalize(shares * rarity) * rarity

    def _shares(self, groups: Groups) -> Tensor:
        return torch.from_numpy(word_shares([list(map(self._split, own)) for own in groups], self._words))

    def __call__(self, groups: Groups, generator: np.random.Generator) -> list[Regions]:
        chosen = _one_of_the_nearest(self._shares(groups) @ self._directions.T, generator)
        return [self._data.features[self._rows[index]] for index in chosen.tolist()]


@dataclass(frozen=True)
class BlankRegions:
    count: int
    dim: int

    def __call__(self, groups: Groups, generator: np.random.Generator) -> list[Regions]:
        return [Regions(np.zeros((self.count, self.dim), np.float16), whole_photo_boxes(self.count))] * len(groups)


@dataclass(frozen=True)
class BareCaptions:
    """An item is a group of captions, with stand-ins for its photo. With no `imagine`, it has no concepts."""

    groups: Sequence[Sequence[str]]
    imagine: ImaginedConcepts | None
    colour: ImaginedColours | None
    regions: BlankRegions | SimilarRegions
    extras: Callable[[int], Mapping[str, Any]]
    encoded: EncodedData
    tokenizer: Tokenizer
    concept_vocabulary: Vocabulary
    per_image: int
    max_words: int

    def __len__(self) -> int:
        return len(self.groups)

    def batch(self, items: Sequence[int], epoch: int) -> CaptionBatch:
        groups = [self.groups[item] for item in items]
        generator = np.random.default_rng([epoch, *items])
        concepts = self.imagine(groups, generator) if self.imagine else Concepts.of({} for _ in items)
        images = as_images(self.regions(groups, generator), concepts, self.concept_vocabulary, self.encoded.vectors)
        colours = {IMAGINED_COLOURS: self.colour(groups, concepts, generator)} if self.colour else {}
        images = dataclasses.replace(images, extras={**self.extras(len(items)), **colours})
        references = [encode_captions(own, self.tokenizer) for own in groups]
        return CaptionBatch.of(images, references, self.tokenizer, self.per_image, self.max_words, epoch)


def recipe_for_text(recipe: CaptioningRecipe) -> CaptioningRecipe:
    """Cross-entropy on a one-cycle schedule, and no dropout, since the text is seen only a few times."""
    keys: dict[str, Any] = {name: key.default for name, key in keys_of(ObjectiveSettings).items()}
    keys |= {"epochs": recipe.text_epochs, "lr": recipe.text_lr, "batch_size": recipe.text_batch_size}
    keys |= {"schedule": "one-cycle", "warmup": WARMUP, "weight_decay": WEIGHT_DECAY, "finetune": False}
    keys |= {"smoothing": recipe.smoothing}
    options = {key: 0.0 if key.endswith("dropout") else value for key, value in recipe.options.items()}
    has_nothing_to_align = recipe.text_regions == "blank" and recipe.output == "joined" and not recipe.init
    if recipe.refiner == "join" or (recipe.refiner == "adapter" and has_nothing_to_align):
        # Both then have `join`'s stage, and the adapter starts at zero on the photos.
        options = {key: value for key, value in options.items() if key != "adapter_width"}
        keys |= {name: key.default for name, key in keys_of(RefinerSettings).items() if name != "freeze_host"}
        keys |= {"refiner": "join"}
    keys |= {"refiner_dropout": 0.0, "concept_maps": "none"}
    return dataclasses.replace(recipe, **keys, options=options)


def learn_from_text(
    model: CaptionerModel, groups: Sequence[Sequence[str]], encoded: EncodedData, hardware: Hardware
) -> None:
    """Train `model`, whose recipe is a `recipe_for_text`. The data set keeps the result, for other runs too."""
    recipe, start = model.recipe, digest_of(model.network.state_dict())
    keys = {key: getattr(recipe, key) for key in _SHAPE_THE_STAGE} | recipe.network_keys() | recipe.file_digests()
    keys |= {"text": short_digest(groups), "concepts": encoded.table and encoded.table.digest}
    folder = encoded.data.derived_path(f"text-stage-{short_digest([keys, start, dict(model.vocabularies)])}")
    with locked(folder, wait=True) if hardware.is_main else contextlib.nullcontext():
        hardware.wait()
        examples: Any = () if (folder / RESULT_NAME).exists() else _examples(model, groups, encoded)
        fit(model, recipe, examples, folder=folder, hardware=hardware, name="text")


def _examples(model: CaptionerModel, groups: Sequence[Sequence[str]], encoded: EncodedData) -> BareCaptions:
    recipe: Any = model.recipe
    blank = BlankRegions(model.blank_rows(encoded.data.features.max_regions), encoded.data.features.dim)
    return BareCaptions(
        groups,
        ImaginedConcepts(encoded, recipe.text_noise) if encoded.concept_words else None,
        ImaginedColours(encoded, recipe.concept_count) if recipe.concept_colours and encoded.maps else None,
        SimilarRegions(encoded.data) if recipe.text_regions == "similar" else blank,
        model.inputs.extras_of_blanks,
        encoded,
        model.tokenizer,
        model.concept_vocabulary,
        recipe.captions_per_image,
        recipe.max_words,
    )
