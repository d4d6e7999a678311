"""A loaded captioner, alone or with other runs as an ensemble."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from mia.api.model import Model
from mia.config.settings import Key, part_of
from mia.data.dataset import PreparedData
from mia.data.records import Id
from mia.decoding import Decoding, Judge, search_many
from mia.decoding.search import Limited
from mia.encoding import OpenedPhotos, opened_in_batches
from mia.errors import InputError
from mia.models.captioning.captioner import Captioner
from mia.models.captioning.ensemble import Ensemble
from mia.runs.run import NGRAMS_NAME, Run
from mia.tasks.captioning.examples import Uncaptioned, captioned_rows
from mia.tasks.captioning.ngrams import judge_of_data
from mia.text.languages import Language
from mia.training import Hardware, predict

if TYPE_CHECKING:
    from mia.data.photos import PhotoLike

_COMMONEST = 30  # enough of a vocabulary to tell its language

Found = TypeVar("Found")


class ScoredCaption(NamedTuple):
    caption: str
    score: float


class CaptioningModel(Model):
    """What `mia.load` gives for a captioner's run.

    An ensemble averages its runs' word probabilities. The first run gives the decoding keys and the data.
    """

    def __init__(self, run: Run, hardware: Hardware, others: Sequence[Model] = ()) -> None:
        super().__init__(run, hardware)
        for other in others:
            if other.task.tokenizer.spellings != self.task.tokenizer.spellings:
                raise InputError(
                    f"{other.run.folder}: its vocabulary is not that of {run.folder}; "
                    "train the members of an ensemble on the same captions, with the same min_count and tokenizer"
                )
        self.others = others
        self._network = Ensemble([each.task.model for each in (self, *others)]).eval() if others else self.task.model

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
        return self._of_photos(photos, functools.partial(self.task.write, self.network, *self.decoding(decoding)))

    def best_captions(self, photos: "Iterable[PhotoLike]", top: int = 5, **decoding: Any) -> list[list[ScoredCaption]]:
        """Each photo's `top` captions, best first, or as many as were found.

        A score is what the search ranks by: a log-probability or, by consensus, the mean CIDEr-D against all draws,
        plus any vote of the concepts.
        """
        return self._of_photos(photos, self._ranking(top, decoding))

    def best_captions_of_split(
        self, data: PreparedData, split: str, top: int, **decoding: Any
    ) -> dict[Id, list[ScoredCaption]]:
        examples = self.examples(data, split, scored=False)
        ranked = predict(self.network, self._ranking(top, decoding, data), examples, self.hardware)
        return self.task.by_id(ranked, examples)[1]

    def _of_photos(self, photos: "Iterable[PhotoLike]", of_batch: Callable[[Any], list[Found]]) -> list[Found]:
        found = []
        for batch in opened_in_batches(photos, "Captioning"):
            inputs = self.inputs(batch)
            with self.predicting():
                found += of_batch(inputs)
        return found

    def _ranking(
        self, top: int, decoding: dict[str, Any], data: PreparedData | None = None
    ) -> Callable[[Any], list[list[ScoredCaption]]]:
        top, (keys, judge) = Key(Limited, 1).convert("top", top), self.decoding(decoding, data)

        def of_batch(images: Any) -> list[list[ScoredCaption]]:
            context, concepts = self.network.encode(images), self.task.voters(images, keys)
            best = search_many(self.network, context, keys, self.task.tokenizer, judge, top, concepts)
            tokens, scores = (part.unflatten(0, (-1, top)).tolist() for part in best)
            return [
                [ScoredCaption(self.task.text_of(ids, keys), score) for ids, score in own if score > -math.inf]
                for own in map(zip, tokens, scores)
            ]

        return of_batch

    def inputs(self, photos: OpenedPhotos) -> Any:
        each = [member.read_photos(photos)[0] for member in (self, *self.others)]
        return each if self.others else each[0]

    def examples(self, data: PreparedData, split: str, *, scored: bool) -> Uncaptioned:
        own = super().examples(data, split, scored=scored)
        each = [own, *(other.examples(data, split, scored=scored) for other in self.others)]
        return Uncaptioned(data, own.rows, functools.partial(_of_each, each)) if self.others else own

    def decoding(self, changes: dict[str, Any], data: PreparedData | None = None) -> tuple[Decoding, Judge | None]:
        """The recipe's decoding keys, but for these `changes`; and a judge, if they need one."""
        keys = part_of(Decoding, self.recipe, **changes)
        keys.constraints(self.task.tokenizer)  # so that they are refused before any photo is read
        if "consensus_concepts" in changes and keys.consensus_concepts and not self.recipe.reads_concepts:
            raise InputError(f"{self.run.folder}: reads no concepts, so none can vote; leave out consensus_concepts")
        if keys.no_broken_endings:
            Language(self.task.vocabulary.words[:_COMMONEST]).warn_unless_english("no_broken_endings=true")
        if not keys.needs_judge or self.task.judge:
            return keys, self.task.judge if keys.needs_judge else None
        try:
            data = data if data and captioned_rows(data, "train") else self.open_data(None)
        except InputError as error:
            raise InputError(
                f"{self.run.folder}: has no {NGRAMS_NAME}, so consensus needs training captions, and its data set is "
                f"no longer in {self.run.data['path']}; put that back, name one with --data DATA, or use consensus=0"
            ) from error
        return keys, judge_of_data(data, self.task.tokenizer)

    def _predict(self, examples: Any, data: PreparedData, decoding: dict[str, Any]) -> list[str]:
        write = functools.partial(self.task.write, self.network, *self.decoding(decoding, data))
        return predict(self.network, write, examples, self.hardware)


def _of_each(each: Sequence[Uncaptioned], rows: Sequence[int]) -> list[Any]:
    return [examples.images(rows) for examples in each]
