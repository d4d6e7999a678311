"""A question's words as concepts: each finds its place in the photo, and gathers what is there. See docs/vqa.md.

Q questions, T tokens, W distinct words about one photo, A answers, P patches of width E.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, max_pool2d, normalize, pad

from mia.concepts.colours import COLOURS
from mia.concepts.maps import detail_logits, patch_logits, presence, shuffled
from mia.concepts.photos import with_patches
from mia.concepts.texts import QUESTION_WORDS
from mia.concepts.vectors import ANY_WORD, TextVectors
from mia.data.dataset import PreparedData
from mia.data.records import PATCH_GRID
from mia.extractors import grid_boxes
from mia.models.vqa.layers import QuestionEncoder, Questions, last_state
from mia.structures import Features
from mia.text.vocabulary import Vocabulary

FACTS = 10
_PHOTOS_FOR_THE_CENTRE = 256
_SOFTENING = 1.5  # so that a word sees more than one patch
_LIKENESS_SCALE = 50
_STEPS_IN_A_BYTE = 127
#: A colour's bare name is a poor match for a thing of that colour.
_COLOUR_WORDS = frozenset([*COLOURS, "grey", "silver", "gold", "tan", "beige", "and"])
_THINGS = ("shirt", "car", "wall", "hat", "flower", "bag", "chair", "umbrella")


class Gathered(NamedTuple):
    """For each token: what it has `seen` [Q, T, E], `facts` about its map [Q, T, FACTS], and whether it `counts`.

    The facts are the odds that it is there, the map's area, middle and spread, how many peaks and cells show it, and
    how well the word fits what it has seen itself and what the others have, on average and at best. `photo` [Q, E] is
    the view of the whole photo.
    """

    seen: Tensor
    facts: Tensor
    counts: Tensor
    photo: Tensor


class Directions(nn.Module):
    """Fixed vectors, a byte for each number, since they would otherwise be most of a run's size."""

    steps: Tensor
    scales: Tensor

    def __init__(self, count: int, dim: int) -> None:
        super().__init__()
        self.register_buffer("steps", torch.zeros(count, dim, dtype=torch.int8))
        self.register_buffer("scales", torch.zeros(count))
        self.set(normalize(torch.randn(count, dim)))

    def set(self, vectors: Tensor) -> None:
        self.scales.copy_(vectors.abs().amax(1))
        self.steps.copy_((_STEPS_IN_A_BYTE * vectors / self.scales[:, None].clamp(min=1e-12)).round())

    def forward(self, rows: Tensor | slice = slice(None)) -> Tensor:
        return self.steps[rows] * (self.scales[rows] / _STEPS_IN_A_BYTE)[..., None]


class Gathering(nn.Module):
    """MIA's two turns with SigLIP's own weights, and their ways into a model.

    A word gathers the patches under its map, and the question's other words are then held against what it saw. The
    question picks among its words' views. The pick's likeness to each answer joins that answer's logit.
    """

    centre: Tensor
    places: Tensor

    def __init__(self, question: QuestionEncoder, answers: int, dim: int, *, shuffle: bool = False) -> None:
        super().__init__()
        hidden, self.shuffle = question.gru.hidden_size, shuffle
        self.words, self.answers = Directions(question.embedding.num_embeddings, dim), Directions(answers, dim)
        self.words.scales[: len(Vocabulary.special)] = 0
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
        self.words.set(pad((words - any_word) * has_map[:, None], (0, 0, len(vocabulary.special), 0)))
        named = named - any_word
        if colours := [at for at, answer in enumerate(answers) if _COLOUR_WORDS.issuperset(answer.split())]:
            coloured = vectors([f"a {answers[at]} {thing}" for at in colours for thing in _THINGS])
            plain = vectors([f"a {thing}" for thing in _THINGS])
            named[colours] = coloured.view(len(colours), len(_THINGS), -1).mean(1) - plain.mean(0)
        self.answers.set(named)
        patches = with_patches(data, data.extractor, device).patches
        assert patches is not None
        sample = patches[rows[:: 1 + len(rows) // _PHOTOS_FOR_THE_CENTRE]]
        self.centre.copy_(torch.from_numpy(sample[..., :-1].mean((0, 1), dtype="float32")))

    @torch.no_grad()
    def forward(self, patches: Tensor, questions: Questions) -> Gathered:
        assert questions.distinct is not None and questions.slots is not None
        each = map(self._look, patches, self.words(questions.distinct).split(list(questions.counts)))
        logits, seen, whole = (torch.cat(parts) for parts in zip(*each, strict=True))
        maps = (logits / _SOFTENING).softmax(1)
        middle = maps @ self.places
        spread = (maps @ self.places.square() - middle.square()).sum(1, keepdim=True).relu().sqrt()
        area = torch.special.entr(maps).sum(1, keepdim=True) - 3
        grid, shows = logits.unflatten(1, (PATCH_GRID, -1)), presence(logits[..., None]).sigmoid()
        peaks = (max_pool2d(grid, 3, 1, 1) == grid).flatten(1) * shows
        amounts = torch.stack([peaks.sum(1), shows.sum(1) / 4], 1).log1p()
        facts = torch.cat([presence(logits)[:, None] / 2, area, 2 * middle, 4 * spread - 2, amounts], 1).float()

        seen, facts = (embedding(questions.slots, part) for part in (seen - self.centre, facts))
        asked = self.words(questions.tokens)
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
        # Detail helps to tell where a thing is, but its flat parts show its colour best.
        maps = (((logits := patch_logits(patches, words)) - detail_logits(patches)) / _SOFTENING).softmax(1)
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
        return _LIKENESS_SCALE * (weights[:, :1] * view + weights[:, 1:] * gathered.photo) @ self.answers().T
