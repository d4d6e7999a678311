"""How a run splits its captions or questions.

Its vocabularies say so, which ties the choice to its weights and passes it to a run started from it: `splitter` names
the words that scores count (absent for English), and `pieces` holds a Hugging Face tokeniser.
"""

import functools
from collections.abc import Iterable, Mapping

from mia.errors import InputError
from mia.text.languages import AUTO, Language, open_splitter
from mia.text.pieces import Pieces
from mia.text.splitting import CHARACTERS, PTB, SPLITTERS, Splitter

Vocabularies = Mapping[str, list[str]]
_ENTRIES = ("splitter", "pieces")
_pieces = functools.lru_cache(maxsize=2)(Pieces)


def with_tokenizer(name: str, texts: Iterable[str], what: str, inherited: Vocabularies | None) -> dict[str, list[str]]:
    """The `inherited` vocabularies, if any, with the entries for `tokenizer=name` on `texts`, which `what` names.

    A parent's tokeniser stays, unless its words would be whole clauses, or its characters not the data's.
    """
    language, entries = Language(texts), dict(inherited or {})
    if name.lower() != AUTO:
        chosen = open_splitter(name)
    elif inherited and ("pieces" in entries or not _changes_script(entries, language)):
        return entries
    else:
        chosen = language.splitter
        language.announce(what, "tokenizer=")
    language.warn_unless_split(chosen, what, "tokenizer=")
    pieces = [chosen.definition] if isinstance(chosen, Pieces) else []
    if inherited and pieces != inherited.get("pieces", []):
        raise InputError(f"tokenizer={name}: the run that init= names has other tokens; leave out one of the two keys")
    words = language.splitter if pieces else chosen
    found = dict(zip(_ENTRIES, ([] if words is PTB else [words.name], pieces), strict=True))
    return {key: value for key, value in (entries | found).items() if value or key not in _ENTRIES}


def _changes_script(inherited: Vocabularies, language: Language) -> bool:
    was_unspaced = words_of(inherited) is CHARACTERS and not any(" " in tokens for tokens in inherited.values())
    return language.splitter is not words_of(inherited) and (was_unspaced or language.splitter is CHARACTERS)


def words_of(vocabularies: Vocabularies) -> Splitter:
    """What splits a run's texts for scores, such as its reward."""
    return SPLITTERS[vocabularies.get("splitter", [PTB.name])[0]]


def splitter_of(vocabularies: Vocabularies) -> Splitter:
    """What splits them into the tokens of its vocabulary."""
    return _pieces(vocabularies["pieces"][0]) if "pieces" in vocabularies else words_of(vocabularies)


def least_count(min_count: int, vocabularies: Vocabularies) -> int:
    """How often a token must occur to get an id. A piece that is left out would break the words that it is part of."""
    return 1 if "pieces" in vocabularies else min_count
