"""How well each word of a question, and each answer, fits the photo, fitted in closed form. See docs/vqa.md.

B photos of n, Q questions, T tokens, A answers, W words, F the width of a photo's summary, R the rank that is kept.
"""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from mia.concepts.photos import mean_regions
from mia.concepts.scorers import Ridge
from mia.concepts.texts import Texts
from mia.concepts.vectors import kept_text_vectors
from mia.data.dataset import PreparedData
from mia.errors import InputError, log
from mia.models.vqa.batches import meaning
from mia.models.vqa.layers import QuestionEncoder, Questions, last_state
from mia.nn import fast
from mia.structures import Batch, Features, Images
from mia.text.vocabulary import Vocabulary

#: The key in `Images.extras` of training photos' `Mentions`.
MENTIONS = "mentions"
KINDS = 4
_LEAST_CHANCE, _MOST_LEVERAGE = 0.01, 0.99
PENALTY = 1.0  # of the ridge regression, times the summaries' mean eigenvalue
FEWEST_MENTIONS = 3
_LEAST_VARIANCE = 1e-3  # times the same: few photos span few directions


@dataclass(frozen=True)
class Mentions(Batch):
    """Whether the scorer was fitted to each photo [B], and which words [B, W] and answers [B, A] its texts hold."""

    fitted: Tensor
    words: Tensor
    answers: Tensor


class Scored(NamedTuple):
    """words [Q, T, KINDS] and answers [Q, A, KINDS]. All are zero for the average training photo."""

    words: Tensor
    answers: Tensor


class Lexicon(nn.Module):
    """Two linear `maps` of a photo's coordinates for each word: the learnt score and the similarity, as z-scores.

    The chance that the photo's texts hold the word is `share` + `spread` times the first.
    """

    maps: Tensor
    share: Tensor
    spread: Tensor

    def __init__(self, words: int, rank: int) -> None:
        super().__init__()
        self.register_buffer("maps", torch.zeros(words, 2, rank))
        self.register_buffer("share", torch.zeros(words))
        self.register_buffer("spread", torch.zeros(words))

    def forward(self, coordinates: Tensor, leverage: Tensor, held: Tensor | None, ids: Tensor | None = None) -> Tensor:
        """[B, W, KINDS], or [B, T, KINDS] for each row's own `ids` [B, T]. `held` is as in `Mentions`."""
        if ids is None:
            scores, share, spread = torch.einsum("br,wkr->bwk", coordinates, self.maps), self.share, self.spread
        else:
            scores = torch.einsum("br,btkr->btk", coordinates, self.maps[ids])
            share, spread, held = self.share[ids], self.spread[ids], None if held is None else held.gather(1, ids)
        learnt, similar = scores.unbind(2)
        if held is not None:
            # Exactly what a regression without this photo would estimate.
            own = torch.where(spread > 0, (held.float() - share) / spread, 0)
            learnt = (learnt - leverage * own) / (1 - leverage)
        ratio = ((share + spread * learnt).relu() + _LEAST_CHANCE) / (share + _LEAST_CHANCE)
        return torch.stack([4 * spread * learnt, ratio.log(), learnt.asinh(), similar / 2], 2)


def deviations(scores: Tensor) -> Tensor:
    """A word's [KINDS] back to its two z-scores."""
    return torch.stack([scores[2].sinh(), 2 * scores[3]])


class WordScorer(nn.Module):
    """From a photo to its words' scores. It is fitted, by `fit_scorer`, and has no weights to train.

    It reads the photo's embedding if `embedded`, and otherwise its mean region at unit length. Less `centre`, and
    along `axes`, that has uncorrelated coordinates of unit variance over the `photos` that it was fitted to.
    """

    photos: Tensor
    embedded: Tensor
    centre: Tensor
    axes: Tensor
    leverages: Tensor

    def __init__(self, feature_dim: int, rank: int, words: int, answers: int) -> None:
        super().__init__()
        rank = min(rank, feature_dim)
        self.register_buffer("photos", torch.tensor(0))
        self.register_buffer("embedded", torch.tensor(False))
        self.register_buffer("centre", torch.zeros(feature_dim))
        self.register_buffer("axes", torch.zeros(feature_dim, rank))
        self.register_buffer("leverages", torch.zeros(1 + rank))
        self.words, self.answers = Lexicon(words, rank), Lexicon(answers, rank)

    def summary(self, images: Images) -> Tensor:
        """[B, F], centred."""
        summary = Ridge.inputs(images.regions)
        if images.embedding is not None and images.embedding.shape == summary.shape:
            summary = torch.where(self.embedded, nn.functional.normalize(images.embedding.float()), summary)
        return summary - self.centre

    def forward(self, images: Images, questions: Questions) -> Scored:
        mentions, device = images.extras.get(MENTIONS), self.centre.device.type
        # Rounding would leave a trace of a training photo's own text in its held-out scores.
        with torch.autocast(device, enabled=False) if device != "meta" else contextlib.nullcontext():
            coordinates = self.summary(images) @ self.axes
            leverage = (self.leverages[0] + coordinates.square() @ self.leverages[1:]).clamp(max=_MOST_LEVERAGE)
            leverage = (leverage * mentions.fitted if mentions else leverage)[:, None]
            held = questions.spread(mentions.words) if mentions else None
            words = self.words(questions.spread(coordinates), questions.spread(leverage), held, questions.tokens)
            return Scored(words, questions.spread(self.answers(coordinates, leverage, mentions and mentions.answers)))


class ScoredAnswers(nn.Module):
    """What is added to the logits, [Q, A]. The question says how much each kind of an answer's scores counts.

    It also says which sort of answer it wants, as a direction among their fixed word `vectors`. Neither depends on
    how often an answer was seen.
    """

    vectors: Tensor

    def __init__(self, hidden: int, answers: int, word_dim: int) -> None:
        super().__init__()
        self.weigh, self.want = nn.Linear(hidden, KINDS), nn.Linear(hidden, word_dim)
        nn.init.constant_(self.weigh.bias, 0.3)
        self.register_buffer("vectors", torch.randn(answers, word_dim) * 2 / word_dim**0.5)

    def forward(self, question: Tensor, scores: Tensor) -> Tensor:
        return (scores * self.weigh(question)[:, None]).sum(2) + self.want(question) @ self.vectors.T


class WordScores(nn.Module):
    """The scorer, and its ways into a model: the question's word vectors, the answers' logits, and every region."""

    def __init__(self, scorer: WordScorer, question: QuestionEncoder, where: str, region_dim: int = 0) -> None:
        """`where` is "question", "answers", "both" or "none". With `region_dim`, regions get the photo's summary."""
        super().__init__()
        word_dim, hidden, answers = question.embedding.embedding_dim, question.gru.hidden_size, len(scorer.answers.maps)
        self.scorer = scorer
        self.to_words = nn.Linear(KINDS, word_dim, bias=False) if where in ("question", "both") else None
        self.to_answers = ScoredAnswers(hidden, answers, word_dim) if where in ("answers", "both") else None
        summary = [fast.Dropout(0.5), nn.Linear(len(scorer.centre), region_dim, bias=False)] if region_dim else []
        self.to_regions = nn.Sequential(*summary) if summary else None

    def on_regions(self, images: Images, regions: Features) -> Features:
        if self.to_regions is None:
            return regions
        summary = self.scorer.summary(images)
        return Features(regions.values + self.to_regions(summary * summary.shape[1] ** 0.5)[:, None], regions.mask)

    def on_words(self, scored: Scored) -> Tensor | float:
        return self.to_words(scored.words) if self.to_words else 0.0

    def on_logits(self, scored: Scored, words: Features) -> Tensor | float:
        return self.to_answers(last_state(words), scored.answers) if self.to_answers else 0.0


class MentionTable:
    """`words` [photos, W] and `answers` [photos, A] are 1 where a training photo's texts hold an entry's words.

    The texts are its captions or, if the training split has none, its questions and answers. `rows` have any.
    """

    def __init__(self, data: PreparedData, vocabulary: Vocabulary, answers: Sequence[str]) -> None:
        texts, holders = Texts(data), defaultdict(set)
        self.data, self.vocabulary, self.answer_list, self.rows = data, vocabulary, answers, texts.rows("train")
        for row in self.rows:
            for word in texts.words(row):
                holders[meaning(word)].add(row)

        def table(entries: Sequence[str]) -> sparse.csr_array:
            held = ([holders[meaning(word)] for word in texts.language.splitter.scored(entry)] for entry in entries)
            columns = [sorted(set.intersection(*own)) if own else [] for own in held]
            rows = np.array([row for own in columns for row in own], int)
            cells = (np.ones(len(rows), np.float32), rows, np.cumsum([0, *map(len, columns)]))
            return sparse.csc_array(cells, shape=(len(data.photos), len(entries))).tocsr()

        self.words, self.answers = table([""] * len(vocabulary.special) + vocabulary.words), table(answers)

    def of(self, rows: Sequence[int]) -> Mentions:
        words, answers = (
            torch.from_numpy(part[list(rows)].astype(bool).toarray()) for part in (self.words, self.answers)
        )
        return Mentions(torch.from_numpy(np.isin(rows, self.rows)), words, answers)


def check_embeddings(scorer: WordScorer, data: PreparedData) -> None:
    if scorer.embedded and data.features.embeddings is None:
        advice = "prepare it again from the photos, into a new folder"
        raise InputError(f"{data.folder}: lacks the photos' embeddings, by which the run scores words; {advice}")


def fit_scorer(scorer: WordScorer, table: MentionTable, device: str, inherited: tuple[int, int] = (0, 0)) -> None:
    """Fit `scorer` to the training photos, unless a parent run has fitted it to more photos than these.

    Then the words and the answers after the `inherited` ones get only their similarity.
    """
    data, embeddings = table.data, table.data.features.embeddings
    embeddings = embeddings if embeddings is not None and embeddings.shape[1] == data.features.dim else None
    entries = [*table.vocabulary.words, *table.answer_list]
    vectors = None if embeddings is None else kept_text_vectors(data, entries, device)
    vectors = torch.zeros(len(entries), data.features.dim) if vectors is None else vectors
    vectors = pad(vectors, (0, 0, len(Vocabulary.special), 0))
    if scorer.photos > len(table.rows):
        log.info("Keeping the word scores that were fitted to %s photos", f"{int(scorer.photos):,}")
        scorer.leverages.zero_()
        for lexicon, first in zip((scorer.words, scorer.answers), inherited, strict=True):
            for part in lexicon.buffers():
                part[first:] = 0
    else:
        stored = mean_regions(data, table.rows) if embeddings is None else embeddings[table.rows]
        summaries = torch.from_numpy(stored).float()
        scorer.embedded.fill_(embeddings is not None)
        fit_regression(scorer, normalize(summaries), table.words[table.rows], table.answers[table.rows])
    # An axis is a unit direction over its deviation. A text vector's product with the photo needs it times that.
    directions = normalize(vectors @ (scorer.axes / scorer.axes.square().sum(0).clamp(min=1e-12)))
    scorer.words.maps[:, 1], scorer.answers.maps[:, 1] = directions.split(
        [table.words.shape[1], table.answers.shape[1]]
    )


def fit_regression(scorer: WordScorer, summaries: Tensor, words: sparse.csr_array, answers: sparse.csr_array) -> None:
    """summaries [n, F] to the mentions [n, W]. Along principal axes, a ridge regression only shrinks each one."""
    photos, rank, centred = len(summaries), scorer.axes.shape[1], summaries - summaries.mean(0)
    values, axes = (part.float() for part in torch.linalg.eigh((centred.T @ centred / photos).double()))
    usual, values, axes = values.mean().clamp(min=1e-12), values.flip(0)[:rank], axes.flip(1)[:, :rank]
    values = torch.where(values > _LEAST_VARIANCE * usual, values, 0)
    kept = values / (values + PENALTY * usual)
    scorer.photos.fill_(photos)
    scorer.centre.copy_(summaries.mean(0))
    scorer.axes.copy_(torch.where(values > 0, axes / values.sqrt(), 0))
    scorer.leverages.copy_(pad(kept, (1, 0), value=1) / photos)
    shrunk = (centred @ scorer.axes * kept / photos).numpy()
    for lexicon, mentions in ((scorer.words, words), (scorer.answers, answers)):
        counts = torch.from_numpy(mentions.sum(0))
        weights = torch.from_numpy(mentions.T @ shrunk) * ((counts >= FEWEST_MENTIONS) & (counts < photos))[:, None]
        lexicon.maps[:, 0], lexicon.spread[:], lexicon.share[:] = (
            normalize(weights),
            weights.norm(dim=1),
            counts / photos,
        )
