"""The SGAE captioner, and the sentence auto-encoder that first learns its dictionary."""

import functools
from collections.abc import Mapping

from torch import nn

from mia.config.settings import Count, NonNegative, Share, Size
from mia.models.captioning.sgae.graphs import NO_LABEL, Sentences
from mia.models.captioning.sgae.layers import Context, Dictionary, GraphConvolution, GraphDecoder, dense
from mia.models.captioning.sgae.predictor import GraphPredictor
from mia.nn import fast
from mia.nn.layers import RegionProjection
from mia.nn.refiners import Refiner
from mia.registry import captioners
from mia.structures import Features, Images
from mia.text.vocabulary import Vocabulary


class SentenceAutoEncoder(GraphDecoder):
    """Rebuilds a photo's captions from their graph's nodes X or, `through_dictionary`, from R(X). It sees no photo."""

    def __init__(self, shared: nn.ModuleDict, width: int, attention_width: int, dropout: float) -> None:
        super().__init__(shared, 1, width, attention_width, dropout)
        self.convolution = GraphConvolution(width, dropout, of_image=False)
        self.through_dictionary = False

    def encode(self, sentences: Sentences) -> Context:  # type: ignore[override]
        objects = Features(self.embed(sentences.names), sentences.names != NO_LABEL)
        nodes = self.convolution(objects, sentences.graphs, self.embed)
        view = self.dictionary(nodes.values) if self.through_dictionary else nodes.values
        return self.context_of([view], nodes.mask, Features(view, nodes.mask).mean())


@captioners.register("sgae")
class SGAE(GraphDecoder):
    """An image graph's nodes X, and X̂ = R(MLP(X)); the second LSTM reads [Att₁(X̂, h¹); Att₂(X, h¹); h¹].

    The refiner runs on the regions before the convolution, so row i is still object i. The graphs come from the JSON
    file `graphs`, or else are predicted. The dictionary, the embedding, the global feature's projection and the
    output layer carry over from the auto-encoder.
    """

    def __init__(
        self,
        *,
        feature_dim: int,
        vocab_size: int,
        vocabularies: Mapping[str, list[str]],
        refiner: Refiner,
        width: int,
        attention_width: Size = 512,
        dictionary_size: Size = 10_000,
        dropout: Share = 0.5,
        feature_dropout: Share = 0.5,
        graph_dropout: Share = 0.5,
        graphs: str = "",
        label_min_count: Count = 10,
        sentence_epochs: Count = 10,
        dictionary_epochs: Count = 10,
        sentence_lr: NonNegative = 5e-4,
    ) -> None:
        labels = Vocabulary([*vocabularies["words"], *vocabularies["labels"]])
        parts = {
            "embedding": fast.Embedding(len(labels), width),
            "dictionary": Dictionary(dictionary_size, width),
            "global_projection": dense(width, width, graph_dropout),
            "to_words": nn.Sequential(fast.Dropout(dropout), fast.Linear(width, vocab_size)),
        }
        super().__init__(nn.ModuleDict(parts), 2, width, attention_width, graph_dropout)
        self.refiner, self.labels, self.graph_file = refiner, labels, graphs
        self.auto_encoder = functools.partial(
            SentenceAutoEncoder, nn.ModuleDict(parts), width, attention_width, graph_dropout
        )
        self.phases, self.sentence_lr = {"sentences": sentence_epochs, "dictionary": dictionary_epochs}, sentence_lr
        self.predictor = GraphPredictor(feature_dim, vocabularies, labels)
        self.projection = RegionProjection(feature_dim, width, after=feature_dropout)
        self.convolution = GraphConvolution(width, graph_dropout, of_image=True)
        hidden = [(fast.Linear(width, width), nn.LeakyReLU(0.1), fast.Dropout(graph_dropout)) for _ in range(2)]
        self.to_dictionary = nn.Sequential(*hidden[0], *hidden[1], fast.Linear(width, width))

    def encode(self, images: Images) -> Context:
        graphs = images.extras.get("graphs") or self.predictor(images.regions, images.boxes)
        regions = self.refine(self.projection(images.regions), images).visual
        nodes = self.convolution(regions, graphs, self.embed)
        return self.context_of(
            [self.dictionary(self.to_dictionary(nodes.values)), nodes.values], nodes.mask, regions.mean()
        )
