"""Training the interventional detector's head on the true boxes of training photos."""

import functools

import torch
from torch import Tensor

from mia.models.captioning.ciic.detector import DetectorHead
from mia.nn.fast import cross_entropy
from mia.tasks.captioning.ciic.labels import LabelledRegions, class_means
from mia.tasks.captioning.plan import Setup
from mia.training import Loss, Minimising

LEARNING_RATE, PHOTOS_PER_BATCH = 1e-3, 32


def _loss(head: DetectorHead, batch: tuple[Tensor, Tensor], epoch: int, intervenes: bool = False) -> Loss:
    regions, classes = batch
    x = head(regions)
    logits = head.ordinary(x)
    total = cross_entropy(logits, classes)
    if intervenes:
        total = total + cross_entropy(head.intervene(x, logits.detach().softmax(1)), classes)
    return Loss(total, len(classes))


def train_head(head: DetectorHead, setup: Setup, intervenes: bool) -> None:
    """An ordinary phase, the class means, then as many steps again: with the intervention, or without it for +Ent."""
    examples = LabelledRegions.of(setup.data)
    settings = setup.plain_training(setup.recipe.iod_epochs, LEARNING_RATE, PHOTOS_PER_BATCH)
    head.requires_grad_(True)
    setup.fit("detector", Minimising(head, _loss), settings, examples)
    with torch.no_grad(), setup.hardware.forward_pass(head):
        shaped = ((head(regions.to(setup.hardware.device)), classes) for regions, classes in examples.batches())
        head.means.copy_(class_means(shaped, *head.means.shape))
    setup.fit("detector-2", Minimising(head, functools.partial(_loss, intervenes=intervenes)), settings, examples)
    head.requires_grad_(False)
