"""The recurrent captioners against their published equations, for one image and one word after another."""

import pytest
import torch
from torch.testing import assert_close

from mia.nn.layers import Memory
from mia.nn.packing import Captions
from mia.structures import map_tensors
from tests.tasks.building import SPECIAL, build, images

TOKENS, PREVIOUS = [4, 7, 2], [1, 4, 7]
ZERO = Memory(torch.zeros(16), torch.zeros(16))


def lstm(cell, projected, inputs, memory):
    take, keep, show, new = (projected + cell.gates(torch.cat([*inputs, memory.output]))).chunk(4)
    state = keep.sigmoid() * memory.cell + take.sigmoid() * new.tanh()
    return Memory(show.sigmoid() * state.tanh(), state)


def attend(layer, rows, query):
    return torch.cat([layer.score((layer.key(row) + layer.query(query)).tanh()) for row in rows]).softmax(0) @ rows


def check(name, equations):
    model, image = build(name, refiner="none").network, map_tensors(lambda tensor: tensor[:1], images())
    raw = image.regions.values[0, :4].float()
    expected = equations(model, raw, model.projection.linear(raw).relu(), model.embedding(torch.tensor(PREVIOUS)))
    found = model(model.encode(image), Captions.from_tokens(torch.tensor([[TOKENS]]), SPECIAL))
    assert_close(found, torch.stack(list(expected)), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "primes", "adds", "attended"),
    [
        ("visual-attention", None, "I", "I"),
        ("concept-attention", "I", "T", "T"),
        ("visual-condition", "T", "I", None),
        ("concept-condition", "I", "T", None),
    ],
)
def test_single_lstms(name, primes, adds, attended):
    def equations(model, raw, regions, words):
        sets = {"I": regions, "T": model.embedding(torch.tensor([4, 5, 6, 7]))}
        memory = lstm(model.lstm, model.input_gates(sets[primes].mean(0)), [], ZERO) if primes else ZERO
        for word in words:
            memory = lstm(model.lstm, model.input_gates(word + sets[adds].mean(0)), [], memory)
            yield memory.output + (attend(model.attention, sets[attended], memory.output) if attended else 0)

    check(name, equations)


def test_regional_attention():
    def equations(model, raw, regions, words):
        first = second = ZERO
        for word in words:
            first = lstm(model.first, model.word_gates(word) + model.image_gates(regions.mean(0)), [], first)
            second = lstm(model.second, 0, [first.output, attend(model.attention, regions, first.output)], second)
            yield second.output

    check("regional-attention", equations)


def test_up_down():
    def equations(model, raw, regions, words):
        first, second, whole = ZERO, ZERO, model.global_projection.linear(raw.mean(0)).relu()
        for word in words:
            first = lstm(
                model.first, model.word_gates[2](word.relu()) + model.image_gates(whole), [second.output], first
            )
            second = lstm(model.second, 0, [attend(model.attention, regions, first.output), first.output], second)
            yield second.output

    check("up-down", equations)


def test_aoanet():
    def gated(gate, attention, rows, asking, query):
        parts = [
            part.unflatten(-1, (2, 8)) for part in (attention.query(asking), attention.key(rows), attention.value(rows))
        ]
        heads = [(parts[1][:, h] @ parts[0][h] / 8**0.5).softmax(0) @ parts[2][:, h] for h in range(2)]
        information, switch = gate.linear(torch.cat([*heads, query])).chunk(2)
        return information * switch.sigmoid()

    def equations(model, raw, regions, words):
        for layer in model.encoder:
            normed = layer.norm(regions)
            regions = regions + torch.stack([gated(layer.gate, layer.attention, normed, row, row) for row in normed])
        regions, memory, output = model.encoder_norm(regions), ZERO, torch.zeros(16)
        for word in words:
            memory = lstm(model.lstm, model.word_gates[2](word.relu()), [regions.mean(0) + output], memory)
            output = gated(model.gate, model.attention, regions, model.query_norm(memory.output), memory.output)
            yield output

    check("aoanet", equations)
