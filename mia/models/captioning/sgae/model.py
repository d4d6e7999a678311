"""The SGAE captioner, and the sentence auto-encoder that first learns its dictionary. B graphs, D width."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mia.config.settings import Count, NonNegative, Share, Size
from mia.data.dataset import PreparedData
from mia.decoding import Step
from mia.errors import InputError
from mia.models.captioning.batches import CaptionedPhotos, PhotoRows, training_captions
from mia.models.captioning.captioner import RecurrentCaptioner
from mia.models.captioning.objectives import CrossEntropy
from mia.models.captioning.plan import CaptionerPlan, Setup
from mia.models.captioning.recipe import CaptionerRecipe
from mia.models.captioning.sgae.graphs import (
    NO_LABEL,
    Graph,
    Graphs,
    Sentences,
    collate_graphs,
    collate_sentences,
    read_graphs,
    rows_at,
    sentence_graphs,
)
from mia.models.captioning.sgae.predictor import PREDICTED, GraphPredictor, learn_predictor
from mia.nn import fast
from mia.nn.attention import AdditiveAttention
from mia.nn.layers import LSTMCell, Memory, RegionProjection
from mia.nn.packing import Grouping
from mia.nn.refiners import Refiner
from mia.registry import captioners
from mia.structures import Features, Images
from mia.text.graphs import require_parser
from mia.text.languages import PTB, Language
from mia.text.vocabulary import Vocabulary
from mia.training import Minimising

DICTIONARY_LR_FACTOR = 0.1


def dense(inputs: int, width: int, dropout: float) -> nn.Module:
    return nn.Sequential(fast.Linear(inputs, width), nn.ReLU(), fast.Dropout(dropout))


class GraphConvolution(nn.Module):
    """One layer. With t = [e_i; e_j; e_r] for each triple, it gives, in this order, a node for each

    object      (self_i + Σ g_s(t) over triples with subject i + Σ g_o(t) over those with object i) / (1 + degree)
    relation    g_r(t) in a sentence; (e_r + g_r(t)) / 2 in an image
    attributes  the mean of g_a([e_i; e_a]) over an object's attributes

    self_i is g_self(e_i) in a sentence. In an image it is the region itself, and labels pass through a g of their own.
    """

    def __init__(self, width: int, dropout: float, *, of_image: bool) -> None:
        super().__init__()
        self.of_image = of_image
        self.own = nn.Identity() if of_image else dense(width, width, dropout)
        self.predicate, self.adjective = (dense(width, width, dropout) if of_image else nn.Identity() for _ in range(2))
        self.subject, self.object, self.relation = (dense(3 * width, width, dropout) for _ in range(3))
        self.attribute = dense(2 * width, width, dropout)

    def forward(self, objects: Features, graphs: Graphs, embed: Callable[[Tensor], Tensor]) -> Features:
        rows, related, described = objects.zero_padding(), graphs.predicates != NO_LABEL, graphs.attributes != NO_LABEL
        predicates = self.predicate(embed(graphs.predicates))
        triples = torch.cat([rows_at(rows, graphs.subjects), rows_at(rows, graphs.objects), predicates], 2)
        each = torch.arange(rows.shape[1], device=rows.device)[:, None]
        ends = torch.cat([(end[:, None] == each) & related[:, None] for end in (graphs.subjects, graphs.objects)], 2)
        messages = torch.cat([self.subject(triples), self.object(triples)], 1)  # [B, 2R, D]
        nodes = (self.own(rows) + ends.to(messages.dtype) @ messages) / (1 + ends.sum(2, keepdim=True))
        relations = (predicates + self.relation(triples)) / 2 if self.of_image else self.relation(triples)

        words = self.adjective(embed(graphs.attributes))  # [B, G, A, D]
        pairs = self.attribute(torch.cat([rows_at(rows, graphs.owners)[:, :, None].expand_as(words), words], 3))
        attributes = (pairs * described[..., None]).sum(2) / described.sum(2, keepdim=True).clamp(min=1)
        return Features(
            torch.cat([nodes, relations, attributes], 1), torch.cat([objects.mask, related, described.any(2)], 1)
        )


class Dictionary(nn.Module):
    """R(x) = softmax(D x)ᵀ D: each node as a blend of the entries."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.entries = nn.Parameter(torch.empty(size, width).uniform_(0, 0.01))

    def forward(self, nodes: Tensor) -> Tensor:
        return fast.linear(nodes, self.entries).softmax(-1) @ self.entries


@dataclass(frozen=True)
class Context:
    views: list[tuple[Tensor, Tensor]]  # the keys and the values of each view of the nodes
    mask: Tensor
    gates: Tensor


class GraphDecoder(RecurrentCaptioner):
    """Up-Down with one attention for each view of a graph's nodes. The attentions share their key projection."""

    attends = "regions and more"

    def __init__(self, shared: nn.ModuleDict, views: int, width: int, attention_width: int, dropout: float) -> None:
        super().__init__()
        self.width, self.embedding, self.to_words = width, shared["embedding"], shared["to_words"]
        self.dictionary, self.global_projection = shared["dictionary"], shared["global_projection"]
        self.label_dropout = fast.Dropout(dropout)
        self.word_gates, self.image_gates = (fast.Linear(width, 4 * width, bias=False) for _ in range(2))
        self.first, self.second = LSTMCell(width, width), LSTMCell((views + 1) * width, width)
        self.attentions = nn.ModuleList(AdditiveAttention(width, attention_width, own_keys=False) for _ in range(views))
        self.key = fast.Linear(width, attention_width)

    def embed(self, labels: Tensor) -> Tensor:
        return self.label_dropout(self.embedding(labels).relu())

    def context_of(self, views: Sequence[Tensor], mask: Tensor, whole: Tensor) -> Context:
        projected = [(self.key(view), view) for view in views]
        return Context(projected, mask, self.image_gates(self.global_projection(whole)))

    def start(self, context: Context, per_image: int) -> tuple[Memory, Memory]:
        empty = Memory.zeros(len(context.mask) * per_image, self.width, like=context.gates)
        return empty, empty

    def read(self, context: Context, tokens: Tensor, by_image: Grouping) -> Tensor:
        return self.word_gates(self.embed(tokens)) + by_image.spread(context.gates)

    def advance(self, context: Context, word: Tensor, state: tuple[Memory, Memory], by_image: Grouping) -> Step:
        first = self.first([state[1].output], state[0], word)
        queries = by_image.pad(first.output)
        looks = [look(queries, *view, context.mask) for look, view in zip(self.attentions, context.views, strict=True)]
        second = self.second([*(by_image.pack(seen) for seen, _ in looks), first.output], state[1])
        return Step(second.output, (first, second), by_image.pack(looks[-1][1]))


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
        self.given_graphs: dict[str, list[Graph]] = {}  # what that file holds for a data set, once it has been read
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


class SGAEPlan(CaptionerPlan, network=SGAE):
    def check(self, recipe: CaptionerRecipe, data: PreparedData) -> None:
        if recipe.feature_head:
            raise InputError(f"features={recipe.features}: sgae reads the stored features only")
        if recipe.tokenizer.lower() != PTB.name and not Language(training_captions(data)).is_english:
            raise InputError(
                f"{data.folder}: the captions are not in English, and sgae parses English alone; "
                "train another recipe, such as up-down, or if they are in English add tokenizer=ptb"
            )
        require_parser()
        if recipe.options["graphs"]:
            read_graphs(recipe.options["graphs"], data, box_fault=data.box_fault)

    def vocabularies(self, recipe: CaptionerRecipe, data: PreparedData, words: list[str]) -> dict[str, list[str]]:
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

    def initialise(self, network: Any, setup: Setup) -> None:
        super().initialise(network, setup)
        data, recipe, auto_encoder = setup.data, setup.recipe, network.auto_encoder()
        learn_predictor(network.predictor, data, str(setup.hardware.device))
        graphs = sentence_graphs(data)
        sentences = PhotoRows(data, list(graphs), functools.partial(collate_sentences, graphs, network.labels))
        examples = CaptionedPhotos(sentences, setup.tokenizer, recipe.captions_per_image, recipe.max_words)
        done = 0
        for name, epochs in network.phases.items():
            auto_encoder.through_dictionary = name == "dictionary"
            decayed = recipe.decay ** (done // recipe.decay_every) if recipe.schedule == "step" else 1.0
            if epochs:
                settings = dataclasses.replace(recipe, epochs=epochs, lr=network.sentence_lr * decayed)
                setup.fit(name, Minimising(auto_encoder, CrossEntropy.of(recipe, done)), settings, examples)
            done += epochs

    def lr_factor(self, network: Any, parameter_name: str) -> float:
        return DICTIONARY_LR_FACTOR if parameter_name.startswith("dictionary.") else 1.0

    def extras(self, network: Any, data: PreparedData, rows: Sequence[int]) -> Mapping[str, Any]:
        if not network.graph_file:
            return {}
        if data.fingerprint not in network.given_graphs:
            network.given_graphs = {data.fingerprint: read_graphs(network.graph_file, data)}
        given = network.given_graphs[data.fingerprint]
        return {"graphs": collate_graphs([given[row] for row in rows], network.labels)}
