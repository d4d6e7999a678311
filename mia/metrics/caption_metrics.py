"""The metrics that can be asked for by name, and what each needs installed."""

from collections.abc import Callable, Iterable
from functools import partial

from mia.errors import InputError, a_few, unknown
from mia.metrics.bias import bias_measures, chair_measures
from mia.metrics.bleu import bleu, bleu_statistics
from mia.metrics.cider import CiderD, cider_d
from mia.metrics.corpus import Corpus, words_of
from mia.metrics.meteor import MOST_TOKENS, meteor, meteor_statistics
from mia.metrics.meteor_words import load_tables
from mia.metrics.ngrams import ROUGE_BETA, rouge_l
from mia.metrics.photo_text import PHOTO_TEXT
from mia.metrics.scores import Measure, describe_references
from mia.metrics.spice import spice_measures
from mia.text.graphs import require_parser

# Self-critical training without an end token teaches captions to stop after one of these: "a man with a".
_ENDINGS = "a an the in for at of with before after on upon near to is are am"
BROKEN_ENDINGS = frozenset(_ENDINGS.split())


def _bleu(corpus: Corpus) -> list[Measure]:
    statistics = bleu_statistics(corpus.overlap)
    signature = f"bleu length=closest smoothing=none {corpus.signature}"
    return [Measure(f"Bleu_{order}", statistics, signature, partial(bleu, order=order)) for order in (1, 2, 3, 4)]


def _rouge(corpus: Corpus) -> list[Measure]:
    scores = list(map(rouge_l, corpus.candidate_tokens, corpus.reference_tokens))
    return [Measure.mean("ROUGE_L", scores, f"rouge-l beta={ROUGE_BETA} {corpus.signature}")]


def _cider(corpus: Corpus) -> list[Measure]:
    if corpus.idf_references is None:
        scores, source = cider_d(corpus.overlap), "references"
    else:
        ids, texts = list(corpus.idf_references), list(corpus.idf_references.values())
        scorer = CiderD([[words_of(corpus.splitter.scored(text)) for text in references] for references in texts])
        scores, source = scorer.score_overlap(corpus.overlap), f"{len(ids)}x{describe_references(ids, texts)}"
    return [Measure.mean("CIDEr", scores, f"cider-d df={source} {corpus.signature}")]


def _meteor(corpus: Corpus) -> list[Measure]:
    images = zip(corpus.ids, corpus.candidate_tokens, corpus.reference_tokens, strict=True)
    if long := [id_ for id_, ours, theirs in images if max(map(len, [ours, *theirs])) > MOST_TOKENS]:
        raise InputError(
            f"METEOR takes captions of up to {MOST_TOKENS} tokens; these images have longer: {a_few(long)}"
        )
    signature = f"meteor-1.5 engine=python tables={load_tables().digest} language=en norm=yes {corpus.signature}"
    return [Measure("METEOR", meteor_statistics(corpus.candidate_tokens, corpus.reference_tokens), signature, meteor)]


def _endings(corpus: Corpus) -> list[Measure]:
    broken = [not tokens or tokens[-1] in BROKEN_ENDINGS for tokens in corpus.in_ptb.candidate_tokens]
    return [Measure.mean("Broken_endings", broken, "endings tokenizer=ptb", counts="captions")]


METRICS: dict[str, Callable[[Corpus], list[Measure]]] = {
    "bleu": _bleu,
    "rouge": _rouge,
    "cider": _cider,
    "meteor": _meteor,
    "spice": lambda corpus: spice_measures(corpus.in_ptb),
    "bias": lambda corpus: bias_measures(corpus.in_ptb, corpus.lexicons),
    "chair": lambda corpus: chair_measures(corpus.in_ptb),
    "endings": _endings,
}

#: The others rest on English word lists, stems or grammar.
FOR_ANY_LANGUAGE = ("bleu", "rouge", "cider")


def listed(names: Iterable[str] | str) -> list[str]:
    return [name.lower() for name in (names.replace(",", " ").split() if isinstance(names, str) else names)]


def check_metrics(names: Iterable[str] | str) -> tuple[str, ...]:
    """The names as `score_captions` runs them. Call this before long work: it fails at once if one cannot run."""
    chosen = tuple(dict.fromkeys(listed(names)))
    if not chosen:
        raise InputError(f"no metric was named. Choose from: {', '.join(METRICS)}")
    for name in chosen:
        if name == PHOTO_TEXT:
            raise InputError(f"{name} needs the photos: use `mia score --images DIR`, or mia.score_photo_text")
        if name not in METRICS:
            raise unknown("metric", name, [PHOTO_TEXT, *METRICS])
    if "meteor" in chosen:
        load_tables()
    if "spice" in chosen:
        require_parser()
    return chosen
