"""The SGAE captioner, and the sentence auto-encoder that first learns its dictionary."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import nn

from mia.data.dataset import PreparedData
from mia.errors import InputError
from mia.nn.layers import RegionProjection
from mia.nn.refiners import Refiner
from mia.registry import captioners
from mia.structures import Features, Images
from mia.tasks.captioning.captioner import Setup
from mia.tasks.captioning.examples import CaptionBatch, CaptionedPhotos, Photos
from mia.tasks.captioning.objectives import CrossEntropy
from mia.tasks.captioning.recipe import CaptioningRecipe
from mia.tasks.captioning.sgae.graph_file import read_graphs
from mia.tasks.captioning.sgae.graphs import collate_graphs
from mia.tasks.captioning.sgae.layers import Context, Dictionary, GraphConvolution, GraphDecoder, dense
from mia.tasks.captioning.sgae.predictor import PREDICTED, GraphPredictor
from mia.tasks.captioning.sgae.sentences import Sentences, collate_sentences, sentence_graphs
from mia.text.graphs import require_parser
from mia.text.vocabulary import PAD, Vocabulary
from mia.training import Loss, Task

DICTIONARY_LR_FACTOR = 0.1


class SentenceAutoEncoder(GraphDecoder):
    """Rebuilds a photo's captions from their graph's nodes X or, `through_dictionary`, from R(X). It sees no photo."""

    def __init__(self, shared: nn.ModuleDict, width: int, attention_width: int, dropout: float) -> None:
        super().__init__(shared, 1, width, attention_width, dropout)
        self.convolution = GraphConvolution(width, dropout, of_image=False)
        self.through_dictionary = False

    def encode(self, sentences: Sentences) -> Context:  # type: ignore[override]
        objects = Features(self.embed(sentences.names), sentences.names != PAD)
        nodes = self.convolution(objects, sentences.graphs, self.embed)
        view = self.dictionary(nodes.values) if self.through_dictionary else nodes.values
        return self.context_of([view], nodes.mask, Features(view, nodes.mask).mean())


class _Rebuilding(Task):
    def __init__(self, model: SentenceAutoEncoder, objective: CrossEntropy, first_epoch: int) -> None:
        super().__init__()
        self.model: SentenceAutoEncoder = model
        self.objective, self.first_epoch = objective, first_epoch

    def loss(self, batch: CaptionBatch, epoch: int) -> Loss:
        return self.objective(self.model, batch, self.first_epoch + epoch)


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
        attention_width: int = 512,
        dictionary_size: int = 10_000,
        dropout: float = 0.5,
        feature_dropout: float = 0.5,
        graph_dropout: float = 0.5,
        graphs: str = "",
        label_min_count: int = 10,
        sentence_epochs: int = 10,
        dictionary_epochs: int = 10,
        sentence_lr: float = 5e-4,
    ) -> None:
        labels = Vocabulary([*vocabularies["words"], *vocabularies["labels"]])
        parts = {
            "embedding": nn.Embedding(len(labels), width),
            "dictionary": Dictionary(dictionary_size, width),
            "global_projection": dense(width, width, graph_dropout),
            "to_words": nn.Sequential(nn.Dropout(dropout), nn.Linear(width, vocab_size)),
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
        hidden = [(nn.Linear(width, width), nn.LeakyReLU(0.1), nn.Dropout(graph_dropout)) for _ in range(2)]
        self.to_dictionary = nn.Sequential(*hidden[0], *hidden[1], nn.Linear(width, width))

    @classmethod
    def check(cls, recipe: CaptioningRecipe, data: PreparedData) -> None:
        if recipe.features != "bottom-up":
            raise InputError(f"features={recipe.features}: sgae reads the stored features only")
        require_parser()
        if recipe.options["graphs"]:
            read_graphs(recipe.options["graphs"], data)

    @classmethod
    def vocabularies(cls, recipe: CaptioningRecipe, data: PreparedData, words: list[str]) -> dict[str, list[str]]:
        def frequent(found: Iterable[str]) -> list[str]:
            return Vocabulary.from_sentences([list(found)], recipe.options["label_min_count"]).words

        graphs = sentence_graphs(data).values()
        kinds = {
            "objects": frequent(noun for graph in graphs for noun in graph.objects),
            "attributes": frequent(word for graph in graphs for _, word in graph.attributes),
            "predicates": frequent(word for graph in graphs for _, word, _ in graph.relations),
        }
        labels = {word for found in kinds.values() for word in found}
        if recipe.options["graphs"]:
            given = read_graphs(recipe.options["graphs"], data)
            labels.update(frequent(word for row in data.rows("train") for word in given[row].labels()))
        # A layer needs at least one class, even if no label of its kind is frequent enough.
        predicted = {kind: found[: PREDICTED[kind]] or [""] for kind, found in kinds.items()}
        return {"labels": sorted(labels - set(words)), **predicted}

    def initialise(self, setup: Setup) -> None:
        super().initialise(setup)
        data, recipe, auto_encoder = setup.source.data, setup.recipe, self.auto_encoder()
        self.predictor.learn(data, str(setup.hardware.device))
        graphs = sentence_graphs(data)
        sentences = Photos(data, list(graphs), functools.partial(collate_sentences, graphs, self.labels))
        examples = CaptionedPhotos(sentences, setup.vocabulary, recipe.captions_per_image, recipe.max_words)
        objective = CrossEntropy(recipe.smoothing, recipe.scheduled_sampling, recipe.scheduled_sampling_every)
        done = 0
        for name, epochs in self.phases.items():
            auto_encoder.through_dictionary = name == "dictionary"
            decayed = recipe.decay ** (done // recipe.decay_every) if recipe.schedule == "step" else 1.0
            if epochs:
                settings = dataclasses.replace(recipe, epochs=epochs, lr=self.sentence_lr * decayed)
                setup.fit(name, _Rebuilding(auto_encoder, objective, done), settings, examples)
            done += epochs

    def lr_factor(self, parameter_name: str) -> float:
        return DICTIONARY_LR_FACTOR if parameter_name.startswith("dictionary.") else 1.0

    def extras(self, data: PreparedData, rows: Sequence[int]) -> Mapping[str, Any]:
        if not self.graph_file:
            return {}
        given = read_graphs(self.graph_file, data)
        return {"graphs": collate_graphs([given[row] for row in rows], self.labels)}

    def encode(self, images: Images) -> Context:
        graphs = images.extras.get("graphs") or self.predictor(images.regions, images.boxes)
        regions = self.refine(self.projection(images.regions), images).visual
        nodes = self.convolution(regions, graphs, self.embed)
        return self.context_of(
            [self.dictionary(self.to_dictionary(nodes.values)), nodes.values], nodes.mask, regions.mean()
        )
