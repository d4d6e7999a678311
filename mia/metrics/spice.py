"""SPICE (Anderson et al., ECCV 2016), an F-score over scene-graph tuples.

SPICE_approx takes it with mia's parser. The official SPICE 1.0 is never run: its input is written, and its output read.
"""

import functools
import hashlib
import math
import os
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, islice, product
from pathlib import Path
from typing import Any, NamedTuple

from mia.data.records import Id
from mia.errors import InputError, a_few
from mia.files import StrPath, read_user_json, short_digest, write_json
from mia.metrics.scores import Corpus, Measure
from mia.text import grammar
from mia.text.grammar import MAX_WORDS
from mia.text.graphs import SceneGraph, merge, parse_captions, require_parser

Fact = tuple[str, ...]
Meanings = Callable[[str], frozenset[str]]

_MARK = re.compile(r" mia:[0-9a-f]{8}\Z")
_SIZES = frozenset(
    """big bigger biggest bulky compact enormous giant gigantic huge large larger largest little long massive medium
    mini miniature narrow oversized petite short slim small smaller smallest tall taller thick thin tiny vast
    wide""".split()  # noqa: SIM905
)
PARTS: dict[str, Callable[[Fact], bool]] = {
    "Objects": lambda fact: len(fact) == 1,
    "Attributes": lambda fact: len(fact) == 2,
    "Relations": lambda fact: len(fact) == 3,
    "Color": lambda fact: len(fact) == 2 and fact[1] in grammar.COLOURS,
    "Count": lambda fact: len(fact) == 2 and (fact[1] in grammar.NUMBERS.values() or fact[1].isdecimal()),
    "Size": lambda fact: len(fact) == 2 and fact[1] in _SIZES,
}
# The names of those parts in the official output.
_OFFICIAL_PARTS = dict(zip(["Object", "Attribute", "Relation", "Color", "Cardinality", "Size"], PARTS, strict=True))


def spice_measures(corpus: Corpus) -> list[Measure]:
    """The mean F-score, and that of each part over the images whose references have a tuple of its kind."""
    meanings, synonyms = load_wordnet() or (None, "none")
    signature = f"spice-approx parser={require_parser()} synonyms={synonyms} tokenizer=ptb"
    images = [(ours.tuples(), theirs.tuples()) for ours, theirs in _parse(corpus)]
    overall = [f_score(ours, theirs, meanings) for ours, theirs in images]
    parts = {
        name: [_part_score(ours, theirs, belongs, meanings) for ours, theirs in images]
        for name, belongs in PARTS.items()
    }
    return _with_parts("SPICE_approx", overall, parts, signature)


def _with_parts(key: str, overall: Sequence[float], parts: dict[str, list[float]], signature: str) -> list[Measure]:
    breakdown = [Measure.mean(f"{key}_{name}", scores, signature, counts="images") for name, scores in parts.items()]
    return [Measure.mean(key, overall, signature), *breakdown]


def f_score(candidate: Collection[Fact], reference: Collection[Fact], meanings: Meanings | None = None) -> float:
    """Two tuples match if, place by place, their words are the same or share a meaning."""
    found = _count_matched(candidate, reference, meanings)
    if not found:
        return 0.0
    precision, recall = found / len(candidate), _count_matched(reference, candidate, meanings) / len(reference)
    return 2 * precision * recall / (precision + recall)


def _count_matched(facts: Collection[Fact], others: Collection[Fact], meanings: Meanings | None) -> int:
    others = set(others)
    if meanings is None:
        return sum(fact in others for fact in facts)
    their_words = set(chain(*others))
    alike = {
        word: [other for other in their_words if other == word or not meanings(word).isdisjoint(meanings(other))]
        for word in set(chain(*facts))
    }
    return sum(not others.isdisjoint(product(*(alike[word] for word in fact))) for fact in facts)


def _part_score(
    candidate: list[Fact], reference: list[Fact], belongs: Callable[[Fact], bool], meanings: Meanings | None
) -> float:
    reference = list(filter(belongs, reference))
    return f_score(list(filter(belongs, candidate)), reference, meanings) if reference else math.nan


def _parse(corpus: Corpus) -> list[tuple[SceneGraph, SceneGraph]]:
    """Each image's candidate and merged references, parsed from the toolkit's tokens as the official SPICE's are."""
    corpus.refuse_longer(MAX_WORDS, f"SPICE_approx takes captions of up to {MAX_WORDS} words")
    images = [[ours, *theirs] for ours, theirs in zip(corpus.candidates, corpus.references, strict=True)]
    graphs = iter(parse_captions(" ".join(tokens) for tokens in chain(*images)))
    return [(next(graphs), merge(islice(graphs, len(captions) - 1))) for captions in images]


class WordNet(NamedTuple):
    """Which words share a meaning. `name` tells one release from another in a signature."""

    synsets: Meanings
    name: str


def load_wordnet() -> WordNet | None:
    """The WordNet in the folder MIA_WORDNET (`none` turns it off), else the system's or nltk's, else None."""
    if chosen := os.environ.get("MIA_WORDNET"):
        return None if chosen.lower() == "none" else _read_wordnet(Path(chosen))
    return next((_read_wordnet(folder) for folder in _usual_folders() if (folder / "index.noun").is_file()), None)


def _usual_folders() -> Iterator[Path | zipfile.Path]:
    yield from map(Path, ("/usr/share/wordnet", "/usr/share/wordnet-3.0/dict", "/usr/local/WordNet-3.0/dict"))
    import nltk.data

    for root in nltk.data.path:
        yield Path(root, "corpora", "wordnet")
        if zipfile.is_zipfile(archive := Path(root, "corpora", "wordnet.zip")):
            yield zipfile.Path(archive, "wordnet/")


def _read_wordnet(folder: Path | zipfile.Path) -> WordNet:
    """Only the index files are needed. nltk's own reader refuses the layout that Linux distributions install."""
    entries: dict[str, list[str]] = defaultdict(list)
    for name in ("index.noun", "index.verb", "index.adj", "index.adv"):
        try:
            lines = (folder / name).read_text(encoding="latin-1").splitlines()
        except OSError as error:
            raise InputError(f"{folder}: not a whole WordNet: {name} cannot be read; check MIA_WORDNET") from error
        for lemma, _, entry in (line.partition(" ") for line in lines if line[:1].strip()):  # the licence is indented
            entries[lemma].append(entry)

    @functools.cache
    def synsets(phrase: str) -> frozenset[str]:
        found = map(str.split, entries.get(phrase.replace(" ", "_"), ()))
        return frozenset(part + offset for part, count, *rest in found for offset in rest[-int(count) :])

    # Distributions rebuild the database, which moves its offsets but keeps its words.
    return WordNet(synsets, "wordnet:" + hashlib.sha256(" ".join(sorted(entries)).encode()).hexdigest()[:8])


def _marked_ids(corpus: Corpus) -> list[str]:
    """Each id with a digest of its texts. SPICE's output holds no caption, but it gives any id back as it came."""
    images = zip(*corpus, strict=True)
    return [f"{id_} mia:{short_digest([candidate, sorted(references)])[:8]}" for id_, candidate, references in images]


def write_spice_input(corpus: Corpus, path: StrPath) -> None:
    """What the COCO toolkit hands to SPICE: each image's caption and references, tokenised."""
    records = [
        {"image_id": id_, "test": " ".join(candidate), "refs": list(map(" ".join, references))}
        for id_, candidate, references in zip(_marked_ids(corpus), corpus.candidates, corpus.references, strict=True)
    ]
    try:
        write_json(path, records, indent=2)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error


def read_spice_output(corpus: Corpus, path: StrPath) -> list[Measure]:
    """`SPICE` from the file that `-out` wrote for these very captions, and its breakdown if `-subset` was given."""
    ids = corpus.ids
    records = _records_of(ids, read_user_json(path), path)
    scores, names = [record["scores"] for record in records], [_id_text(record["image_id"]) for record in records]
    marked = _marked_ids(corpus)
    if others := [id_ for id_, name, own in zip(ids, names, marked, strict=True) if name not in (own, str(id_))]:
        raise InputError(
            f"{path}: was made from other captions or references of {len(others)} of the {len(ids)} images "
            f"({a_few(others)}); give --write-spice-input, and run SPICE on that file"
        )

    def column(name: str) -> list[float]:
        return [_official_score(image, name, f"{path}, image {id_!r}") for id_, image in zip(ids, scores, strict=True)]

    parts = {
        ours: column(theirs) for theirs, ours in _OFFICIAL_PARTS.items() if any(theirs in image for image in scores)
    }
    unchecked = "" if names == marked else " captions=unchecked"
    return _with_parts("SPICE", column("All"), parts, f"spice source=official-output{unchecked}")


def _records_of(ids: Sequence[Id], records: Any, path: StrPath) -> list[dict[str, Any]]:
    if not isinstance(records, list):
        raise InputError(f"{path}: not SPICE's output, which is a list with a record for each image")
    for number, record in enumerate(records, start=1):
        if not (isinstance(record, dict) and "image_id" in record and isinstance(record.get("scores"), dict)):
            is_input = isinstance(record, dict) and "refs" in record
            hint = "; this looks like SPICE's input: give the file that its -out option wrote" if is_input else ""
            raise InputError(f"{path}, record {number}: SPICE's output has 'image_id' and 'scores' in each{hint}")
    keys = [_MARK.sub("", _id_text(record["image_id"])) for record in records]
    found, wanted = Counter(keys), dict.fromkeys(map(str, ids))
    faults = {
        "missing": [key for key in wanted if key not in found],
        "not among the predictions": [key for key in found if key not in wanted],
        "repeated": [key for key, times in found.items() if times > 1],
    }
    if any(faults.values()):
        told = "; ".join(f"{len(named)} {fault}: {a_few(named)}" for fault, named in faults.items() if named)
        raise InputError(f"{path}: its images are not those being scored: {told}")
    by_id = dict(zip(keys, records, strict=True))
    return [by_id[key] for key in wanted]


def _id_text(id_: object) -> str:
    return str(int(id_) if isinstance(id_, float) and id_.is_integer() else id_)


def _official_score(scores: dict[str, Any], name: str, place: str) -> float:
    """A part is null, or NaN, for an image whose references have no tuple of its kind."""
    if not isinstance(scores.get(name), dict) or "f" not in scores[name]:
        raise InputError(f"{place}: 'scores' has no F-score for {name!r}")
    written = scores[name]["f"]
    try:
        value = math.nan if written is None else float(written)
    except (TypeError, ValueError, OverflowError):
        value = math.inf
    if not (0 <= value <= 1 or (math.isnan(value) and name != "All")):
        raise InputError(f"{place}: the F-score for {name!r} is {written!r}, not a number from 0 to 1")
    return value
