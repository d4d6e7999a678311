"""The built-in sources. Each is a head that makes a data set's table, and can take on another data set's words."""

import copy
import random
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from mia.concepts.batch import Concepts
from mia.concepts.photos import StoredPhotos, features_of
from mia.concepts.scorers import LARGE_SET, LabelledPhotos, Logistic, NoisyOr, Ridge, Start, fit_ridge, learn_head
from mia.concepts.sources import ConceptSource, Head, read_by_head
from mia.concepts.table import PHOTOS_AT_ONCE, ConceptTable, Found, borrowed, find_all, kept_table
from mia.concepts.texts import Texts, word_shares
from mia.concepts.vectors import ANY_WORD, TextVectors, embed_words, kept_text_vectors
from mia.data.dataset import PreparedData
from mia.errors import InputError, a_few, log
from mia.extractors.opening import open_siglip_embedding
from mia.extractors.specs import describe, same_extractor, spec_digest
from mia.extractors.weights import find_weights
from mia.files import locked, short_digest
from mia.registry import concept_sources
from mia.runs.learnt import Learnt

LOGISTIC_FOLDS = 5
_SAMPLE_OF_A_FOLD = 16_000  # of a large set's photos, whose folds would otherwise keep training waiting
_SUBDUING_PHOTOS, _SUBDUING_ROUNDS = 500, 4


class LinearHead(Head):
    """Each word is one row of its scorer's linear layer."""

    @classmethod
    def table(cls, data: PreparedData, device: str | None) -> ConceptTable:
        """The concepts of a new head of this kind, which the data set keeps. It learns from the training split."""
        raise NotImplementedError

    def table_of_words(
        self, data: PreparedData, words: list[str], folds: int, device: str | None
    ) -> ConceptTable | None:
        """The data set's own `words` from a head whose rows can stand beside this one's; None if there is none."""
        raise NotImplementedError

    def with_rows(self, words: list[str], weight: Tensor, bias: Tensor) -> Self:
        scorer = copy.deepcopy(self.scorer)
        scorer.linear.weight, scorer.linear.bias = nn.Parameter(weight.detach()), nn.Parameter(bias.detach())
        scorer.linear.out_features = len(words)
        return replace(self, words=words, scorer=scorer)

    def without(self, words: Collection[str]) -> Self:
        rows, linear = [row for row, word in enumerate(self.words) if word not in words], self.scorer.linear
        return self.with_rows([self.words[row] for row in rows], linear.weight[rows], linear.bias[rows])

    def joined(self, other: Head) -> Self:
        ours, theirs = self.scorer.linear, other.scorer.linear
        weight, bias = torch.cat([ours.weight, theirs.weight]), torch.cat([ours.bias, theirs.bias])
        both = self.with_rows([*self.words, *other.words], weight, bias)
        return replace(both, learnt=self.learnt | other.learnt, vectors={**self.vectors, **other.vectors})

    def subdued(self, texts: Texts, device: str | None) -> Self:
        """Scale down a word that it finds more often than the texts use it, such as "snow" on white roofs."""
        head = self
        for _ in range(_SUBDUING_ROUNDS):  # a score near 1 falls by less than its odds do
            linear = head.scorer.linear
            head = head.with_rows(head.words, linear.weight, linear.bias + head._used_over_found(texts, device).log())
        return head

    def _used_over_found(self, texts: Texts, device: str | None) -> Tensor:
        rows = texts.rows("train")
        rows = rows[:: 1 + len(rows) // _SUBDUING_PHOTOS]
        used, found = Counter(word for row in rows for word in texts.words(row)), Counter[str]()
        for scores in (own for _, batch in find_all(self, texts.data, device, rows) for own in batch):
            found.update(scores)
        return torch.tensor([(used[word] + 1) / max(found[word], used[word] + 1) for word in self.words])

    def _start(self, words: list[str], centre: Tensor) -> Start:
        known, linear = {word: row for row, word in enumerate(self.words)}, self.scorer.linear
        ours = [row for row, word in enumerate(words) if word in known]
        theirs = [known[words[row]] for row in ours]
        return Start(self.digest, centre, ours, linear.weight[theirs].detach(), linear.bias[theirs].detach())

    def _reads_stored(self, data: PreparedData) -> bool:
        return same_extractor(self.extractor, data.extractor) and self.embedded == _has_embeddings(data)

    @classmethod
    def _trained(cls, data: PreparedData, words: list[str], scorer: Any, spec: dict[str, Any], embedded: bool) -> Self:
        description = f"a {cls.kind.replace('-or', '-OR')} head on {describe(spec)}"
        return cls(description, words, scorer, spec, embedded, learnt=Learnt().including(data))


@concept_sources.register("noisy-or")
class NoisyOrHead(LinearHead):
    """On the regions of the data set, or of another `backbone`."""

    kind, scorer_type = "noisy-or", NoisyOr

    @classmethod
    def table(
        cls, data: PreparedData, device: str | None, backbone: dict[str, Any] | None = None, start: Start | None = None
    ) -> ConceptTable:
        spec = backbone or data.extractor

        def make(texts: Texts, work: Path) -> Found:
            words = texts.vocabulary()
            scorer = learn_head(_labelled(texts, words, spec, device), work, "concepts", device, start)
            head = cls._trained(data, words, scorer, spec, embedded=False)
            return head, find_all(head, data, device)

        return kept_table(data, f"learnt-{start.digest if start else spec_digest(spec)}", make)

    def table_of_words(self, data: PreparedData, words: list[str], folds: int, device: str | None) -> ConceptTable:
        start = self._start(words, self.scorer.centre)
        whole = self.table(data, device, self.extractor, start)
        return held_out(data, whole, min(folds, len(Texts(data).rows("train"))), device, start)


def held_out(
    data: PreparedData, whole: ConceptTable, folds: int, device: str | None, start: Start | None = None
) -> ConceptTable:
    """`whole`, but each training photo's concepts come from a noisy-OR head that was trained without that photo."""
    head = whole.source
    if folds < 2 or not whole.folder.name.startswith("concepts-learnt-") or not isinstance(head, Head):
        return whole

    def make(texts: Texts, work: Path) -> Found:
        unseen = (find_all(own, data, device, rows) for own, rows in fold_heads(texts, head, folds, device, start))
        others = sorted({*range(len(data.photos))}.difference(texts.rows("train")))
        return head, chain(whole.batches(others), chain.from_iterable(unseen))

    return kept_table(data, f"{folds}-folds-{head.digest}", make)


def fold_heads(
    texts: Texts, head: Head, folds: int, device: str | None, start: Start | None = None
) -> Iterator[tuple[Head, Sequence[int]]]:
    """For each fold, a noisy-OR head like `head`, and the training rows that it has not seen. The data set keeps it."""
    photos = _labelled(texts, head.words, head.extractor, device)
    if folds > len(photos):
        raise InputError(f"concept_folds={folds}: {texts.data.folder} has only {len(photos)} training photos")
    folder = texts.data.derived_path(f"heads-{folds}-folds-{short_digest([head.digest, start and start.digest])}")
    for fold in range(folds):
        rows = [row for index, row in enumerate(photos.rows) if index % folds != fold]
        is_large, name = len(photos) > LARGE_SET, f"concepts, fold {fold + 1} of {folds}"
        seen = replace(photos, rows=random.Random(fold).sample(rows, _SAMPLE_OF_A_FOLD) if is_large else rows)
        with locked(folder, wait=True):
            scorer = learn_head(seen, folder / str(fold), name, device, start, is_large=is_large)
        yield replace(head, scorer=scorer), photos.rows[fold::folds]


@concept_sources.register("ridge")
class RidgeHead(LinearHead):
    """On each photo's embedding, or else its mean feature. Training photos' scores are held out."""

    kind, scorer_type = "ridge", Ridge

    @classmethod
    def table(cls, data: PreparedData, device: str | None) -> ConceptTable:
        @torch.no_grad()
        def make(texts: Texts, work: Path) -> Found:
            words, rows = texts.vocabulary(), texts.rows("train")
            labels = torch.from_numpy(word_shares([[texts.words(row)] for row in rows], words))
            fit = fit_ridge(_one_vector_each(data, rows), labels)
            scorer = Ridge(*fit.weight.shape)
            scorer.linear.load_state_dict({"weight": fit.weight.T, "bias": fit.bias})
            head = cls._trained(data, words, scorer, data.extractor, _has_embeddings(data))
            return head, chain(find_all(head, data, device), [(rows, head.best_of(fit.held_out))])

        return kept_table(data, f"ridge-{spec_digest(data.extractor)}", make)

    def table_of_words(
        self, data: PreparedData, words: list[str], folds: int, device: str | None
    ) -> ConceptTable | None:
        return self.table(data, device) if self._reads_stored(data) else None

    def subdued(self, texts: Texts, device: str | None) -> Self:
        factors, linear = self._used_over_found(texts, device), self.scorer.linear
        return self.with_rows(self.words, linear.weight * factors[:, None], linear.bias * factors)


@concept_sources.register("logistic")
class LogisticHead(LinearHead):
    """On the same vector, starting from the backbone's text vectors if it has any. Held out in folds."""

    kind, scorer_type = "logistic", Logistic

    @classmethod
    def table(cls, data: PreparedData, device: str | None, start: Start | None = None) -> ConceptTable:
        def make(texts: Texts, work: Path) -> Found:
            words, rows = texts.content_words(), texts.rows("train")
            inputs = _one_vector_each(data, rows)
            shares = torch.from_numpy(word_shares([[*map(set, texts.sentences(row))] for row in rows], words))
            kept = kept_text_vectors(data, named := [*words, ANY_WORD], device)
            vectors = None if kept is None else kept[:-1]
            scorer = Logistic.fit(inputs, shares, vectors, start)
            head = cls._trained(data, words, scorer, data.extractor, _has_embeddings(data))
            head = head if kept is None else replace(head, vectors=dict(zip(named, kept.half(), strict=True)))
            held = []
            for fold in range(LOGISTIC_FOLDS if len(rows) >= LOGISTIC_FOLDS else 0):
                unseen = torch.arange(len(rows)) % LOGISTIC_FOLDS == fold
                logits = Logistic.fit(inputs[~unseen], shares[~unseen], vectors, start).logits(inputs[unseen])
                held.append((rows[fold::LOGISTIC_FOLDS], head.best_of(logits)))
            return head, chain(find_all(head, data, device), held)

        return kept_table(data, f"logistic-content-{start.digest if start else spec_digest(data.extractor)}", make)

    def table_of_words(
        self, data: PreparedData, words: list[str], folds: int, device: str | None
    ) -> ConceptTable | None:
        return self.table(data, device, self._start(words, self.scorer.mean)) if self._reads_stored(data) else None


@concept_sources.register("siglip")
class SimilarityHead(LinearHead):
    """How well SigLIP (Zhai et al. 2023) finds that a word fits a photo, with no training.

    Its probability is σ(t x·y + b), for unit embeddings x of the photo and y of the text. That is a noisy-OR over a
    single region x, with weights t y.
    """

    kind, scorer_type = "siglip", NoisyOr

    @classmethod
    @torch.no_grad()
    def of_words(cls, spec: dict[str, Any], words: list[str], device: str | None) -> Self:
        tower = TextVectors(spec, device).required_tower()
        vectors = embed_words(tower, words)
        scorer = NoisyOr(vectors.shape[1], len(words))
        scorer.linear.weight.copy_(vectors * tower.scale)
        scorer.linear.bias.fill_(tower.bias)
        return cls(f"the similarities of {spec['name']}", words, scorer, spec, embedded=spec["kind"] == "siglip")

    @classmethod
    def table(
        cls, data: PreparedData, device: str | None, words: list[str] | None = None, model: str = "siglip"
    ) -> ConceptTable:
        """Of `words`, or else of the concept vocabulary. The data set's stored embeddings serve, if it has them."""
        name = find_weights(model).name
        is_stored = data.extractor.get("name") == name and _has_embeddings(data)
        spec = data.extractor if is_stored else open_siglip_embedding(name, device=device).spec

        def make(texts: Texts, work: Path) -> Found:
            head = cls.of_words(spec, words or texts.vocabulary(), device)
            return head, find_all(head, data, device)

        digest = (
            [spec_digest(spec), TextVectors(spec, device).required_tower().digest] if is_stored else spec["weights"]
        )
        return kept_table(data, f"similar-{short_digest([digest, words])}", make)

    def table_of_words(self, data: PreparedData, words: list[str], folds: int, device: str | None) -> ConceptTable:
        return borrowed(data, self.of_words(self.extractor, words, device), device)

    def subdued(self, texts: Texts, device: str | None) -> Self:
        return self


def grown(data: PreparedData, source: ConceptSource, folds: int, device: str | None) -> ConceptTable:
    """`source`'s concepts, but a head learns the data set's own words, old or new, from its training split.

    Its other words stay, subdued. With no new word to learn, it stays as it is.
    """
    texts, known = Texts(data), set(source.words)
    words = texts.concept_words()
    new = [word for word in words if word not in known]
    if not (new and isinstance(source, LinearHead) and (own := source.table_of_words(data, words, folds, device))):
        log.info("Kept the concepts from %s as they are", source.description)
        return borrowed(data, source, device)
    dropped = known.intersection(texts.function_words)
    less = f", and dropped {len(dropped)} function words" if dropped else ""
    message = "The concept head kept %s words, added %d (%s)%s"
    log.info(message, f"{len(known - dropped):,}", len(new), a_few(new), less)

    def make(texts: Texts, work: Path) -> Found:
        assert isinstance(own.source, Head)
        rest, rows = source.without({*own.words, *dropped}).subdued(texts, device), texts.rows("train")
        whole = rest.joined(own.source)
        # The training photos keep the scores of `own`, which may be held out.
        held = (
            (some, Concepts.of({**ours, **theirs} for ours, theirs in zip(own.batch(some), others, strict=True)))
            for some, others in find_all(rest, data, device, rows)
        )
        return whole, chain(find_all(whole, data, device), held)

    return kept_table(data, f"grown-{source.digest}-{own.fingerprint[:16]}", make)


def _has_embeddings(data: PreparedData) -> bool:
    return data.features.embeddings is not None


def _one_vector_each(data: PreparedData, rows: Sequence[int]) -> Tensor:
    batches = (StoredPhotos(data, rows[at : at + PHOTOS_AT_ONCE]) for at in range(0, len(rows), PHOTOS_AT_ONCE))
    return torch.cat([Ridge.inputs(read_by_head(photos, data.extractor, _has_embeddings(data))) for photos in batches])


def _labelled(texts: Texts, words: list[str], spec: dict[str, Any], device: str | None) -> LabelledPhotos:
    indices = {word: index for index, word in enumerate(words)}
    labels = {row: [indices[word] for word in texts.words(row) if word in indices] for row in texts.rows("train")}
    return LabelledPhotos(features_of(texts.data, spec, device), list(labels), labels, len(words))
