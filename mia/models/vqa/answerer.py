"""What every VQA model is: regions refined once an image, a question encoder, and its own way to join the two."""

from typing import Any

from torch import Tensor, nn

from mia.concepts.inputs import ConceptEmbedding
from mia.models.vqa.calibration import Calibration
from mia.models.vqa.gathering import Gathering
from mia.models.vqa.layers import Answers, QuestionEncoder, Questions
from mia.models.vqa.word_scores import Scored, WordScores
from mia.nn import fast
from mia.nn.layers import RegionProjection
from mia.nn.refiners import Refiner
from mia.structures import Features, Images


class RegionEncoder(nn.Module):
    """Regions [B, N, `dim`] for a VQA model. The question never guides the refiner.

    Unless the refiner rewrites them, the published models read the raw features; `project` narrows them to `width`.
    """

    def __init__(self, feature_dim: int, concept_words: int, refiner: Refiner, width: int, project: bool) -> None:
        super().__init__()
        project = project or not refiner.keeps_regions
        self.refiner, self.dim = refiner, width if project else feature_dim
        self.projection = RegionProjection(feature_dim, width) if project else None
        self.concepts = fast.Embedding(concept_words, self.dim) if refiner.mixes and concept_words else None
        self.concept_embedding = ConceptEmbedding()
        if self.concepts:
            nn.init.uniform_(self.concepts.weight, -0.1, 0.1)

    def forward(self, images: Images) -> Features:
        if self.projection is None:
            regions = Features(images.regions.zero_padding().float(), images.regions.mask)
        else:
            regions = self.projection(images.regions)
        concepts = self.concept_embedding(images, self.concepts, regions.mask) if self.refiner.mixes else regions
        return self.refiner(regions, concepts).visual


class Answerer(nn.Module):
    """A subclass sets `regions` and `question`, and writes `answer`.

    Its constructor gets those of feature_dim, question_words, concept_words, answers (three counts), refiner and
    width that it names. Its other keywords, if they have plain defaults, become keys of its recipe. If the recipe asks
    for `word_scores` or `concept_maps`, the task adds what reads them.
    """

    streams = ("visual",)
    regions: RegionEncoder
    question: QuestionEncoder
    word_scores: WordScores
    gathering: Gathering
    calibration: Calibration

    def forward(self, images: Images, questions: Questions, scored: Scored | None = None) -> Answers:
        """`scored` takes the place of the words' own scores, to find out what they change."""
        regions = self.regions(images)
        # Rows that a refiner has added have empty boxes.
        boxes = nn.functional.pad(images.boxes, (0, 0, 0, regions.mask.shape[1] - images.boxes.shape[1]))
        # Each of these adds to the question's word vectors, and to the logits.
        aids: list[tuple[Any, Any]] = []
        if hasattr(self, "word_scores"):
            aids.append((self.word_scores, scored or self.word_scores.scorer(images, questions)))
            regions = self.word_scores.on_regions(images, regions)
        if hasattr(self, "gathering") and images.patches is not None:
            aids.append((self.gathering, self.gathering(images.patches, questions)))
        if not aids:
            return self.answer(regions, boxes, self.question(questions.tokens), questions)
        words = self.question(questions.tokens, sum(aid.on_words(found) for aid, found in aids))
        answers = self.answer(regions, boxes, words, questions)
        return Answers(answers.logits + sum(aid.on_logits(found, words) for aid, found in aids), answers.attention)

    def answer(self, regions: Features, boxes: Tensor, words: Features, questions: Questions) -> Answers:
        """regions [B, N, D] with their boxes [B, N, 4], and the questions' GRU states, words [Q, T, H]."""
        raise NotImplementedError
