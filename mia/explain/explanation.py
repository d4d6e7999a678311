"""The attention weights behind one caption or answer. N regions, C concepts, T words."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from mia.api.captioning import CaptioningModel
from mia.api.model import Model, PhotoLike
from mia.data.dataset import PreparedData
from mia.data.photos import open_photo
from mia.decoding import attention_along
from mia.errors import InputError
from mia.nn.refiners import MutualAttention
from mia.structures import Images
from mia.tasks.vqa.examples import collate_questions


class Maps(NamedTuple):
    """One iteration of MIA, averaged over its heads. Each row sums to 1."""

    regions_of_concepts: np.ndarray  # [C, N]
    concepts_of_regions: np.ndarray  # [N, C]


@dataclass(frozen=True)
class Explanation:
    """`words` are a caption's, or the one answer. `looked` [T, N] is over what `attends` names.

    It is None for a model with no attention. SGAE also attends to relations and attributes, so its rows sum to less.
    """

    photo: Image.Image
    question: str | None
    words: list[str]
    boxes: np.ndarray
    concepts: list[str]
    looked: np.ndarray | None
    attends: str
    iterations: list[Maps]

    @property
    def text(self) -> str:
        return " ".join(self.words)

    def to_json(self) -> dict[str, Any]:
        return {
            "question": self.question,
            "words": self.words,
            "boxes": self.boxes.tolist(),
            "concepts": self.concepts,
            "attends": self.attends,
            "looked": None if self.looked is None else self.looked.tolist(),
            "iterations": [{name: part.tolist() for name, part in maps._asdict().items()} for maps in self.iterations],
        }


def explain(model: Model, photo: PhotoLike, question: str | None = None) -> Explanation:
    """Caption a photo, or answer a `question` about it, and keep the attention."""
    if model.run.task == "vqa" and not (question or "").strip():
        raise InputError(f"{model.run.folder}: this run answers questions; give one after the photo")
    if model.run.task != "vqa" and question is not None:
        raise InputError(f"{model.run.folder}: this run writes captions, and takes no question")
    opened = open_photo(photo)
    images, [concepts] = model.read_photos([opened])
    return _explain(model, opened, images, concepts, question)


def explain_stored(model: Model, data: PreparedData, row: int, photo: Image.Image, question: str | None) -> Explanation:
    """The same from a data set's stored features, which needs no extractor."""
    source = model.source(data)
    images = source.images([row], model.task.concept_vocabulary) if question else model.task.images(source, [row])
    concepts = source.concepts.of(row) if source.concepts else []
    return _explain(model, photo, images.to(model.hardware.device), concepts, question)


def _explain(
    model: Model, photo: Image.Image, images: Images, concepts: list[str], question: str | None
) -> Explanation:
    regions, task, iterations = images.boxes.shape[1], model.task, []
    concepts = concepts[:regions]

    def keep_maps(refiner: MutualAttention, inputs: Any) -> None:
        visual, words = inputs
        for maps in refiner.mia.refine(visual.values, words.values, visual.mask, words.mask, True).attention:
            to_visual, to_concepts = (_array(part[0].float().mean(0)) for part in maps)
            iterations.append(Maps(to_visual[: len(concepts)], to_concepts[:, : len(concepts)]))

    refiners = [module for module in model.network.modules() if isinstance(module, MutualAttention) and concepts]
    hooks = [refiner.register_forward_pre_hook(keep_maps) for refiner in refiners[:1]]  # an ensemble's first
    try:
        with model.predicting():
            words, looked = _answer(model, images, question) if question else _caption(model, images)
    finally:
        for hook in hooks:
            hook.remove()
    attends = "concepts" if getattr(task.model, "attends", "") == "concepts" else "regions"
    weights = None if looked is None else _array(looked)[:, :regions]
    if weights is not None and attends == "concepts":
        # With fewer concepts than regions, a refiner repeats them.
        count = max(1, len(concepts))
        weights = np.stack([weights[:, at::count].sum(1) for at in range(count)], 1)[:, : len(concepts)]
    return Explanation(photo, question, words, _array(images.boxes[0]), concepts, weights, attends, iterations)


def _caption(model: Model, images: Images) -> tuple[list[str], torch.Tensor | None]:
    task = model.task
    context = task.model.encode(images)
    assert isinstance(model, CaptioningModel)
    model.decode_with({})
    tokens = task.write(task.model, context)
    words, looked = task.vocabulary.decode(tokens[0].tolist()), attention_along(task.model, context, tokens)
    return words, None if looked is None else looked[0, : len(words)]


def _answer(model: Model, images: Images, question: str) -> tuple[list[str], torch.Tensor]:
    answers = model.task.model(images, collate_questions([model.task.encode(question)], [0]).to(model.hardware.device))
    return [model.task.answers.answers[int(answers.logits.argmax())]], answers.attention


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.float().cpu().numpy()
