"""A head taken to other data, where it gains that data's words."""

import copy
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from mia.concepts import building
from mia.concepts.logistic import Logistic
from mia.concepts.noisy_or import NoisyOr
from mia.concepts.ridge import Ridge
from mia.concepts.similarity import similarity_head
from mia.concepts.sources import CONCEPTS_KEPT, ConceptSource, Head
from mia.concepts.start import Start
from mia.concepts.table import Concepts, Found, find_all, kept_table
from mia.concepts.texts import Texts
from mia.data.dataset import PreparedData
from mia.errors import a_few, log
from mia.extractors.specs import same_extractor

_SUBDUING_PHOTOS, _SUBDUING_ROUNDS = 500, 4


def grown(data: PreparedData, source: ConceptSource, folds: int, device: str | None) -> Concepts:
    """`source`'s concepts, but a head learns the data set's own words, old or new, from its training split.

    Its other words stay, subdued. With no new word to learn, it stays as it is.
    """
    texts, known = Texts(data), set(source.words)
    words = texts.concept_words()
    new = [word for word in words if word not in known]
    if not new or not isinstance(source, Head) or (own := _own_table(data, source, words, folds, device)) is None:
        log.info("Kept the concepts from %s as they are", source.description)
        return building.borrowed(data, source, device)
    building.warn_of_learnt_photos(data, source)
    dropped = known.intersection(texts.function_words)
    less = f", and dropped {len(dropped)} function words" if dropped else ""
    message = "The concept head kept %s words, added %d (%s)%s"
    log.info(message, f"{len(known - dropped):,}", len(new), a_few(new), less)

    def make(texts: Texts, work: Path) -> Found:
        assert isinstance(own.source, Head)
        rows = texts.rows("train")
        rest = _subdued(_without(source, {*own.words, *dropped}), texts, rows, device)
        whole = _joined(rest, own.source)
        found = find_all(whole, data, range(len(data.photos)), device)
        # The training photos keep the scores of `own`, which may be held out.
        for row, others in zip(rows, find_all(rest, data, rows, device), strict=True):
            found[row] = dict(sorted((own.scored(row) | others).items(), key=lambda pair: -pair[1])[:CONCEPTS_KEPT])
        return whole, found

    return kept_table(data, f"grown-{source.digest}-{own.fingerprint[:16]}", make)


def _own_table(data: PreparedData, head: Head, words: list[str], folds: int, device: str | None) -> Concepts | None:
    """These `words` from a head of the same kind, whose rows can stand beside `head`'s."""
    if not head.trained_on:
        return building.borrowed(data, similarity_head(head.extractor, words, device), device)
    if isinstance(head.scorer, NoisyOr):
        start = _start(head, words, head.scorer.centre)
        whole = building.noisy_or(data, device, head.extractor, start)
        return building.held_out(data, whole, min(folds, len(whole.source.trained_on)), device, start)
    if not same_extractor(head.extractor, data.extractor) or head.embedded != (data.features.embeddings is not None):
        return None
    if isinstance(head.scorer, Logistic):
        return building.logistic(data, device, _start(head, words, head.scorer.mean))
    return building.ridge(data, device)


def _start(head: Head, words: list[str], centre: Tensor) -> Start:
    known, linear = {word: row for row, word in enumerate(head.words)}, head.scorer.linear
    ours = [row for row, word in enumerate(words) if word in known]
    theirs = [known[words[row]] for row in ours]
    return Start(head.digest, centre, ours, linear.weight[theirs].detach(), linear.bias[theirs].detach())


def _without(head: Head, words: Collection[str]) -> Head:
    rows, linear = [row for row, word in enumerate(head.words) if word not in words], head.scorer.linear
    return _with_rows(head, [head.words[row] for row in rows], linear.weight[rows], linear.bias[rows])


def _subdued(head: Head, texts: Texts, rows: list[int], device: str | None) -> Head:
    """Scale down a word that a trained head finds more often than the texts use it, such as "snow" on white roofs."""
    if not head.trained_on:
        return head
    rows = rows[:: 1 + len(rows) // _SUBDUING_PHOTOS]
    used = Counter(word for row in rows for word in texts.words(row))
    for _ in range(_SUBDUING_ROUNDS):  # a score near 1 falls by less than its odds do
        found: Counter[str] = Counter()
        for scores in find_all(head, texts.data, rows, device):
            found.update(scores)
        factors = torch.tensor([(used[word] + 1) / max(found[word], used[word] + 1) for word in head.words])
        weight, bias = head.scorer.linear.weight, head.scorer.linear.bias
        if isinstance(head.scorer, Ridge):
            return _with_rows(head, head.words, weight * factors[:, None], bias * factors)
        head = _with_rows(head, head.words, weight, bias + factors.log())
    return head


def _joined(first: Head, second: Head) -> Head:
    one, other = first.scorer.linear, second.scorer.linear
    weight, bias = torch.cat([one.weight, other.weight]), torch.cat([one.bias, other.bias])
    head = _with_rows(first, [*first.words, *second.words], weight, bias)
    return replace(head, trained_on=[*dict.fromkeys([*first.trained_on, *second.trained_on])])


def _with_rows(head: Head, words: list[str], weight: Tensor, bias: Tensor) -> Head:
    scorer = copy.deepcopy(head.scorer)
    scorer.linear.weight, scorer.linear.bias = nn.Parameter(weight.detach()), nn.Parameter(bias.detach())
    scorer.linear.out_features = len(words)
    return replace(head, words=words, scorer=scorer)
