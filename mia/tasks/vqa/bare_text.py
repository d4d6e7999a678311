"""Questions and answers without photos, to learn from first. Each borrows a training photo that it would fit."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from mia.config.settings import Added, NonNegative, Size, settings
from mia.data.dataset import PreparedData
from mia.data.readers import PhotoIndex
from mia.data.readers.bare_questions import read_bare_questions
from mia.data.records import Question, Regions, whole_photo_boxes
from mia.encoding import EncodedData, as_images
from mia.errors import InputError, log
from mia.models.vqa.word_scores import MENTIONS
from mia.tasks.vqa.examples import QuestionBatch, QuestionReader
from mia.tasks.vqa.mentions import MentionTable
from mia.tasks.vqa.scoring import mean_regions
from mia.tasks.vqa.text import AnswerList, meaning, question_words
from mia.text.vocabulary import Vocabulary

MOST_PHOTOS, QUESTIONS_AT_ONCE = 10_000, 1024
_ANSWER_WEIGHT = 100.0  # more than a question's words weigh together


@settings
class TextSettings:
    text: Added[str] = ""
    text_epochs: Added[Size] = 2
    text_lr: Added[NonNegative] = 4e-3
    text_batch_size: Added[Size] = 256
    text_min_count: Added[Size] = 10
    text_photos: Added[Size] = 20


@functools.lru_cache(maxsize=1)
def bare_questions(path: str, data: PreparedData) -> list[Question]:
    """The file's questions, less those about `data`'s validation and test photos.

    A question that names no photo is left out if it is, with its answer, one of theirs.
    """
    rows, index = {*data.rows("val"), *data.rows("test")}, PhotoIndex(data.photos)
    theirs = {_gist(question.text, question.answers) for question in data.questions if question.photo in rows}
    given = read_bare_questions(path)
    kept = [
        Question(at, 0, text, answers)
        for at, (photo, text, answers) in enumerate(given)
        if (_gist(text, answers) not in theirs if photo is None else index.find(photo) not in rows)
    ]
    if not kept:
        raise InputError(f"{path}: has no questions but those of validation and test photos of {data.folder}")
    if len(kept) < len(given):
        message = "%s: %s of its %s questions belong to validation or test photos, and are left out"
        log.warning(message, path, f"{len(given) - len(kept):,}", f"{len(given):,}")
    return kept


def _gist(text: str, answers: Sequence[str]) -> tuple[str, frozenset[str]]:
    return " ".join(question_words(text)), frozenset(map(meaning, answers))


def fitting_photos(table: MentionTable, rows: Sequence[int], tokens: Tensor, answers: Tensor, count: int) -> Tensor:
    """[Q, count] places in `rows`: photos whose texts hold the answer, and then most of the question's rarer words."""
    words, held = (torch.from_numpy(part[rows].T.toarray()).contiguous() for part in (table.words, table.answers))
    words *= (len(rows) / words.sum(1, keepdim=True).clamp(min=1)).log()
    held = _ANSWER_WEIGHT * held + 1e-3 * torch.rand(held.shape, generator=torch.Generator().manual_seed(0))  # for ties
    pieces = zip(tokens.split(QUESTIONS_AT_ONCE), answers.split(QUESTIONS_AT_ONCE), strict=True)
    fits = (embedding_bag(asked, words, mode="sum") + held[answer] for asked, answer in pieces)
    return torch.cat([fit.topk(min(count, len(rows))).indices for fit in fits])


class BareQuestions:
    """An item is a question. Each epoch it gets one of the `photos` that fit it best, with the regions averaged."""

    def __init__(
        self,
        questions: Sequence[Question],
        encoded: EncodedData,
        table: MentionTable,
        *,
        read: QuestionReader,
        answers: AnswerList,
        concept_vocabulary: Vocabulary,
        photos: int,
    ) -> None:
        self._questions, self._encoded, self._table = questions, encoded, table
        self._read, self._answers, self._concept_vocabulary = read, answers, concept_vocabulary
        self._rows = table.rows[:: 1 + len(table.rows) // MOST_PHOTOS]
        self._means = mean_regions(encoded.data, self._rows).astype(np.float16)
        tokens = read([question.text for question in questions], []).tokens
        targets = (answers.targets(question.answers) for question in questions)
        best = torch.tensor([max(own, key=own.__getitem__) for own in targets])
        self._fitting = fitting_photos(table, self._rows, tokens, best, photos).numpy()

    def __len__(self) -> int:
        return len(self._questions)

    def batch(self, items: Sequence[int], epoch: int) -> QuestionBatch:
        ranks = np.random.default_rng([epoch, *items]).integers(self._fitting.shape[1], size=len(items))
        places, encoded = self._fitting[list(items), ranks], self._encoded
        rows, embeddings, box = [self._rows[at] for at in places], encoded.data.features.embeddings, whole_photo_boxes()
        regions = [
            Regions(self._means[at, None], box, embedding=None if embeddings is None else embeddings[row])
            for at, row in zip(places, rows, strict=True)
        ]
        images = as_images(regions, [*map(encoded.scored_words, rows)], self._concept_vocabulary, encoded.vectors)
        questions = [self._questions[item] for item in items]
        return QuestionBatch(
            replace(images, extras={MENTIONS: self._table.of(rows)}),
            self._read([question.text for question in questions], range(len(items))),
            self._answers.target_matrix(questions),
        )
