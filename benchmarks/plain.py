"""Up-Down and the Transformer as they are usually written, to time beside mia's. Nothing here is shared with it.

Features are tiled for each caption and beam, every step runs for every row, padding gets logits, a beam step sorts
the whole vocabulary, Adam is not fused, and the reward lives in dictionaries.
"""

import math
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

PAD, BOS, EOS = 0, 1, 2


class UpDown(nn.Module):
    def __init__(self, words: int, width: int = 1000) -> None:
        super().__init__()
        self.regions, self.whole = (nn.Sequential(nn.Linear(2048, width), nn.ReLU(), nn.Dropout()) for _ in range(2))
        self.embed = nn.Sequential(nn.Embedding(words, width), nn.ReLU(), nn.Dropout())
        self.first, self.second = nn.LSTMCell(3 * width, width), nn.LSTMCell(2 * width, width)
        self.key, self.query, self.score = nn.Linear(width, 512), nn.Linear(width, 512), nn.Linear(512, 1)
        self.output = nn.Sequential(nn.Dropout(), nn.Linear(width, words))

    def start(self, features: Tensor, copies: int) -> list[Tensor]:
        values, whole = self.regions(features), self.whole(features.mean(1))
        parts = [values, self.key(values), whole, *[torch.zeros_like(whole)] * 4]
        return [part.repeat_interleave(copies, 0) for part in parts]

    def step(self, tokens: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        values, keys, whole, h1, c1, h2, c2 = state
        h1, c1 = self.first(torch.cat([h2, whole, self.embed(tokens)], 1), (h1, c1))
        weights = self.score(torch.tanh(keys + self.query(h1)[:, None])).softmax(1)
        h2, c2 = self.second(torch.cat([(weights.mT @ values)[:, 0], h1], 1), (h2, c2))
        return self.output(h2).log_softmax(1), [values, keys, whole, h1, c1, h2, c2]

    def forward(self, features: Tensor, previous: Tensor) -> Tensor:
        state, steps = self.start(features, len(previous) // len(features)), []
        for tokens in previous.unbind(1):
            log_probs, state = self.step(tokens, state)
            steps.append(log_probs)
        return torch.stack(steps, 1)


class Transformer(nn.Module):
    """Decoding keeps each layer's inputs, and projects their keys and values anew at every step."""

    def __init__(self, words: int, width: int = 512) -> None:
        super().__init__()
        self.regions = nn.Sequential(nn.Linear(2048, width), nn.ReLU(), nn.Dropout())
        self.embed, self.positions = nn.Embedding(words, width), nn.Parameter(torch.zeros(20, width))
        self.layers, self.output = nn.Transformer(width, batch_first=True, norm_first=True), nn.Linear(width, words)

    def start(self, features: Tensor, copies: int) -> list[Tensor]:
        memory = self.layers.encoder(self.regions(features)).repeat_interleave(copies, 0)
        return [memory, *[memory[:, :0]] * len(self.layers.decoder.layers)]

    def step(self, tokens: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        memory, *pasts = state
        x = (self.embed(tokens) + self.positions[pasts[0].shape[1]])[:, None]
        for index, layer in enumerate(self.layers.decoder.layers):
            past = pasts[index] = torch.cat([pasts[index], layer.norm1(x)], 1)
            x = x + layer.dropout1(layer.self_attn(past[:, -1:], past, past, need_weights=False)[0])
            x = x + layer.dropout2(layer.multihead_attn(layer.norm2(x), memory, memory, need_weights=False)[0])
            x = x + layer.dropout3(layer.linear2(layer.dropout(layer.linear1(layer.norm3(x)).relu())))
        return self.output(self.layers.decoder.norm(x[:, 0])).log_softmax(1), [memory, *pasts]

    def forward(self, features: Tensor, previous: Tensor) -> Tensor:
        memory, length = self.start(features, len(previous) // len(features))[0], previous.shape[1]
        causal = nn.Transformer.generate_square_subsequent_mask(length, previous.device)
        return self.output(
            self.layers.decoder(self.embed(previous) + self.positions[:length], memory, causal)
        ).log_softmax(2)


def update(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_value_(optimizer.param_groups[0]["params"], 0.1)
    optimizer.step()


def cross_entropy(model: Any, features: Tensor, captions: Tensor) -> Tensor:
    captions = captions.to(features.device)
    log_probs = model.train()(features, nn.functional.pad(captions[:, :-1], (1, 0), value=BOS))
    return -log_probs.gather(2, captions[..., None])[..., 0][captions != PAD].mean()


def self_critical(model: Any, features: Tensor, references: list[list[list[int]]], steps: int) -> Tensor:
    def unroll(copies: int, choose: Any) -> tuple[Tensor, Tensor]:
        state, words, scores = model.start(features, copies), [], []
        tokens = torch.full((len(features) * copies,), BOS, device=features.device)
        for _ in range(steps):
            log_probs, state = model.step(tokens, state)
            words.append(tokens := choose(log_probs.detach()))
            scores.append(log_probs)
        captions = torch.stack(words, 1)
        rewards = [cider(caption, references[row // copies]) for row, caption in enumerate(captions.tolist())]
        return features.new_tensor(rewards), torch.stack(scores, 1).gather(2, captions[..., None])[..., 0]

    with torch.no_grad():
        model.eval()
        baseline, _ = unroll(1, lambda log_probs: log_probs.argmax(1))
    model.train()
    rewards, log_probs = unroll(5, lambda log_probs: log_probs.exp().multinomial(1)[:, 0])
    return -((rewards - baseline.repeat_interleave(5))[:, None] * log_probs).mean()


def cider(caption: list[int], references: list[list[int]]) -> float:
    """CIDEr-D with equal weights for all n-grams, which costs the same."""
    total = 0.0
    for reference in references:
        for n in range(1, 5):
            ours, theirs = (Counter(tuple(t[i : i + n]) for i in range(len(t) - n + 1)) for t in (caption, reference))
            shared = sum(min(count, theirs[gram]) * theirs[gram] for gram, count in ours.items())
            penalty = math.exp(-((len(caption) - len(reference)) ** 2) / 72)
            total += penalty * shared / (math.hypot(*ours.values()) * math.hypot(*theirs.values()) or 1)
    return 2.5 * total / len(references)


@torch.no_grad()
def beam_search(model: Any, features: Tensor, beam: int, steps: int) -> Tensor:
    state, images = model.eval().start(features, beam), len(features)
    captions, scores = (
        torch.full((images * beam, 1), BOS, device=features.device),
        features.new_tensor([0.0] + [-math.inf] * (beam - 1)).repeat(images),
    )
    for _ in range(steps):
        log_probs, state = model.step(captions[:, -1], state)
        scores, picks = (
            part[:, :beam] for part in (scores.reshape(-1, 1) + log_probs).view(images, -1).sort(dim=1, descending=True)
        )
        parents = (picks // log_probs.shape[1] + beam * torch.arange(images, device=picks.device)[:, None]).flatten()
        captions = torch.cat([captions[parents], (picks % log_probs.shape[1]).reshape(-1, 1)], 1)
        state = [part[parents] for part in state]
    return captions[::beam, 1:]
