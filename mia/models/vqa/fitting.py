"""Fitting a `WordScorer` to what the training photos' texts say, in closed form.

n photos, F the width of a photo's summary, R the rank, W words.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize, pad

from mia.concepts.photos import mean_regions
from mia.concepts.texts import Texts
from mia.concepts.vectors import kept_text_vectors
from mia.data.dataset import PreparedData
from mia.errors import InputError, log
from mia.models.vqa.batches import meaning
from mia.models.vqa.word_scores import Mentions, WordScorer
from mia.text.vocabulary import Vocabulary

PENALTY = 1.0  # of the ridge regression, times the summaries' mean eigenvalue
FEWEST_MENTIONS = 3
_LEAST_VARIANCE = 1e-3  # times the same: few photos span few directions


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
