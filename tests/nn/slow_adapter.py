"""The adapter for one image, row by row and head by head, from the equations."""

import math

import torch

from tests.nn.slow_mia import liking, linear


def norm(x):
    return (x - x.mean()) / torch.sqrt(((x - x.mean()) ** 2).mean() + 1e-5)


def rms(x):
    return torch.sqrt((x**2).mean() + 1e-6)


def turn(module, rows, others, scores, factors):
    """The new rows, and the weights [H, rows, others]."""
    new, maps = [], torch.zeros(module.heads, len(rows), len(others)).double()
    key, value = module.key_value.weight.chunk(2)
    for i, row in enumerate(rows):
        query, read, width = linear(module.query, norm(row)), torch.zeros_like(row), len(row) // module.heads
        for head in range(module.heads):
            part = slice(head * width, (head + 1) * width)
            likings = [
                math.exp(query[part] @ (key @ norm(other))[part] / math.sqrt(width))
                * p ** ((head + 1) / module.heads)
                * factor
                for other, p, factor in zip(others, scores, factors[i], strict=True)
            ]
            for j, other in enumerate(others):
                maps[head, i, j] = likings[j] / sum(likings)
                read[part] += maps[head, i, j] * (value @ norm(other))[part]
        a = row + linear(module.merge, read)
        new.append(a + linear(module.feedforward[2], linear(module.feedforward[0], norm(a)).relu()))
    return new, maps


@torch.no_grad()
def slow_adapter(module, visual, concepts, scores, guide, iterations, maps=None):
    """Real rows in; the rows of both corrected sets and each iteration's two maps out."""
    v = [linear(module.down["visual"], row / rms(row)) for row in visual]
    w = [
        linear(module.down["concepts"], row / rms(row)) + module.score.weight @ torch.stack([p, p.log() / 4])
        for row, p in zip(concepts, scores, strict=True)
    ]
    factors = torch.ones(len(w), len(v)) if maps is None else torch.tensor(liking(maps)).view(len(w), len(v))
    attention = []
    for _ in range(iterations):
        if guide == "concepts":
            w, to_visual = turn(module.turns["concepts"], w, v, [1] * len(v), factors)
        v, to_concepts = turn(module.turns["visual"], v, w, scores, factors.T)
        if guide == "visual":
            w, to_visual = turn(module.turns["concepts"], w, v, [1] * len(v), factors)
        attention.append((to_visual, to_concepts))
    visual, concepts = (
        [row + rms(row) * linear(module.up[name], norm(inner)) for row, inner in zip(rows, narrow, strict=True)]
        for name, rows, narrow in (("visual", visual, v), ("concepts", concepts, w))
    )
    return visual, concepts, attention
