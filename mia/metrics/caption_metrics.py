"""The metrics that can be asked for by name, and what each needs installed."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from mia.errors import InputError, log, unknown
from mia.metrics.bleu import bleu, bleu_statistics
from mia.metrics.cider import CiderD, cider_d
from mia.metrics.corpus import Corpus, words_of
from mia.metrics.meteor import check_lengths, meteor
from mia.metrics.meteor_approx import approximate_statistics
from mia.metrics.meteor_official import meteor_command, official_statistics
from mia.metrics.meteor_python import python_statistics
from mia.metrics.meteor_tables import MissingTablesError, load_tables, meteor_folder
from mia.metrics.photo_text import PHOTO_TEXT
from mia.metrics.rouge import rouge_l
from mia.metrics.scores import Measure, describe_references
from mia.metrics.wordnet import load_wordnet

# Self-critical training without an end token teaches captions to stop after one of these: "a man with a".
BROKEN_ENDINGS = frozenset(
    [
        "a",
        "an",
        "the",
        "in",
        "for",
        "at",
        "of",
        "with",
        "before",
        "after",
        "on",
        "upon",
        "near",
        "to",
        "is",
        "are",
        "am",
    ]
)


def _bleu(corpus: Corpus) -> list[Measure]:
    statistics = bleu_statistics(corpus.overlap)
    signature = f"bleu length=closest smoothing=none {corpus.signature}"
    return [Measure(f"Bleu_{order}", statistics, signature, partial(bleu, order=order)) for order in (1, 2, 3, 4)]


def _rouge(corpus: Corpus) -> list[Measure]:
    scores = list(map(rouge_l, corpus.candidate_tokens, corpus.reference_tokens))
    return [Measure.mean("ROUGE_L", scores, f"rouge-l beta=1.2 {corpus.signature}")]


def _cider(corpus: Corpus) -> list[Measure]:
    if corpus.idf_references is None:
        scores, source = cider_d(corpus.overlap), "references"
    else:
        ids, texts = list(corpus.idf_references), list(corpus.idf_references.values())
        scorer = CiderD([[words_of(corpus.splitter.scored(text)) for text in references] for references in texts])
        scores, source = scorer.score_overlap(corpus.overlap), f"{len(ids)}x{describe_references(ids, texts)}"
    return [Measure.mean("CIDEr", scores, f"cider-d df={source} {corpus.signature}")]


def _python_meteor(corpus: Corpus) -> list[Measure]:
    check_lengths(corpus)
    tables = load_tables()
    statistics = python_statistics(corpus.candidate_tokens, corpus.reference_tokens, tables)
    signature = f"meteor-1.5 engine=python tables={tables.digest} language=en norm=yes {corpus.signature}"
    return [Measure("METEOR", statistics, signature, meteor)]


def _official_meteor(corpus: Corpus) -> list[Measure]:
    check_lengths(corpus)
    statistics = official_statistics(corpus.candidate_tokens, corpus.reference_tokens)
    return [
        Measure(
            "METEOR",
            statistics,
            f"meteor-1.5 engine=java language=en norm=yes {corpus.signature}",
            meteor,
        )
    ]


def _approximate_meteor(corpus: Corpus) -> list[Measure]:
    check_lengths(corpus)
    wordnet = load_wordnet()
    statistics = approximate_statistics(corpus.candidate_tokens, corpus.reference_tokens, wordnet)
    signature = f"meteor-approx synonyms={wordnet.name if wordnet else 'none'} paraphrases=none {corpus.signature}"
    return [Measure("METEOR_approx", statistics, signature, meteor)]


def _endings(corpus: Corpus) -> list[Measure]:
    broken = [not tokens or tokens[-1] in BROKEN_ENDINGS for tokens in corpus.in_ptb.candidate_tokens]
    return [Measure.mean("Broken_endings", broken, "endings tokenizer=ptb", counts="captions")]


def _bias(corpus: Corpus) -> list[Measure]:
    from mia.metrics.bias import bias_measures

    return bias_measures(corpus.in_ptb, corpus.lexicons)


def _chair(corpus: Corpus) -> list[Measure]:
    from mia.metrics.chair import chair_measures

    return chair_measures(corpus.in_ptb)


def _spice(corpus: Corpus) -> list[Measure]:
    from mia.metrics.spice import spice_measures

    return spice_measures(corpus.in_ptb)


def _require_parser() -> None:
    from mia.text.graphs import require_parser

    require_parser()


class Metric(NamedTuple):
    """`check` raises an InputError if something is not installed."""

    measures: Callable[[Corpus], list[Measure]]
    check: Callable[[], object] | None = None


METRICS = {
    "bleu": Metric(_bleu),
    "rouge": Metric(_rouge),
    "cider": Metric(_cider),
    "meteor-python": Metric(_python_meteor, load_tables),
    "meteor-official": Metric(_official_meteor, meteor_command),
    "meteor-approx": Metric(_approximate_meteor, load_wordnet),
    "spice": Metric(_spice, _require_parser),
    "bias": Metric(_bias),
    "chair": Metric(_chair),
    "endings": Metric(_endings),
}

#: The others rest on English word lists, stems or grammar.
FOR_ANY_LANGUAGE = ("bleu", "rouge", "cider")


def listed(names: Iterable[str] | str) -> list[str]:
    return [name.lower() for name in (names.replace(",", " ").split() if isinstance(names, str) else names)]


def check_metrics(names: Iterable[str] | str) -> tuple[str, ...]:
    """The names as `score_captions` runs them. Call this before long work: it fails at once if one cannot run."""
    names = listed(names)
    if not names:
        raise InputError(f"no metric was named. Choose from: meteor, {', '.join(METRICS)}")
    chosen = tuple(dict.fromkeys(_best_meteor() if name == "meteor" else name for name in names))
    for name in chosen:
        if name == PHOTO_TEXT:
            raise InputError(f"{name} needs the photos: use `mia score --images DIR`, or mia.score_photo_text")
        if name not in METRICS:
            raise unknown("metric", name, ["meteor", PHOTO_TEXT, *METRICS])
    for check in filter(None, (METRICS[name].check for name in chosen)):
        check()
    return chosen


def _best_meteor() -> str:
    try:
        meteor_folder()
    except MissingTablesError as error:
        log.warning("Reporting METEOR_approx, which is not comparable with published METEOR: %s", error)
        return "meteor-approx"
    return "meteor-python"
