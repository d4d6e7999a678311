"""Questions and answers without photos, to learn from first. Each borrows a training photo that it would fit."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from mia.concepts import EncodedData, as_images
from mia.concepts.photos import mean_regions
from mia.config.settings import File, NonNegative, Size, settings
from mia.data.dataset import PreparedData
from mia.data.readers.annotations import read_bare_questions
from mia.data.records import Question, Regions, whole_photo_boxes
from mia.errors import InputError, log
from mia.metrics.vqa import are_votes
from mia.models.vqa.batches import AnswerList, QuestionBatch, meaning
from mia.models.vqa.model import AnswererModel
from mia.models.vqa.word_scores import MENTIONS, MentionTable
from mia.tasks.held_out import HeldOutPhotos, TextFinder, are_mostly_one_photos, without_photo_names

MOST_PHOTOS, QUESTIONS_AT_ONCE = 10_000, 1024
_ANSWER_WEIGHT = 100.0  # more than a question's words weigh together


@settings
class TextSettings:
    text: File[str] = ""
    text_epochs: Size = 2
    text_lr: NonNegative = 4e-3
    text_batch_size: Size = 256
    text_min_count: Size = 10
    text_photos: Size = 20


def bare_questions(path: str, data: PreparedData) -> list[Question]:
    """The file's questions, less those about `data`'s validation and test photos.

    A photo's questions are left out if it is named as one of those, or if half of them are, with their answers, such a
    photo's. A question that names no photo stands alone.
    """
    held_out, given = HeldOutPhotos(data), read_bare_questions(path)
    theirs = (question for question in data.questions if question.photo in held_out.rows)
    finder = TextFinder((each.text, (each.photo, frozenset(map(meaning, each.answers)))) for each in theirs)

    def owners(text: str, answers: Sequence[str]) -> set[int]:
        return {row for row, known in finder.owners_in(text) if not known.isdisjoint(map(meaning, answers))}

    groups, kept = defaultdict(list), []
    for at, (photo, text, answers) in enumerate(given):
        groups[photo, at if photo is None else None].append(Question(at, 0, text, answers))
    for (photo, _), own in groups.items():
        is_named = held_out.are_named(photo, (each.text for each in own))
        if not (is_named or are_mostly_one_photos([owners(each.text, each.answers) for each in own])):
            kept += [replace(each, text=without_photo_names(each.text)) for each in own]
    held_out.report(path, "questions", len(given), len(kept))
    return sorted(kept, key=lambda question: int(question.id))


def fitting_photos(table: MentionTable, rows: Sequence[int], tokens: Tensor, answers: Tensor, count: int) -> Tensor:
    """[Q, count] places in `rows`: photos whose texts hold the answer, and then most of the question's rarer words."""
    words, held = (torch.from_numpy(part[rows].T.toarray()).contiguous() for part in (table.words, table.answers))
    words *= (len(rows) / words.sum(1, keepdim=True).clamp(min=1)).log()
    held = _ANSWER_WEIGHT * held + 1e-3 * torch.rand(held.shape, generator=torch.Generator().manual_seed(0))  # for ties
    pieces = zip(tokens.split(QUESTIONS_AT_ONCE), answers.split(QUESTIONS_AT_ONCE), strict=True)
    fits = (embedding_bag(asked, words, mode="sum") + held[answer] for asked, answer in pieces)
    return torch.cat([fit.topk(min(count, len(rows))).indices for fit in fits])


class BareQuestions:
    """An item is a question. Each epoch it gets one of the photos that fit it best, with the regions averaged."""

    def __init__(self, model: AnswererModel, given: Sequence[Question], encoded: EncodedData) -> None:
        recipe: Any = model.recipe
        answers, table = AnswerList(model.answers.answers, are_votes(given)), model.mentions(encoded.data)
        if not (questions := [question for question in given if answers.targets(question.answers)]):
            advice = "leave out text=" if recipe.init else "add text_min_count=1"
            raise InputError(f"{recipe.text}: none of its answers is among the model's; {advice}")
        message = "%s: learning from the %s of its %s questions whose answers the model lists"
        log.info(message, recipe.text, f"{len(questions):,}", f"{len(given):,}")
        self._questions, self._encoded, self._table = questions, encoded, table
        self._read, self._answers, self._concept_vocabulary = model.read_questions, answers, model.concept_vocabulary
        self._rows = table.rows[:: 1 + len(table.rows) // MOST_PHOTOS]
        self._means = mean_regions(encoded.data, self._rows).astype(np.float16)
        tokens = self._read([question.text for question in questions], [0] * len(questions), 1).tokens
        targets = (answers.targets(question.answers) for question in questions)
        best = torch.tensor([max(own, key=own.__getitem__) for own in targets])
        self._fitting = fitting_photos(table, self._rows, tokens, best, recipe.text_photos).numpy()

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
        images = as_images(regions, encoded.concepts(rows), self._concept_vocabulary, encoded.vectors)
        questions = [self._questions[item] for item in items]
        return QuestionBatch(
            replace(images, extras={MENTIONS: self._table.of(rows)}),
            self._read([question.text for question in questions], range(len(items)), len(items)),
            self._answers.target_matrix(questions),
        )
