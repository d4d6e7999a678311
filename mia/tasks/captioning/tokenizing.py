"""A run's tokeniser and spelling.

Its vocabularies say how it splits text, so that the choice is tied to its weights and passes to a run started from
it: `splitter` names the words that scores count (absent for PTB), and `pieces` holds a Hugging Face tokeniser.
"""

import dataclasses
import functools
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

from mia.data.dataset import PreparedData
from mia.errors import InputError
from mia.files import read_json, write_json
from mia.tasks.captioning.bare_text import read_groups
from mia.tasks.captioning.examples import training_captions
from mia.text.languages import AUTO, Language, open_splitter
from mia.text.pieces import Pieces
from mia.text.spelling import Spelling
from mia.text.splitting import CHARACTERS, PTB, SPLITTERS, Splitter
from mia.text.tokenizers import WordTokenizer
from mia.text.vocabulary import Vocabulary
from mia.training.run import SPELLING_NAME, Run

Vocabularies = Mapping[str, list[str]]
_ENTRIES = ("splitter", "pieces")
_CAPTIONS_FOR_SPELLING = 50_000
_pieces = functools.lru_cache(maxsize=2)(Pieces)


def with_tokenizer(name: str, data: PreparedData, inherited: Vocabularies | None) -> dict[str, list[str]]:
    """The `inherited` vocabularies, if any, with the entries for `tokenizer=name` on these captions.

    A parent's tokeniser stays, unless its words would be whole clauses, or its characters not the data's.
    """
    language, entries = Language(training_captions(data)), dict(inherited or {})
    if name.lower() != AUTO:
        chosen = open_splitter(name)
    elif inherited and ("pieces" in entries or not _changes_script(entries, language)):
        return entries
    else:
        chosen = language.splitter
        language.announce("training captions", "tokenizer=")
    language.warn_unless_split(chosen, "training captions", "tokenizer=")
    pieces = [chosen.definition] if isinstance(chosen, Pieces) else []
    if inherited and pieces != inherited.get("pieces", []):
        raise InputError(f"tokenizer={name}: the run that init= names has other tokens; leave out one of the two keys")
    words = language.splitter if pieces else chosen
    found = dict(zip(_ENTRIES, ([] if words is PTB else [words.name], pieces), strict=True))
    return {key: value for key, value in (entries | found).items() if value or key not in _ENTRIES}


def _changes_script(inherited: Vocabularies, language: Language) -> bool:
    was_unspaced = words_of(inherited) is CHARACTERS and " " not in inherited["words"][:10]
    return language.splitter is not words_of(inherited) and (was_unspaced or language.splitter is CHARACTERS)


def words_of(vocabularies: Vocabularies) -> Splitter:
    """What splits a run's captions for its reward and its consensus."""
    return SPLITTERS[vocabularies.get("splitter", [PTB.name])[0]]


def splitter_of(vocabularies: Vocabularies) -> Splitter:
    """What splits them into the tokens of its vocabulary `words`."""
    return _pieces(vocabularies["pieces"][0]) if "pieces" in vocabularies else words_of(vocabularies)


def tokenizer_of(vocabularies: Vocabularies) -> WordTokenizer:
    split, scored = splitter_of(vocabularies), words_of(vocabularies).scored if "pieces" in vocabularies else None
    return WordTokenizer(Vocabulary(vocabularies["words"]), split, split.join, scored)


def save_spelling(run: Run, data: PreparedData) -> None:
    write_json(run.folder / SPELLING_NAME, dataclasses.asdict(_learn_spelling(run, data)))


def spelling_of(run: Run) -> Spelling:
    """A run of release 0.3 or earlier keeps none, so that comes from its data set."""
    if (path := run.folder / SPELLING_NAME).exists():
        try:
            return Spelling(**read_json(path))
        except TypeError as error:
            raise InputError(f"{path}: is damaged; delete it to have it made again from the data set") from error
    if not Path(folder := run.data.get("path", "-")).is_dir():
        raise InputError(
            f"{run.folder}: has no {SPELLING_NAME}, so written=true needs its training captions, and its data set is "
            f"no longer in {folder}; put that back, or use written=false"
        )
    return _learn_spelling(run, PreparedData(folder))


def _learn_spelling(run: Run, data: PreparedData) -> Spelling:
    text = run.recipe.get("text", "")
    captions = [*training_captions(data), *chain.from_iterable(read_groups(text, data) if Path(text).is_file() else ())]
    sample = captions[:: 1 + len(captions) // _CAPTIONS_FOR_SPELLING]
    return Spelling.learn(sample, words_of(run.vocabularies), set(run.vocabularies["words"]))
