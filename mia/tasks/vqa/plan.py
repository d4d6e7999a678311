"""How a kind of VQA model is trained."""

from typing import Any

from torch.nn import functional as F

from mia.tasks.plan import Plan
from mia.tasks.vqa.examples import QuestionBatch
from mia.training import Loss


class AnswererPlan(Plan):
    """The plan of any VQA model that has none of its own."""

    def loss(self, network: Any, batch: QuestionBatch, epoch: int) -> Loss:
        """A sum, and the number of its terms. `batch.targets` [Q, A] holds the accuracy that each answer would earn."""
        assert batch.targets is not None
        logits = network(batch.images, batch.questions).logits
        return Loss(F.binary_cross_entropy_with_logits(logits.float(), batch.targets, reduction="sum"), len(logits))
