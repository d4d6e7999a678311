"""A loaded captioner, alone or with other runs as an ensemble."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from mia.api.model import Model
from mia.concepts import OpenedPhotos, opened_in_batches
from mia.config.settings import Key, part_of
from mia.data.dataset import PreparedData
from mia.data.records import Id
from mia.decoding import Decoding
from mia.decoding.search import Limited
from mia.errors import InputError
from mia.models.captioning.batches import captioned_rows
from mia.models.captioning.captioner import Captioner, Ensemble
from mia.models.captioning.model import ScoredCaption
from mia.models.captioning.statistics import cider_scorer_of_data
from mia.runs.run import NGRAMS_NAME, Run
from mia.text.languages import Language
from mia.training import Hardware, predict

if TYPE_CHECKING:
    from mia.data.photos import PhotoLike

_COMMONEST = 30  # enough of a vocabulary to tell its language


class CaptioningModel(Model):
    """What `mia.load` gives for a captioner's run.

    An ensemble averages its runs' word probabilities. The first run gives the decoding keys and the data.
    """

    def __init__(self, run: Run, hardware: Hardware, others: Sequence[Model] = ()) -> None:
        super().__init__(run, hardware)
        for other in others:
            if other.text_model.tokenizer.spellings != self.text_model.tokenizer.spellings:
                raise InputError(
                    f"{other.run.folder}: its vocabulary is not that of {run.folder}; "
                    "train the members of an ensemble on the same captions, with the same min_count and tokenizer"
                )
        self.others = others
        self.unfinished |= any(other.unfinished for other in others)
        networks = [each.text_model.network for each in (self, *others)]
        self._network = Ensemble(networks).eval() if others else networks[0]

    @property
    def network(self) -> Captioner:
        """The torch module; of several runs, one that holds them all. Its inner names are not public."""
        return self._network

    def join_other_processes(self) -> None:
        super().join_other_processes()
        for other in self.others:
            other.hardware = self.hardware  # for its concepts and its extractor

    def caption(self, photos: "Iterable[PhotoLike]", **decoding: Any) -> list[str]:
        """A caption for each photo. `decoding` changes keys of the recipe, such as `beam`."""
        return list(map(_first, self.best_captions(photos, 1, **decoding)))

    def best_captions(
        self, photos: "Iterable[PhotoLike] | OpenedPhotos", top: int = 5, **decoding: Any
    ) -> list[list[ScoredCaption]]:
        """Each photo's `top` captions, best first, or as many as were found.

        A score is what the search ranks by: a log-probability or, by consensus, the mean CIDEr-D against all draws,
        plus any vote of the concepts.
        """
        write, found = self._writer(top, decoding), []
        for batch in opened_in_batches(photos, "Captioning"):
            inputs = self.inputs(batch)
            with self.predicting():
                found += write(inputs)
        return found

    def best_captions_of_split(
        self, data: PreparedData, split: str, top: int, **decoding: Any
    ) -> dict[Id, list[ScoredCaption]]:
        examples = self.examples(data, split)
        return examples.by_id(predict(self.network, self._writer(top, decoding, data), examples, self.hardware))[1]

    def _predict(self, examples: Any, data: PreparedData, decoding: dict[str, Any]) -> list[str]:
        return list(map(_first, predict(self.network, self._writer(1, decoding, data), examples, self.hardware)))

    def _writer(
        self, top: int, decoding: dict[str, Any], data: PreparedData | None = None
    ) -> Callable[[Any], list[list[ScoredCaption]]]:
        top, keys = Key(Limited, 1).convert("top", top), self.decoding(decoding, data)
        return functools.partial(self.text_model.write, keys=keys, top=top, network=self.network)

    def inputs(self, photos: OpenedPhotos) -> Any:
        each = [member.read_photos(photos)[0] for member in (self, *self.others)]
        return each if self.others else each[0]

    def examples(self, data: PreparedData, split: str, to_score: Sequence[int] | None = None) -> Any:
        own = super().examples(data, split, to_score)
        each = [own.images, *(other.examples(data, split, to_score).images for other in self.others)]
        return dataclasses.replace(own, images=functools.partial(_of_each, each)) if self.others else own

    def learnt_rows(self, data: PreparedData, split: str) -> set[int]:
        return super().learnt_rows(data, split).union(*(other.learnt_rows(data, split) for other in self.others))

    def decoding(self, changes: dict[str, Any], data: PreparedData | None = None) -> Decoding:
        """The recipe's decoding keys, but for these `changes`. They are refused before any photo is read."""
        keys, model = part_of(Decoding, self.recipe, **changes), self.text_model
        keys.constraints(model.tokenizer)
        for key in ("consensus_concepts", "consensus_doubt"):
            if key in changes and getattr(keys, key) and not self.recipe.reads_concepts:
                raise InputError(f"{self.run.folder}: reads no concepts, so none can vote; leave out {key}")
        if keys.no_broken_endings:
            Language(model.vocabulary.words[:_COMMONEST]).warn_unless_english("no_broken_endings=true")
        if keys.by_consensus and model.cider_scorer is None:
            if not (data := self.run.own_data() or data) or not captioned_rows(data, "train"):
                raise InputError(
                    f"{self.run.folder}: has no {NGRAMS_NAME}, so consensus needs training captions, and its data set "
                    f"is no longer in {self.run.data['path']}; put that back, name one with --data DATA, or use "
                    "consensus=0"
                )
            model.cider_scorer = cider_scorer_of_data(data, model.tokenizer)
        return keys


def _first(found: Sequence[ScoredCaption]) -> str:
    return found[0].caption if found else ""


def _of_each(each: Sequence[Callable[[Sequence[int]], Any]], rows: Sequence[int]) -> list[Any]:
    return [images(rows) for images in each]
