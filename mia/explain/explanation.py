"""The attention weights behind one caption or answer, and the words that moved it. N regions, C concepts, T words."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from mia.api.captioning import CaptioningModel
from mia.api.model import Model
from mia.api.vqa import VQAModel
from mia.concepts import OpenedPhotos
from mia.concepts.photos import with_patches
from mia.data.dataset import PreparedData
from mia.decoding import attention_along
from mia.errors import InputError
from mia.explain.pictures import CONCEPTS_DRAWN, TILE, save_png, spotlight
from mia.models.vqa.layers import Questions
from mia.models.vqa.model import AnswererModel
from mia.models.vqa.word_scores import Scored, deviations
from mia.structures import Images


class Move(NamedTuple):
    """`role` is "question", "answer" or "runner-up". `learnt` and `similarity` are its scores, in standard deviations.

    `moved` is how much they add to the lead of the answer's logit over the runner-up's.
    """

    word: str
    role: str
    learnt: float
    similarity: float
    moved: float


def moves_of(model: AnswererModel, images: Images, question: Questions) -> list[Move]:
    """For one question about one photo, the largest first. Empty if the model scores no words."""
    if model.scorer is None or len(model.answers.answers) < 2:
        return []
    tokens, scored, parts = question.tokens[0].tolist(), model.scorer(images, question), model.network.word_scores
    best = model.network(images, question).logits[0].topk(2).indices.tolist()
    places = []  # the part of `scored`, the row in it, the word and its role
    if parts.to_words:
        places += [(0, at, model.vocabulary.spellings[token], "question") for at, token in enumerate(tokens)]
    if parts.to_answers:
        places += [
            (1, at, model.answers.answers[at], role) for at, role in zip(best, ("answer", "runner-up"), strict=True)
        ]
    places = [place for place in places if scored[place[0]][0, place[1]].any()]

    copies = Scored(*(part.repeat(1 + len(places), 1, 1) for part in scored))
    for copy, (part, at, *_) in enumerate(places, 1):
        copies[part][copy, at] = 0
    asked = Questions.of([tokens] * len(copies.words), [0] * len(copies.words), 1).to(question.tokens.device)
    lead, *without = torch.sub(*model.network(images, asked, copies).logits.float()[:, best].T).tolist()
    moves = []
    for (part, at, word, role), less in zip(places, without, strict=True):
        learnt, similarity = deviations(scored[part][0, at]).tolist()
        moves.append(Move(word, role, learnt, similarity, lead - less))
    return sorted(moves, key=lambda move: -abs(move.moved))


if TYPE_CHECKING:
    from mia.data.photos import PhotoLike


class Maps(NamedTuple):
    """One iteration of the refiner, averaged over its heads. Each row sums to 1."""

    regions_of_concepts: np.ndarray  # [C, N]
    concepts_of_regions: np.ndarray  # [N, C]


@dataclass(frozen=True)
class Explanation:
    """`words` are a caption's, or the one answer. `looked` [T, N] is over what `attends` names.

    It is None for a model with no attention. Its rows sum to less if other rows follow the regions, such as joined
    concepts or SGAE's relations. `moves` are for an answer from a model that scores words.
    """

    photo: Image.Image
    question: str | None
    words: list[str]
    boxes: np.ndarray
    concepts: list[str]
    looked: np.ndarray | None
    attends: str
    iterations: list[Maps]
    caption: str | None = None
    moves: Sequence[Move] = ()

    @property
    def text(self) -> str:
        return " ".join(self.words) if self.caption is None else self.caption

    def highlighted(self, word: int = 0) -> Image.Image | None:
        """The photo, lit where the model looked for one of the `words`. None if it attends to no regions."""
        if self.looked is None or self.attends != "regions":
            return None
        return spotlight(self.photo, self.boxes, self.looked[word], 4 * TILE)

    def _repr_png_(self) -> bytes:
        save_png(self, file := io.BytesIO(), CONCEPTS_DRAWN)
        return file.getvalue()

    def to_json(self) -> dict[str, Any]:
        """What `mia explain --weights` writes."""
        return {
            "question": self.question,
            "words": self.words,
            "boxes": self.boxes.tolist(),
            "concepts": self.concepts,
            "attends": self.attends,
            "looked": None if self.looked is None else self.looked.tolist(),
            "iterations": [{name: part.tolist() for name, part in maps._asdict().items()} for maps in self.iterations],
            **({"moves": [move._asdict() for move in self.moves]} if self.moves else {}),
        }


def explain(model: Model, photo: "PhotoLike", question: str | None = None) -> Explanation:
    """Caption a photo, or answer a `question` about it, and keep the attention."""
    if model.run.task == "vqa" and not (question or "").strip():
        raise InputError(f"{model.run.folder}: this run answers questions; give one after the photo")
    if model.run.task != "vqa" and question is not None:
        raise InputError(f"{model.run.folder}: this run writes captions, and takes no question")
    opened = OpenedPhotos([photo])
    if isinstance(model, VQAModel) and question:
        model.check_questions([question])
    images, concepts = model.read_photos(opened)
    inputs = model.inputs(opened) if isinstance(model, CaptioningModel) else images
    return _explain(model, opened.images[0], inputs, images.boxes[0], concepts.words[0], question)


def explain_stored(model: Model, data: PreparedData, row: int, photo: Image.Image, question: str | None) -> Explanation:
    """The same from a data set's stored features, which needs no extractor."""
    patches = with_patches(data, data.extractor, None) if model.text_model.reads_patches else None
    encoded = model.encoded(data)
    images = (
        encoded.images([row], model.text_model.concept_vocabulary, patches=patches)
        if question
        else model.text_model.stored_photos(encoded)([row])
    )
    inputs = images.to(model.hardware.device)
    return _explain(model, photo, inputs, images.boxes[0], encoded.concepts([row]).words[0], question)


def _explain(
    model: Model, photo: Image.Image, inputs: Any, boxes: torch.Tensor, concepts: list[str], question: str | None
) -> Explanation:
    regions = len(boxes)
    concepts = concepts[: model.recipe.concept_count or regions]
    with model.text_model.refiner_watched() as returned, model.predicting():
        words, looked, caption = (*_answer(model, inputs, question), None) if question else _caption(model, inputs)
        moves = moves_of(model.text_model, inputs, _asked(model, question)) if question else []
    iterations = []
    for maps in returned[0].attention if returned and concepts else ():
        to_visual, to_concepts = (_array(part[0].float().mean(0)) for part in maps)
        concepts = concepts[: len(to_visual)]
        iterations.append(Maps(to_visual[: len(concepts)], to_concepts[:, : len(concepts)]))
    attends = "concepts" if getattr(model.network, "attends", "") == "concepts" else "regions"
    weights = None if looked is None else _array(looked)
    if weights is not None and attends == "concepts":
        weights = weights[:, regions:] if model.recipe.refiner == "join" else weights
        # With fewer concepts than regions, a refiner repeats them.
        count = max(1, len(concepts))
        weights = np.stack([weights[:, at::count].sum(1) for at in range(count)], 1)[:, : len(concepts)]
    elif weights is not None:
        weights = weights[:, :regions]
    return Explanation(photo, question, words, _array(boxes), concepts, weights, attends, iterations, caption, moves)


def _caption(model: Model, inputs: Any) -> tuple[list[str], torch.Tensor | None, str]:
    assert isinstance(model, CaptioningModel)
    network, tokenizer, keys = model.network, model.text_model.tokenizer, model.decoding({})
    context = network.encode(inputs)
    tokens = model.text_model.search(network, context, inputs, keys).tokens
    ids, special = tokens[0].tolist(), tokenizer.special
    words = [tokenizer.decode([id_]) for id_ in ids if id_ not in (special.eos, special.pad)]
    looked = attention_along(network, context, tokenizer.special, tokens)
    return words, None if looked is None else looked[0, : len(words)], model.text_model.text_of(ids, keys)


def _answer(model: Model, inputs: Any, question: str) -> tuple[list[str], torch.Tensor]:
    answers = model.network(inputs, _asked(model, question))
    return [model.text_model.answers.answers[int(answers.logits.argmax())]], answers.attention


def _asked(model: Model, question: str) -> Any:
    return model.text_model.read_questions([question], [0], 1).to(model.hardware.device)


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.float().cpu().numpy()
