"""What a VQA model reads and gives. Q questions about B images of N regions, T tokens, A answers."""

from dataclasses import dataclass

from torch import Tensor

from mia.structures import Batch


@dataclass(frozen=True)
class Questions(Batch):
    """tokens [Q, T], padded on the right; image [Q], the row in the batch of each question's image."""

    tokens: Tensor
    image: Tensor

    def spread(self, per_image: Tensor) -> Tensor:
        """[B, ...] to [Q, ...]: work on an image is done once, then handed to each of its questions."""
        return per_image.index_select(0, self.image)


@dataclass(frozen=True)
class Answers(Batch):
    """logits [Q, A], and attention [Q, N], which sums to one over an image's real regions."""

    logits: Tensor
    attention: Tensor
