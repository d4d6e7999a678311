"""Any registered model at a tiny size, and batches for it."""

import dataclasses
from collections import defaultdict

import torch

from mia.api.recipes import resolve_recipe
from mia.data.collate import pad_groups
from mia.models.captioning.batches import CaptionBatch
from mia.models.vqa.batches import QuestionBatch
from mia.nn.packing import Captions
from mia.registry import answerers, captioners
from mia.structures import Features, Images, map_tensors
from mia.tasks.vqa import Questions
from mia.text.vocabulary import Vocabulary
from tests.fixtures.language_models import of_letters
from tests.fixtures.runs import tiny

CAPTIONERS, ANSWERERS = captioners.names(), answerers.names()
FEATURES, WORDS = 12, list("abcdefgh")
SPECIAL = Vocabulary.special
CAPTIONS = [[[4, 5, 6, 2], [7, 2]], [[8, 9, 10, 11, 2]], [[5, 2], [6, 4, 2]]]


def build(name, **keys):
    """A task in eval mode."""
    if name == "language-model":
        keys = {"language_model": of_letters(), "refiner": "mia", **keys}
    kind, recipe = resolve_recipe(name, tiny(name, **keys))
    torch.manual_seed(0)
    task = kind.model_type(recipe, FEATURES, defaultdict(lambda: WORDS, labels=["extra"]))
    for parameter in task.parameters():
        if not parameter.any():  # so that what starts at zero is tested too
            parameter.data.normal_(std=0.3)
    return task.eval()


def images(padding=0, filler=0.0):
    """Three images of 4, 2 and 5 regions, with 6, 1 and no concepts."""
    generator = torch.Generator().manual_seed(1)
    values, corners = torch.randn(3, 5, FEATURES, generator=generator), torch.rand(3, 5, 2, generator=generator) / 2
    mask = torch.arange(5 + padding) < torch.tensor([[4], [2], [5]])
    values, boxes = (
        torch.nn.functional.pad(part, (0, 0, 0, padding)) for part in (values, torch.cat([corners, corners + 0.4], 2))
    )
    concepts = torch.nn.functional.pad(torch.tensor([[4, 5, 6, 7, 8, 9], [10, 0, 0, 0, 0, 0], [0] * 6]), (0, padding))
    regions = Features(values.masked_fill(~mask[..., None], filler).half(), mask)
    found = Images(regions, boxes, concepts, concept_scores=concepts / 12, concept_vectors=concepts[..., None].sin())
    maps = torch.nn.functional.pad(torch.rand(3, 6, 5, generator=generator), (0, padding, 0, padding), value=filler)
    patches = torch.rand(3, 196, FEATURES + 1, generator=generator) / 20
    return dataclasses.replace(found, concept_maps=maps.half(), patches=patches.half())


def batch(task, inputs=None, order=(0, 1, 2)):
    inputs = map_tensors(lambda tensor: tensor[list(order)], inputs or images())
    if task.recipe.concept_maps == "none":
        inputs = dataclasses.replace(inputs, concept_maps=None, patches=None)
    texts = [CAPTIONS[image] for image in order]
    if task.recipe.task == "captioning":
        return CaptionBatch(inputs, Captions.from_tokens(pad_groups(texts, 0), SPECIAL), lambda: texts)
    asked = [(tokens, row) for row, own in enumerate(texts) for tokens in own]
    targets = torch.eye(len(WORDS))[[tokens[0] - 4 for tokens, _ in asked]]
    tokens, rows = zip(*asked, strict=True)
    return QuestionBatch(inputs, Questions.of(tokens, rows, len(order)), targets)


def predictions(task, whole):
    return task.predict(whole.images if task.recipe.task == "captioning" else dataclasses.replace(whole, targets=None))
