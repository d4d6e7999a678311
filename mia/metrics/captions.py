"""Scoring captions: join by id, tokenise both sides alike, and run the metrics asked for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from mia.data.records import Id
from mia.metrics.bleu import bleu, bleu_statistics
from mia.metrics.cider import cider_d
from mia.metrics.corpus import Corpus
from mia.metrics.joining import join
from mia.metrics.rouge import rouge_l
from mia.metrics.scores import Measure, Scores, describe_references


def _bleu(corpus: Corpus) -> list[Measure]:
    statistics = bleu_statistics(corpus.overlap)
    signature = "bleu length=closest smoothing=none tokenizer=ptb"
    return [Measure(f"Bleu_{order}", statistics, signature, partial(bleu, order=order)) for order in (1, 2, 3, 4)]


def _rouge(corpus: Corpus) -> list[Measure]:
    scores = list(map(rouge_l, corpus.candidate_tokens, corpus.reference_tokens))
    return [Measure.mean("ROUGE_L", scores, "rouge-l beta=1.2 tokenizer=ptb")]


def _cider(corpus: Corpus) -> list[Measure]:
    return [Measure.mean("CIDEr", cider_d(corpus.overlap), "cider-d df=references tokenizer=ptb")]


METRICS: dict[str, Callable[[Corpus], list[Measure]]] = {"bleu": _bleu, "rouge": _rouge, "cider": _cider}


def score_captions(
    references: Mapping[Id, Sequence[str]],
    predictions: Mapping[Id, str],
    metrics: Iterable[str] = ("bleu", "rouge", "cider"),
    *,
    subset: bool = False,
) -> Scores:
    predictions = join(list(references), predictions, "images", subset)
    ids = list(predictions)
    corpus = Corpus(list(predictions.values()), [references[id_] for id_ in ids])
    against = f"images={len(ids)} refs={describe_references(ids, corpus.references)}"
    measures = [measure for name in metrics for measure in METRICS[name](corpus)]
    signed = [replace(measure, signature=f"{measure.signature} {against}") for measure in measures]
    return Scores(signed, ids, "images", f"Scores x100 on {len(ids):,} images")
