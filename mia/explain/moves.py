"""Which words' scores moved an answer. Each in turn is set to the average photo's, and the model is asked again."""

from typing import NamedTuple

import torch

from mia.models.vqa.structures import Questions
from mia.models.vqa.word_scores import Scored, deviations
from mia.structures import Images
from mia.tasks.vqa.task import VQATask


class Move(NamedTuple):
    """`role` is "question", "answer" or "runner-up". `learnt` and `similarity` are its scores, in standard deviations.

    `moved` is how much they add to the lead of the answer's logit over the runner-up's.
    """

    word: str
    role: str
    learnt: float
    similarity: float
    moved: float


def moves_of(task: VQATask, images: Images, question: Questions) -> list[Move]:
    """For one question about one photo, the largest first. Empty if the model scores no words."""
    if task.scorer is None or len(task.answers.answers) < 2:
        return []
    tokens, scored, parts = question.tokens[0].tolist(), task.scorer(images, question), task.model.word_scores
    best = task.model(images, question).logits[0].topk(2).indices.tolist()
    places = []  # the part of `scored`, the row in it, the word and its role
    if parts.to_words:
        places += [(0, at, task.vocabulary.spellings[token], "question") for at, token in enumerate(tokens)]
    if parts.to_answers:
        places += [
            (1, at, task.answers.answers[at], role) for at, role in zip(best, ("answer", "runner-up"), strict=True)
        ]
    places = [place for place in places if scored[place[0]][0, place[1]].any()]

    copies = Scored(*(part.repeat(1 + len(places), 1, 1) for part in scored))
    for copy, (part, at, *_) in enumerate(places, 1):
        copies[part][copy, at] = 0
    asked = Questions(question.tokens.repeat(len(copies.words), 1), question.image.repeat(len(copies.words)))
    lead, *without = torch.sub(*task.model(images, asked, copies).logits.float()[:, best].T).tolist()
    moves = []
    for (part, at, word, role), less in zip(places, without, strict=True):
        learnt, similarity = deviations(scored[part][0, at]).tolist()
        moves.append(Move(word, role, learnt, similarity, lead - less))
    return sorted(moves, key=lambda move: -abs(move.moved))
