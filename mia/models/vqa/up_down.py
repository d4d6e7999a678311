"""Up-Down for VQA (Anderson et al., CVPR 2018), in the simpler form of Hu, Xiao and Huang's implementation."""

import torch
from torch import Tensor, nn

from mia.config.settings import Share, Size
from mia.models.vqa.answerer import Answerer, RegionEncoder
from mia.models.vqa.layers import Answers, QuestionEncoder, Questions, classifier, dense, last_state, normed_linear
from mia.nn import fast
from mia.nn.refiners import Refiner
from mia.registry import answerers
from mia.structures import Features


@answerers.register("vqa-up-down")
class UpDown(Answerer):
    """α = softmax_i WN(FC(v_i) ⊙ FC(q)); logits = Cls(FC(q) ⊙ FC(Σ α_i v_i)), q being the last word's state.

    The paper scores regions from [v_i; q], with gated tanh units.
    """

    def __init__(
        self,
        *,
        feature_dim: int,
        question_words: int,
        concept_words: int,
        answers: int,
        refiner: Refiner,
        width: int,
        hidden: Size = 1024,
        word_dim: Size = 300,
        project: bool = False,
        dropout: Share = 0.2,
        output_dropout: Share = 0.5,
    ) -> None:
        super().__init__()
        self.regions = RegionEncoder(feature_dim, concept_words, refiner, width, project)
        self.question = QuestionEncoder(question_words, word_dim, hidden)
        dim = self.regions.dim
        self.region_keys = dense(dim, hidden)
        self.question_query = dense(hidden, hidden)
        # A bias would add the same to every region's score, which the softmax ignores.
        self.score = nn.Sequential(fast.Dropout(dropout), normed_linear(hidden, 1, bias=False))
        self.region_value = dense(dim, hidden)
        self.question_value = dense(hidden, hidden)
        self.classify = classifier(hidden, answers, output_dropout)

    def answer(self, regions: Features, boxes: Tensor, words: Features, questions: Questions) -> Answers:
        question, values = last_state(words), regions.zero_padding()

        joint = questions.spread(self.region_keys(values)) * self.question_query(question)[:, None]  # [Q, N, H]
        scores = self.score(joint).squeeze(-1).masked_fill(~questions.spread(regions.mask), -torch.inf)
        attention = scores.softmax(1)
        attended = (attention[:, None] @ questions.spread(values)).squeeze(1)  # [Q, D]
        return Answers(self.classify(self.question_value(question) * self.region_value(attended)), attention)
