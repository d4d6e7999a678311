"""Which words' scores moved an answer. Each in turn is set to the average photo's, and the model is asked again."""

from typing import NamedTuple

import torch

from mia.models.vqa.layers import Questions
from mia.models.vqa.model import AnswererModel
from mia.models.vqa.word_scores import Scored, deviations
from mia.structures import Images


class Move(NamedTuple):
    """`role` is "question", "answer" or "runner-up". `learnt` and `similarity` are its scores, in standard deviations.

    `moved` is how much they add to the lead of the answer's logit over the runner-up's.
    """

    word: str
    role: str
    learnt: float
    similarity: float
    moved: float


def moves_of(model: AnswererModel, images: Images, question: Questions) -> list[Move]:
    """For one question about one photo, the largest first. Empty if the model scores no words."""
    if model.scorer is None or len(model.answers.answers) < 2:
        return []
    tokens, scored, parts = question.tokens[0].tolist(), model.scorer(images, question), model.network.word_scores
    best = model.network(images, question).logits[0].topk(2).indices.tolist()
    places = []  # the part of `scored`, the row in it, the word and its role
    if parts.to_words:
        places += [(0, at, model.vocabulary.spellings[token], "question") for at, token in enumerate(tokens)]
    if parts.to_answers:
        places += [
            (1, at, model.answers.answers[at], role) for at, role in zip(best, ("answer", "runner-up"), strict=True)
        ]
    places = [place for place in places if scored[place[0]][0, place[1]].any()]

    copies = Scored(*(part.repeat(1 + len(places), 1, 1) for part in scored))
    for copy, (part, at, *_) in enumerate(places, 1):
        copies[part][copy, at] = 0
    asked = Questions(question.tokens.repeat(len(copies.words), 1), question.image.repeat(len(copies.words)))
    lead, *without = torch.sub(*model.network(images, asked, copies).logits.float()[:, best].T).tolist()
    moves = []
    for (part, at, word, role), less in zip(places, without, strict=True):
        learnt, similarity = deviations(scored[part][0, at]).tolist()
        moves.append(Move(word, role, learnt, similarity, lead - less))
    return sorted(moves, key=lambda move: -abs(move.moved))
