"""Scoring captions: join by id, tokenise both sides alike, and run the metrics asked for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from mia.data.records import Id
from mia.errors import InputError, a_few, log
from mia.files import StrPath
from mia.metrics.caption_metrics import FOR_ANY_LANGUAGE, METRICS, check_metrics
from mia.metrics.corpus import Corpus
from mia.metrics.joining import join
from mia.metrics.scores import Measure, Scores, describe_references
from mia.text.languages import AUTO, Language, open_splitter
from mia.text.markers import markers_in
from mia.text.ptb import tokenize
from mia.text.splitting import Splitter

MAX_CHARACTERS = 20_000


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

    `tokenizer` is ptb, words, characters, or a Hugging Face tokeniser's name or folder; by default, what fits the
    references.

    `subset` lets images go unpredicted. `boxes` holds the labels of each image's true objects, for chair and bias.
    `idf_references` replaces the scored references as the source of CIDEr-D's document frequencies. `lexicons`
    replaces the word lists of bias. For the official SPICE, `spice_input` is a file to write and `spice_output` the
    file that it made of that.
    """
    names = check_metrics(metrics)
    predictions = join(list(references), predictions, "images", subset)
    references = {id_: references[id_] for id_ in predictions}
    check_references(references, "references")
    if idf_references is not None:
        check_references(idf_references, "idf_references")
    check_predictions(predictions)
    if markers := markers_in(chain(predictions.values(), *references.values())):
        log.warning("The captions hold %s, which count as words; take them out before scoring", a_few(markers))

    ids = list(predictions)
    objects = None if boxes is None else _objects(ids, boxes)
    texts = list(predictions.values()), list(references.values())
    language = Language(chain.from_iterable(references.values()))
    splitter = _splitter(str(tokenizer), language, Language(predictions.values()))
    if english := [name for name in names if name not in FOR_ANY_LANGUAGE]:
        language.warn_unless_english(", ".join(english))
    corpus = Corpus(ids, *texts, objects, idf_references, lexicons, splitter)
    if "cider" in names and len(idf_references or references) == 1:
        log.warning(
            "CIDEr-D is always 0 on one image: it weighs words by their rarity among the images. "
            "Score them all together, or name a larger corpus with --idf-references"
        )
    against = f"images={len(ids)} refs={describe_references(ids, corpus.references)}"
    official = _official_spice(corpus.in_ptb, spice_input, spice_output) if spice_input or spice_output else []
    measures = [measure for name in names for measure in METRICS[name].measures(corpus)] + official
    signed = [replace(measure, signature=f"{measure.signature} {against}") for measure in measures]
    but = " (ratios as they are)" if any(measure.scale != 100 for measure in measures) else ""
    return Scores(signed, ids, "images", f"Scores x100{but}")


def _splitter(name: str, references: Language, predictions: Language) -> Splitter:
    """The references alone decide, so that all systems are scored alike."""
    if name.lower() == AUTO:
        references.announce("references", "--tokenizer ")
    splitter = references.splitter if name.lower() == AUTO else open_splitter(name)
    unspaced, what = (references, "references") if references.unspaced_share else (predictions, "predictions")
    unspaced.warn_unless_split(splitter, what, "--tokenizer ")
    return splitter


def _official_spice(corpus: Corpus, to_write: StrPath | None, to_read: StrPath | None) -> list[Measure]:
    from mia.metrics.spice_official import read_spice_output, write_spice_input

    measures = read_spice_output(corpus, to_read) if to_read else []
    if to_write:
        write_spice_input(corpus, to_write)
    return measures


def check_references(references: Mapping[Id, Sequence[str]], what: str) -> None:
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
    _check_lengths(references, what)


def check_predictions(predictions: Mapping[Id, str]) -> None:
    _check_lengths({id_: [text] for id_, text in predictions.items()}, "predictions")


def empty_ids(texts: Mapping[Id, str]) -> list[Id]:
    """Those whose text is nothing but blanks and punctuation."""
    return [id_ for id_, text in texts.items() if not text[:1].isalpha() and not tokenize(text)]


def _check_lengths(captions: Mapping[Id, Sequence[str]], what: str) -> None:
    if long := [id_ for id_, texts in captions.items() if max(map(len, texts)) > MAX_CHARACTERS]:
        raise InputError(f"a caption may have {MAX_CHARACTERS:,} characters; the {what} of {a_few(long)} have more")


def _objects(ids: Sequence[Id], boxes: Mapping[Id, Iterable[str]]) -> list[frozenset[str]]:
    labels = {str(id_): names for id_, names in boxes.items()}
    if missing := [id_ for id_ in ids if str(id_) not in labels]:
        raise InputError(f"the boxes lack {len(missing)} of the {len(ids)} scored images: {a_few(missing)}")
    return [frozenset(labels[str(id_)]) for id_ in ids]
