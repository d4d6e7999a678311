"""MIA for one image, row by row and head by head, from the equations."""

import math

import torch


def linear(layer, x):
    return layer.weight @ x + layer.bias


def norm(layer, x):
    return (x - x.mean()) / torch.sqrt(((x - x.mean()) ** 2).mean() + 1e-5) * layer.weight + layer.bias


def liking(maps):
    """[concept][region]: what multiplies their attention. One concept's weights need not sum to 1."""
    return [[(weight / own.mean() if own.any() else 1) + 0.01 for weight in own] for own in maps]


def block(module, guide, source, keys, outer_skip, factors):
    """Only the first `keys` rows of the source may be attended. Returns the rows, and the weights [H, L, keys]."""
    width, rows, maps = len(source[0]) // module.heads, [], []
    for query, skip, own in zip(guide, source, factors, strict=True):
        heads, weights = [], []
        for part in (slice(head * width, (head + 1) * width) for head in range(module.heads)):
            scores = [linear(module.query, query)[part] @ linear(module.key, row)[part] for row in source[:keys]]
            likings = (torch.stack(scores) / math.sqrt(width)).exp() * own[:keys]
            weights.append(likings / likings.sum())
            heads.append(sum(p * linear(module.value, row)[part] for p, row in zip(weights[-1], source, strict=False)))
        a = norm(module.attention_norm, skip + linear(module.merge, torch.cat(heads)))
        f = norm(module.feedforward_norm, a + linear(module.feedforward[2], linear(module.feedforward[0], a).relu()))
        rows.append(norm(module.outer_norm, f + skip) if outer_skip else f)
        maps.append(torch.stack(weights))
    return rows, torch.stack(maps, 1)


def slow_mia(module, visual, concepts, guide, iterations, outer_skip, maps=None):
    """Real rows in; fused, visual, concepts and each iteration's two maps out."""
    count, distinct = len(visual), min(len(visual), len(concepts))
    factors = torch.ones(len(concepts), count).double() if maps is None else torch.tensor(liking(maps)).double()
    factors = torch.stack([factors[row % len(concepts)] for row in range(count)])
    visual, concepts, attention = list(visual), [concepts[row % len(concepts)] for row in range(count)], []
    for _ in range(iterations):
        if guide == "concepts":
            visual, to_visual = block(module.visual_block, concepts, visual, count, outer_skip != "none", factors)
        concepts, to_concepts = block(module.concept_block, visual, concepts, distinct, outer_skip == "both", factors.T)
        if guide == "visual":
            visual, to_visual = block(module.visual_block, concepts, visual, count, outer_skip != "none", factors)
        attention.append((to_visual, to_concepts))
    fused = [norm(module.norm, i + t) for i, t in zip(visual, concepts, strict=True)]
    return torch.stack(fused), torch.stack(visual), torch.stack(concepts), attention
