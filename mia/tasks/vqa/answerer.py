"""What every VQA model is: regions refined once an image, a question encoder, and its own way to join the two."""

from torch import Tensor, nn

from mia.nn.layers import RegionProjection
from mia.nn.refiners import NoRefinement, Refiner, embed_concepts
from mia.structures import Features, Images
from mia.tasks.vqa.layers import QuestionEncoder
from mia.tasks.vqa.structures import Answers, Questions


class RegionEncoder(nn.Module):
    """Regions [B, N, `dim`] for a VQA model. The question never guides the refiner.

    With no refiner the published models read the raw features; `project` narrows them to `width` even then.
    """

    def __init__(self, feature_dim: int, concept_words: int, refiner: Refiner, width: int, project: bool) -> None:
        super().__init__()
        project = project or not isinstance(refiner, NoRefinement)
        self.refiner, self.dim = refiner, width if project else feature_dim
        self.projection = RegionProjection(feature_dim, width) if project else None
        self.concepts = nn.Embedding(concept_words, width) if refiner.mixes else None
        if self.concepts:
            nn.init.uniform_(self.concepts.weight, -0.1, 0.1)

    def forward(self, images: Images) -> Features:
        if self.projection is None:
            return Features(images.regions.zero_padding().float(), images.regions.mask)
        regions = self.projection(images.regions)
        concepts = embed_concepts(images.concepts, self.concepts, regions.mask) if self.concepts else regions
        return self.refiner(regions, concepts).visual


class Answerer(nn.Module):
    """A subclass sets `regions` and `question`, and writes `answer`.

    Its constructor gets those of feature_dim, question_words, concept_words, answers (three counts), refiner and
    width that it names. Its other keywords, if they have plain defaults, become keys of its recipe.
    """

    streams = ("visual",)
    regions: RegionEncoder
    question: QuestionEncoder

    def forward(self, images: Images, questions: Questions) -> Answers:
        return self.answer(self.regions(images), images.boxes, self.question(questions.tokens), questions)

    def answer(self, regions: Features, boxes: Tensor, words: Features, questions: Questions) -> Answers:
        """regions [B, N, D] with their boxes [B, N, 4], and the questions' GRU states, words [Q, T, H]."""
        raise NotImplementedError
