"""A question's words as concepts: each finds its place in the photo, and gathers what is there. See docs/vqa.md.

Q questions, T tokens, W distinct words about one photo, A answers, P patches of width E.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, normalize

from mia.concepts.maps import patch_logits, presence, require_patches, shuffled
from mia.concepts.texts import QUESTION_WORDS
from mia.concepts.vectors import ANY_WORD, TextVectors
from mia.data.dataset import PreparedData
from mia.data.records import PATCH_GRID
from mia.extractors import grid_boxes
from mia.models.vqa.layers import QuestionEncoder, Questions, last_state
from mia.structures import Features
from mia.text.vocabulary import Vocabulary

FACTS = 8
_PHOTOS_FOR_THE_CENTRE = 256
_SOFTENING = 1.5  # so that a word sees more than one patch
_LIKENESS_SCALE = 50


class Gathered(NamedTuple):
    """For each token: what it has `seen` [Q, T, E], `facts` about its map [Q, T, FACTS], and whether it `counts`.

    The facts are the odds that it is there, the map's area, middle and spread, and how well the word fits what it has
    seen itself and what the others have, on average and at best. `photo` [Q, E] is the view of the whole photo.
    """

    seen: Tensor
    facts: Tensor
    counts: Tensor
    photo: Tensor


class Gathering(nn.Module):
    """MIA's two turns with SigLIP's own weights, and their ways into a model.

    A word gathers the patches under its map, and the question's other words are then held against what it saw. The
    question picks among its words' views. The pick's likeness to each answer joins that answer's logit.
    """

    words: Tensor
    answers: Tensor
    centre: Tensor
    places: Tensor

    def __init__(self, question: QuestionEncoder, answers: int, dim: int, *, shuffle: bool = False) -> None:
        super().__init__()
        hidden, self.shuffle = question.gru.hidden_size, shuffle
        self.register_buffer("words", normalize(torch.randn(question.embedding.num_embeddings, dim)))
        self.words[: len(Vocabulary.special)] = 0
        self.register_buffer("answers", normalize(torch.randn(answers, dim)))
        self.register_buffer("centre", torch.zeros(dim))
        cells = torch.tensor(grid_boxes(PATCH_GRID))
        self.register_buffer("places", cells[:, :2] + cells[:, 2:] - 1, persistent=False)
        self.to_words = nn.Linear(FACTS, question.embedding.embedding_dim, bias=False)
        self.pick = nn.Sequential(nn.Linear(2 * hidden + FACTS, 32), nn.ReLU(), nn.Linear(32, 1, bias=False))
        self.weigh = nn.Linear(hidden, 2)
        nn.init.constant_(self.weigh.bias[0], 0.5)

    @torch.no_grad()
    def fill(self, data: PreparedData, vocabulary: Vocabulary, answers: Sequence[str], device: str) -> None:
        """Set the text vectors, and the mean patch of the training photos. A word such as "what" has no map."""
        vectors, rows = TextVectors(data.extractor, device, data), data.rows("train")
        any_word, words, named = vectors([ANY_WORD, *vocabulary.words, *answers]).split(
            [1, len(vocabulary.words), len(answers)]
        )
        has_map = torch.tensor([word not in QUESTION_WORDS for word in vocabulary.words])
        self.words.zero_()[len(vocabulary.special) :] = (words - any_word) * has_map[:, None]
        self.answers.copy_(named - any_word)
        sample = require_patches(data.features, data)[rows[:: 1 + len(rows) // _PHOTOS_FOR_THE_CENTRE]]
        self.centre.copy_(torch.from_numpy(sample[..., :-1].mean((0, 1), dtype="float32")))

    @torch.no_grad()
    def forward(self, patches: Tensor, questions: Questions) -> Gathered:
        assert questions.distinct is not None and questions.slots is not None
        each = map(self._look, patches, self.words[questions.distinct].split(list(questions.counts)))
        logits, seen, whole = (torch.cat(parts) for parts in zip(*each, strict=True))
        maps = (logits / _SOFTENING).softmax(1)
        middle = maps @ self.places
        spread = (maps @ self.places.square() - middle.square()).sum(1, keepdim=True).relu().sqrt()
        area = torch.special.entr(maps).sum(1, keepdim=True) - 3
        facts = torch.cat([presence(logits)[:, None] / 2, area, 2 * middle, 4 * spread - 2], 1).float()

        seen, facts = (embedding(questions.slots, part) for part in (seen - self.centre, facts))
        asked = embedding(questions.tokens, self.words)
        counts = asked.any(2)
        fits = _LIKENESS_SCALE * (asked @ seen.mT).float()  # [Q, T, T]: each word against what each has seen
        others = counts[:, None] & ~torch.eye(counts.shape[1], dtype=torch.bool, device=counts.device)
        mean = (fits * others).sum(2) / others.sum(2).clamp(min=1)
        best = torch.where(others.any(2), fits.masked_fill(~others, -torch.inf).amax(2), 0)
        facts = torch.cat([facts, torch.stack([fits.diagonal(dim1=1, dim2=2), mean, best], 2) / 2], 2)
        return Gathered(seen, facts * counts[..., None], counts, questions.spread(whole - self.centre))

    def _look(self, patches: Tensor, words: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """In one photo: the logits [W, P] of its own words' maps, what each sees [W, E], and the mean patch [1, E]."""
        patches = patches.float()
        maps = ((logits := patch_logits(patches, words)) / _SOFTENING).softmax(1)
        if self.shuffle:
            maps = shuffled(maps[None], torch.ones_like(patches[None, :, 0], dtype=torch.bool))[0]
        return logits, (maps @ patches[:, :-1]).float(), patches[:, :-1].mean(0, keepdim=True)

    def on_words(self, gathered: Gathered) -> Tensor:
        return self.to_words(gathered.facts)

    def on_logits(self, gathered: Gathered, words: Features) -> Tensor:
        """[Q, A]: how like each answer the picked view is, and the whole photo, weighted by the question."""
        question = last_state(words)
        described = torch.cat([words.values, question[:, None].expand_as(words.values), gathered.facts], 2)
        picks = self.pick(described).squeeze(2).float().masked_fill(~gathered.counts, -1e4).softmax(1) * gathered.counts
        view = (picks[:, None] @ gathered.seen).squeeze(1)
        weights = self.weigh(question)
        return _LIKENESS_SCALE * (weights[:, :1] * view + weights[:, 1:] * gathered.photo) @ self.answers.T
