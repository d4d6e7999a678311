"""The interventional decoder (ITD; supplement, eqs 22-26): expectations over two dictionaries of confounders."""

import math

import torch
from torch import Tensor, nn

from mia.nn import fast


class Dictionary(nn.Module):
    """E = softmax(Lin_key(Z) h / √d)ᵀ Lin_value(Z), over the rows of Z that `fill` has set."""

    real: Tensor

    def __init__(self, size: int, entry_dim: int, width: int, *, learned: bool) -> None:
        super().__init__()
        self.entries = nn.Parameter(nn.init.xavier_uniform_(torch.empty(size, entry_dim)), requires_grad=learned)
        self.key, self.value = fast.Linear(entry_dim, width, bias=False), fast.Linear(entry_dim, width)
        self.register_buffer("real", torch.ones(size, dtype=torch.bool))

    @torch.no_grad()
    def fill(self, entries: Tensor) -> None:
        self.entries.zero_()[: len(entries)] = entries
        self.real.copy_(torch.arange(len(self.real)) < len(entries))

    def project(self) -> "Projected":
        return Projected(self.key(self.entries), self.value(self.entries), self.real)


class Projected:
    """A dictionary's keys and values, made once for a batch. As no dataclass, a search leaves it whole."""

    def __init__(self, keys: Tensor, values: Tensor, real: Tensor) -> None:
        self.keys, self.values, self.real = keys, values, real

    def expectation(self, states: Tensor) -> Tensor:
        """[M, D] -> [M, D]."""
        scores = states @ self.keys.T / math.sqrt(states.shape[1])
        return scores.masked_fill(~self.real, -math.inf).softmax(1) @ self.values


class Intervention(nn.Module):
    """h + Lin₁(E₁) + Lin₂(E₂), for the visual and the linguistic dictionary.

    With `gate`, each word weighs the two by 2g and 2(1 - g), g = σ(Lin(h)), starting from the plain sum.
    """

    def __init__(self, width: int, size: int, visual_dim: int, word_dim: int, *, learned: bool, gate: bool) -> None:
        super().__init__()
        self.visual = Dictionary(size, visual_dim, width, learned=learned)
        self.linguistic = Dictionary(size, word_dim, width, learned=learned)
        self.from_visual, self.from_linguistic = fast.Linear(width, width), fast.Linear(width, width)
        self.gate = fast.Linear(width, 1) if gate else None
        for parameter in self.gate.parameters() if self.gate else ():
            nn.init.zeros_(parameter)

    def project(self) -> tuple[Projected, Projected]:
        return self.visual.project(), self.linguistic.project()

    def forward(self, states: Tensor, dictionaries: tuple[Projected, Projected]) -> Tensor:
        visual = self.from_visual(dictionaries[0].expectation(states))
        linguistic = self.from_linguistic(dictionaries[1].expectation(states))
        if self.gate is None:
            return states + visual + linguistic
        share = self.gate(states).sigmoid()
        return states + 2 * (share * visual + (1 - share) * linguistic)
