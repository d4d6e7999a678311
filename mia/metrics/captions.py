"""Scoring captions: join by id, tokenise both sides alike, and run the metrics asked for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain

from mia.data.records import Id
from mia.errors import InputError, a_few, log, unknown
from mia.files import StrPath
from mia.metrics.bias import bias_measures, chair_measures
from mia.metrics.meteor import meteor_measure
from mia.metrics.meteor_words import load_tables
from mia.metrics.ngrams import ROUGE_BETA, NgramWeights, Overlap, bleu, bleu_statistics, cider_d, rouge_l
from mia.metrics.scores import Corpus, Measure, Scores, describe_references, join
from mia.metrics.spice import read_spice_output, spice_measures, write_spice_input
from mia.text.graphs import require_parser
from mia.text.languages import AUTO, CHARACTERS, PTB, WORDS, Language, Splitter, open_splitter
from mia.text.markers import unwrapped

#: The others rest on English word lists, stems or grammar.
FOR_ANY_LANGUAGE = ("bleu", "rouge", "cider")
METRICS = (*FOR_ANY_LANGUAGE, "meteor", "spice", "bias", "chair", "endings")
MAX_CHARACTERS = 20_000
# Self-critical training without an end token teaches captions to stop after one of these: "a man with a".
_ENDINGS = "a an the in for at of with before after on upon near to is are am"
BROKEN_ENDINGS = frozenset(_ENDINGS.split())


def listed(names: Iterable[str] | str) -> list[str]:
    return [name.lower() for name in (names.replace(",", " ").split() if isinstance(names, str) else names)]


def check_metrics(names: Iterable[str] | str) -> tuple[str, ...]:
    """The names as `score_captions` runs them. Call this before long work: it fails at once if one cannot run."""
    chosen = tuple(dict.fromkeys(listed(names)))
    if not chosen:
        raise InputError(f"no metric was named. Choose from: {', '.join(METRICS)}")
    for name in chosen:
        if name == "clipscore":
            raise InputError(f"{name} needs the photos: use `mia score --images DIR`, or mia.score_photo_text")
        if name not in METRICS:
            raise unknown("metric", name, ["clipscore", *METRICS])
    if "meteor" in chosen:
        load_tables()
    if "spice" in chosen:
        require_parser()
    return chosen


def score_captions(
    references: Mapping[Id, Sequence[str]],
    predictions: Mapping[Id, str],
    metrics: Iterable[str] = ("bleu", "rouge", "cider"),
    *,
    subset: bool = False,
    tokenizer: StrPath = AUTO,
    boxes: Mapping[Id, Iterable[str]] | None = None,
    idf_references: Mapping[Id, Sequence[str]] | None = None,
    lexicons: Mapping[str, Mapping[str, Iterable[str]]] | None = None,
    spice_input: StrPath | None = None,
    spice_output: StrPath | None = None,
) -> Scores:
    """Score one raw caption an image against its raw references.

    `tokenizer` is ptb, words, characters, mixed, or a Hugging Face tokeniser's name or folder; by default, what fits
    the references.

    `subset` lets images go unpredicted. `boxes` holds the labels of each image's true objects, for chair and bias.
    `idf_references` replaces the scored references as the source of CIDEr-D's document frequencies. `lexicons`
    replaces the word lists of bias. For the official SPICE, `spice_input` is a file to write and `spice_output` the
    file that it made of that.
    """
    names = check_metrics(metrics)
    predictions = check_predictions(join(list(references), predictions, "images", subset))
    references = check_references({id_: references[id_] for id_ in predictions}, "references")
    ids, ours, theirs = list(predictions), list(predictions.values()), list(references.values())
    labels = None if boxes is None else _labels(ids, boxes)
    splitter, is_english = _splitter(str(tokenizer), [*chain(*theirs)], ours)
    names = names if is_english else _for_any_language(names)

    @cache
    def split(by: Splitter) -> Corpus:
        return Corpus(ids, list(map(by.scored, ours)), [list(map(by.scored, texts)) for texts in theirs])

    @cache
    def overlap() -> Overlap:
        return Overlap(_words(split(splitter).candidates), list(map(_words, split(splitter).references)))

    signed = f"tokenizer={splitter.name}"
    # Word lists and rules of grammar are written in PTB's tokens.
    measure: dict[str, Callable[[], list[Measure]]] = {
        "bleu": lambda: _bleu(overlap(), signed),
        "rouge": lambda: [_rouge(split(splitter), signed)],
        "cider": lambda: [_cider(overlap(), idf_references, splitter)],
        "meteor": lambda: [meteor_measure(split(splitter), signed)],
        "spice": lambda: spice_measures(split(PTB)),
        "bias": lambda: bias_measures(split(PTB), labels, lexicons or {}),
        "chair": lambda: chair_measures(split(PTB), labels),
        "endings": lambda: [_endings(split(PTB))],
    }
    official = read_spice_output(split(PTB), spice_output) if spice_output else []
    if spice_input:
        write_spice_input(split(PTB), spice_input)
    against = f"images={len(ids)} refs={describe_references(ids, theirs)}"
    measures = chain(*(measure[name]() for name in names), official)
    found = [replace(one, signature=f"{one.signature} {against}") for one in measures]
    but = " (ratios as they are)" if any(one.scale != 100 for one in found) else ""
    return Scores(found, ids, "images", f"Scores x100{but}")


def _words(sentences: Iterable[list[str]]) -> list[list[str]]:
    """The toolkit's BLEU and CIDEr split a token such as `1 1/2` at its no-break space; its ROUGE does not."""
    return [text.split() if "\xa0" in (text := " ".join(tokens)) else tokens for tokens in sentences]


def _bleu(overlap: Overlap, tokenizer: str) -> list[Measure]:
    statistics, signature = bleu_statistics(overlap), f"bleu length=closest smoothing=none {tokenizer}"
    return [Measure(f"Bleu_{order}", statistics, signature, partial(bleu, order=order)) for order in (1, 2, 3, 4)]


def _rouge(corpus: Corpus, tokenizer: str) -> Measure:
    scores = list(map(rouge_l, corpus.candidates, corpus.references))
    return Measure.mean("ROUGE_L", scores, f"rouge-l beta={ROUGE_BETA} {tokenizer}")


def _cider(overlap: Overlap, idf_references: Mapping[Id, Sequence[str]] | None, splitter: Splitter) -> Measure:
    if len(idf_references or overlap.reference_counts) == 1:
        log.warning(
            "CIDEr-D is always 0 on one image: it weighs words by their rarity among the images. "
            "Score them all together, or name a larger corpus with --idf-references"
        )
    if idf_references is None:
        scores, source = cider_d(overlap), "references"
    else:
        texts = list(check_references(idf_references, "idf_references").values())
        scores = NgramWeights.of([_words(map(splitter.scored, own)) for own in texts]).score(overlap)
        source = f"{len(texts)}x{describe_references(list(idf_references), texts)}"
    return Measure.mean("CIDEr", scores, f"cider-d df={source} tokenizer={splitter.name}")


def _endings(corpus: Corpus) -> Measure:
    broken = [not tokens or tokens[-1] in BROKEN_ENDINGS for tokens in corpus.candidates]
    return Measure.mean("Broken_endings", broken, "endings tokenizer=ptb", counts="captions")


def _splitter(name: str, references: Sequence[str], predictions: Sequence[str]) -> tuple[Splitter, bool]:
    """The tokeniser, and whether the captions are English. Naming ptb says that they are."""
    theirs, ours = Language(references), Language(predictions)
    if name.lower() != AUTO:
        splitter = open_splitter(name)
    elif theirs.splitter is WORDS and ours.splitter is CHARACTERS and _are_mostly_new(predictions, references):
        splitter = CHARACTERS  # only the references were parted into words
        ours.announce("predictions", "--tokenizer ")
    else:
        splitter = theirs.splitter
        theirs.announce("references", "--tokenizer ")
    unspaced, what = (theirs, "references") if theirs.unspaced_share else (ours, "predictions")
    unspaced.warn_unless_split(splitter, what, "--tokenizer ")
    return splitter, splitter is PTB or theirs.is_english


def _are_mostly_new(predictions: Sequence[str], references: Sequence[str]) -> bool:
    known, words = set(WORDS(" ".join(references))), WORDS(" ".join(predictions))
    return 2 * sum(word not in known for word in words) > len(words)


def _for_any_language(names: Sequence[str]) -> tuple[str, ...]:
    if english := ", ".join(name for name in names if name not in FOR_ANY_LANGUAGE):
        cause = f"the references are not in English, and this is made for English alone: {english}"
        if not set(names) & set(FOR_ANY_LANGUAGE):
            raise InputError(f"{cause}; use --metrics bleu,rouge,cider, or if they are in English --tokenizer ptb")
        log.warning("Left out, as %s", cause)
    return tuple(name for name in names if name in FOR_ANY_LANGUAGE)


def check_references(references: Mapping[Id, Sequence[str]], what: str) -> dict[Id, list[str]]:
    """The references as they are scored: without special tokens or other wrapping."""
    if not references:
        raise InputError(f"there are no {what}")
    if wrong := [
        id_
        for id_, texts in references.items()
        if isinstance(texts, str) or not len(texts) or not all(isinstance(text, str) for text in texts)
    ]:
        raise InputError(
            f"the {what} of an image must be a list of one or more strings, unlike those of {a_few(wrong)}"
        )
    return _unwrapped(references, what)


def check_predictions(predictions: Mapping[Id, str]) -> dict[Id, str]:
    """The predictions as they are scored."""
    captions = _unwrapped({id_: [text] for id_, text in predictions.items()}, "predictions")
    return {id_: text for id_, [text] in captions.items()}


def _unwrapped(captions: Mapping[Id, Sequence[str]], what: str) -> dict[Id, list[str]]:
    bare = {id_: list(map(unwrapped, texts)) for id_, texts in captions.items()}
    if long := [id_ for id_, texts in bare.items() if max(map(len, texts)) > MAX_CHARACTERS]:
        raise InputError(f"a caption may have {MAX_CHARACTERS:,} characters; the {what} of {a_few(long)} have more")
    if wrapped := [id_ for id_, texts in captions.items() if bare[id_] != list(texts)]:
        log.info("Special tokens, labels and other wrapping are taken off the %s of %s", what, a_few(wrapped))
    return bare


def _labels(ids: Sequence[Id], boxes: Mapping[Id, Iterable[str]]) -> list[frozenset[str]]:
    labels = {str(id_): names for id_, names in boxes.items()}
    if missing := [id_ for id_ in ids if str(id_) not in labels]:
        raise InputError(f"the boxes lack {len(missing)} of the {len(ids)} scored images: {a_few(missing)}")
    return [frozenset(labels[str(id_)]) for id_ in ids]
