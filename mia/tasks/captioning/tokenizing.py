"""A captioner's tokeniser and spelling, from what its run keeps."""

import dataclasses
from itertools import chain
from pathlib import Path

from mia.data.dataset import PreparedData
from mia.errors import InputError
from mia.files import read_json, write_json
from mia.runs.run import SPELLING_NAME, Run
from mia.tasks.captioning.bare_text import read_groups
from mia.tasks.captioning.examples import training_captions
from mia.tasks.splitting import Vocabularies, splitter_of, words_of
from mia.text.spelling import Spelling
from mia.text.tokenizers import WordTokenizer
from mia.text.vocabulary import Vocabulary

_CAPTIONS_FOR_SPELLING = 50_000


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
    if not Path(folder := run.data.get("path") or "-").is_dir():
        raise InputError(
            f"{run.folder}: has no {SPELLING_NAME}, so written=true needs its training captions, and its data set is "
            "no longer where it was trained; put that back, or use written=false"
        )
    return _learn_spelling(run, PreparedData(folder))


def _learn_spelling(run: Run, data: PreparedData) -> Spelling:
    text = run.recipe.get("text", "")
    captions = [*training_captions(data), *chain.from_iterable(read_groups(text, data) if Path(text).is_file() else ())]
    sample = captions[:: 1 + len(captions) // _CAPTIONS_FOR_SPELLING]
    return Spelling.learn(sample, words_of(run.vocabularies), set(run.vocabularies["words"]))
