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
from mia.metrics.scores import Scores, describe_references
from mia.metrics.spice import read_spice_output, write_spice_input
from mia.text.languages import AUTO, Language, open_splitter
from mia.text.markers import unwrapped
from mia.text.ptb import tokenize
from mia.text.splitting import CHARACTERS, PTB, WORDS, Splitter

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
    references = check_references(references, "references")
    if idf_references is not None:
        idf_references = check_references(idf_references, "idf_references")
    predictions = check_predictions(predictions)

    ids = list(predictions)
    objects = None if boxes is None else _objects(ids, boxes)
    texts = list(predictions.values()), list(references.values())
    splitter, is_english = _splitter(str(tokenizer), [*chain.from_iterable(references.values())], texts[0])
    names = names if is_english else _for_any_language(names)
    corpus = Corpus(ids, *texts, objects, idf_references, lexicons, splitter)
    if "cider" in names and len(idf_references or references) == 1:
        log.warning(
            "CIDEr-D is always 0 on one image: it weighs words by their rarity among the images. "
            "Score them all together, or name a larger corpus with --idf-references"
        )
    against = f"images={len(ids)} refs={describe_references(ids, corpus.references)}"
    official = read_spice_output(corpus.in_ptb, spice_output) if spice_output else []
    if spice_input:
        write_spice_input(corpus.in_ptb, spice_input)
    measures = [measure for name in names for measure in METRICS[name](corpus)] + official
    signed = [replace(measure, signature=f"{measure.signature} {against}") for measure in measures]
    but = " (ratios as they are)" if any(measure.scale != 100 for measure in measures) else ""
    return Scores(signed, ids, "images", f"Scores x100{but}")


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


def empty_ids(texts: Mapping[Id, str]) -> list[Id]:
    """Those whose text is nothing but blanks and punctuation."""
    return [id_ for id_, text in texts.items() if not text[:1].isalpha() and not tokenize(text)]


def _unwrapped(captions: Mapping[Id, Sequence[str]], what: str) -> dict[Id, list[str]]:
    bare = {id_: list(map(unwrapped, texts)) for id_, texts in captions.items()}
    if long := [id_ for id_, texts in bare.items() if max(map(len, texts)) > MAX_CHARACTERS]:
        raise InputError(f"a caption may have {MAX_CHARACTERS:,} characters; the {what} of {a_few(long)} have more")
    if wrapped := [id_ for id_, texts in captions.items() if bare[id_] != list(texts)]:
        log.info("Special tokens, labels and other wrapping are taken off the %s of %s", what, a_few(wrapped))
    return bare


def _objects(ids: Sequence[Id], boxes: Mapping[Id, Iterable[str]]) -> list[frozenset[str]]:
    labels = {str(id_): names for id_, names in boxes.items()}
    if missing := [id_ for id_ in ids if str(id_) not in labels]:
        raise InputError(f"the boxes lack {len(missing)} of the {len(ids)} scored images: {a_few(missing)}")
    return [frozenset(labels[str(id_)]) for id_ in ids]
