"""Each concept's colour: it gathers the regions under its map, and a linear probe reads what it has gathered.

B photos, C concepts, N regions, F the features' width, K colours.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from mia.concepts.scorers import fit_ridge
from mia.text.naming import names_something

COLOURS = ("black", "blue", "brown", "gray", "green", "orange", "pink", "purple", "red", "white", "yellow")
_NUMBERS = {name: number for number, name in enumerate(COLOURS)} | {"grey": COLOURS.index("gray")}
_LONGEST_NAME = 3  # "red double decker bus"
FEWEST_EXAMPLES = 20


def _coloured(sentence: Sequence[str]) -> Iterator[tuple[str, int]]:
    colours: list[int] = []
    named = 0
    for word in sentence:
        if word in _NUMBERS:
            colours, named = [*([] if named else colours), _NUMBERS[word]], 0
        elif word == "and" and not named:
            continue
        elif not names_something(word) or (named and word.endswith("ing")):
            colours = []
        elif (named := named + 1) <= _LONGEST_NAME:
            yield from ((word, colour) for colour in colours)


def stated_colours(sentences: Iterable[Sequence[str]]) -> dict[str, Counter[int]]:
    """The colours that stand before each word. `a black and white dog running` gives `dog` two."""
    stated: dict[str, Counter[int]] = defaultdict(Counter)
    for sentence in sentences:
        for word, colour in _coloured(sentence):
            stated[word][colour] += 1
    return dict(stated)


class Views(NamedTuple):
    """What some concepts have gathered, `seen` [n, F], with the `colours` that their photos' captions give them."""

    seen: Tensor
    words: list[str]
    colours: list[Counter[int]]


class ColourProbe(nn.Module):
    """From what a concept has gathered [..., F] to the chance of each colour [..., K]. It is fitted in closed form."""

    weight: Tensor
    bias: Tensor

    def __init__(self, feature_dim: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(feature_dim, len(COLOURS)))
        self.register_buffer("bias", torch.zeros(len(COLOURS)))

    def forward(self, seen: Tensor) -> Tensor:
        return normalize(seen.float(), dim=-1) @ self.weight + self.bias

    @torch.no_grad()
    def fit(self, views: Views) -> Tensor:
        """Learn from the views that have a colour. Returns what it reads in all of them, with each one held out."""
        shares = torch.tensor([[own[colour] for colour in range(len(COLOURS))] for own in views.colours]).float()
        if (has_colour := shares.any(1)).sum() < FEWEST_EXAMPLES:
            return self(views.seen)
        fit = fit_ridge(normalize(views.seen[has_colour]), normalize(shares[has_colour], p=1))
        self.weight.copy_(fit.weight)
        self.bias.copy_(fit.bias)
        return self(views.seen).index_put([has_colour], fit.held_out)
