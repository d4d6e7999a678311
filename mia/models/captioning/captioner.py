"""What every captioner is. B images, K rows for each, M real tokens, D width."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mia.concepts.inputs import ConceptEmbedding
from mia.decoding import Step, step_through
from mia.decoding.decoder import first_rows, select_rows
from mia.nn.packing import Captions, Grouping
from mia.nn.refiners import Refiner, Streams
from mia.structures import Features, Images


class Captioner(nn.Module):
    """A subclass sets `refiner`, `embedding` and `to_words`, and writes `encode`, `start` and `step`.

    Its constructor gets those of feature_dim, vocab_size, refiner and width that it names. Its other keywords, if
    they have plain defaults, become keys of its recipe.
    """

    #: The refiner's streams that the model reads.
    streams: ClassVar[tuple[str, ...]] = ("visual",)
    #: What `Step.attention` is over: "regions", "concepts", or "regions and more" if other rows follow the regions.
    attends: str = "regions"
    #: Sub-modules that start as they were pretrained if the run that this one starts from kept them frozen.
    pretrained_modules: ClassVar[tuple[str, ...]] = ()

    refiner: Refiner
    embedding: nn.Module
    to_words: nn.Module

    def __init__(self) -> None:
        super().__init__()
        self.concept_embedding = ConceptEmbedding()

    def encode(self, images: Images) -> Any:
        """The context: all that depends on the image alone, as a nest of tensors with B rows."""
        raise NotImplementedError

    def start(self, context: Any, per_image: int) -> Any:
        """The state before the first word, as a nest of tensors with B·K rows, image by image."""
        raise NotImplementedError

    def step(self, context: Any, tokens: Tensor, state: Any) -> Step:
        """Read the previous tokens [B·K]. The model itself keeps nothing between calls."""
        raise NotImplementedError

    def logits(self, output: Any) -> Tensor:
        """The next word's logits, from a step's output."""
        return self.to_words(output)

    def forward(self, context: Any, captions: Captions) -> Tensor:
        """Teacher forcing: the outputs [M, D] for `captions.targets`. Override it only to be faster than stepping."""
        return step_through(self, context, captions)

    def refine(self, regions: Features, images: Images) -> Streams:
        """Run the refiner on projected regions and on the concepts, which by default share the words' embedding."""
        return self.refiner(regions, self.concept_embedding(images, self.embedding, regions.mask))


class RecurrentCaptioner(Captioner):
    """A captioner whose step falls into a part that needs only the word, and a part that needs the state.

    Teacher forcing does the first for all tokens at once, and the second only for captions that have not ended.
    """

    def read(self, context: Any, tokens: Tensor, by_image: Grouping) -> Tensor:
        """[rows] -> [rows, any width]."""
        raise NotImplementedError

    def advance(self, context: Any, word: Tensor, state: Any, by_image: Grouping) -> Step:
        """One step, on what `read` gave."""
        raise NotImplementedError

    def step(self, context: Any, tokens: Tensor, state: Any) -> Step:
        by_image = Grouping.evenly(len(tokens), len(context.mask))
        return self.advance(context, self.read(context, tokens, by_image), state, by_image)

    def forward(self, context: Any, captions: Captions) -> Tensor:
        images, per_image, _ = captions.tokens.shape
        rows = captions.longest_first
        state = select_rows(self.start(context, per_image), rows)
        outputs = []
        for word in self.read(context, captions.inputs, captions.by_image).split(list(captions.live)):
            rows, state = first_rows((rows, state), len(word))
            output, state, _ = self.advance(context, word, state, Grouping(images, per_image, rows))
            outputs.append(output)
        return torch.cat(outputs)


class Ensemble(Captioner):
    """Averages its members' word probabilities. Its context, state and output hold one of each member's."""

    def __init__(self, members: Sequence[Captioner]) -> None:
        super().__init__()
        self.members: Any = nn.ModuleList(members)
        self.attends = members[0].attends

    def encode(self, images: Images | Sequence[Images]) -> list[Any]:
        """The same images for all, or each member's own."""
        each = [images] * len(self.members) if isinstance(images, Images) else images
        return [member.encode(own) for member, own in zip(self.members, each, strict=True)]

    def start(self, context: Sequence[Any], per_image: int) -> list[Any]:
        return [member.start(own, per_image) for member, own in zip(self.members, context, strict=True)]

    def step(self, context: Sequence[Any], tokens: Tensor, state: Sequence[Any]) -> Step:
        """The attention is the first member's."""
        owns = zip(self.members, context, state, strict=True)
        outputs, states, attention = zip(*(member.step(own, tokens, past) for member, own, past in owns), strict=True)
        return Step(outputs, states, attention[0])

    def logits(self, output: Sequence[Any]) -> Tensor:
        first, *others = (
            member.logits(own).float().softmax(1) for member, own in zip(self.members, output, strict=True)
        )
        return (sum(others, first) / len(output)).log()
