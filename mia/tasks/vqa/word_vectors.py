"""The vectors that a VQA model's words, answers and concepts start from."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from mia.concepts.text_vectors import kept_text_vectors
from mia.data.dataset import PreparedData
from mia.data.records import Question
from mia.errors import log
from mia.tasks.embeddings import TRAINED, at_width, fitted_vectors, start_from_word_vectors
from mia.text.ptb import tokenize
from mia.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from mia.tasks.vqa.task import VQATask

#: The value of `word_vectors` that takes them from the backbone's text tower.
TOWER = "tower"


@torch.no_grad()
def start_words(task: "VQATask", data: PreparedData, questions: Sequence[Question], device: str) -> None:
    model, recipe, first = task.model, task.recipe, len(Vocabulary.special)
    possible = [(model.question.embedding, task.vocabulary), (model.regions.concepts, task.concept_vocabulary)]
    tables = [(table, vocabulary) for table, vocabulary in possible if table]
    scored = getattr(getattr(model, "word_scores", None), "to_answers", None)
    parts = [(table.weight[first : len(vocabulary)], vocabulary.words) for table, vocabulary in tables]
    parts += [(scored.vectors, task.answers.answers)] if scored else []
    entries = [word for _, words in parts for word in words]
    if recipe.word_vectors == TOWER and (found := kept_text_vectors(data, entries, device)) is not None:
        for (rows, _), vectors in zip(parts, found.split([len(words) for _, words in parts]), strict=True):
            _take(rows, at_width(vectors - vectors.mean(0), rows.shape[1]))
    else:
        if recipe.word_vectors == TOWER:
            log.warning("%s has no SigLIP embeddings, so word vectors are trained on its text", data.folder)
            recipe = replace(recipe, word_vectors=TRAINED)
        text = _sentences(data, questions, task.split)
        for table, vocabulary in tables:
            start_from_word_vectors(table, vocabulary, text, recipe)
        if scored:
            _take(scored.vectors, fitted_vectors(task.answers.answers, text, recipe, scored.vectors.shape[1]))
    model.question.start_from(model.question.embedding.weight)


def _take(rows: Tensor, vectors: Tensor) -> None:
    """At the scale that the model chose for `rows`."""
    rows.copy_(vectors * rows.norm() / vectors.norm().clamp(min=1e-12))


def _sentences(data: PreparedData, questions: Sequence[Question], split: Callable[[str], list[str]]) -> list[list[str]]:
    # Word vectors train on a million words at most, so most of a large set need not be tokenised.
    rows = data.rows("train")
    questions, rows = questions[:: 1 + len(questions) // 75_000], rows[:: 1 + len(rows) // 10_000]
    text = [split(f"{question.text} {question.main_answer or ''}") for question in questions]
    return text + [tokenize(caption) for row in rows for caption in data.captions[row]]
