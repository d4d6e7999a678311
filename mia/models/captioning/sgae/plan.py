"""SGAE's labels, and the two phases in which a sentence auto-encoder learns its dictionary."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mia.data.dataset import PreparedData
from mia.errors import InputError
from mia.models.captioning.batches import CaptionedPhotos, PhotoRows, training_captions
from mia.models.captioning.objectives import CrossEntropy
from mia.models.captioning.plan import CaptionerPlan, Setup
from mia.models.captioning.recipe import CaptionerRecipe
from mia.models.captioning.sgae.graphs import collate_graphs
from mia.models.captioning.sgae.model import SGAE
from mia.models.captioning.sgae.predictor import PREDICTED, learn_predictor
from mia.models.captioning.sgae.reading import collate_sentences, read_graphs, sentence_graphs
from mia.text.graphs import require_parser
from mia.text.languages import Language
from mia.text.vocabulary import Vocabulary
from mia.training import Minimising

DICTIONARY_LR_FACTOR = 0.1


class SGAEPlan(CaptionerPlan, network=SGAE):
    def check(self, recipe: CaptionerRecipe, data: PreparedData) -> None:
        if recipe.feature_head:
            raise InputError(f"features={recipe.features}: sgae reads the stored features only")
        require_parser()
        Language(training_captions(data)).warn_unless_english("the parser that gives sgae its sentence graphs")
        if recipe.options["graphs"]:
            read_graphs(recipe.options["graphs"], data)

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
