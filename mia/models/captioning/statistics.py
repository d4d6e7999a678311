"""What a run keeps of its training captions: their n-grams' weights for CIDEr-D, and how they spell each token."""

import json
from collections.abc import Iterable

import torch

from mia.data.dataset import PreparedData
from mia.decoding import CiderScorer
from mia.errors import InputError
from mia.files import read_json
from mia.metrics.ngrams import NgramWeights
from mia.models.captioning.batches import captioned_rows, encode_captions, training_captions
from mia.models.words import words_of
from mia.runs.run import NGRAMS_NAME, SPELLING_NAME, Run, load_tensors, save_tensors
from mia.text.tokenizers import Spelling, Tokenizer

_CAPTIONS_FOR_SPELLING = 50_000


def cider_scorer_of_data(data: PreparedData, tokenizer: Tokenizer) -> CiderScorer:
    if not (rows := captioned_rows(data, "train")):
        raise InputError(f"{data.folder}: no training photo has a caption")
    return CiderScorer.of(tokenizer, (encode_captions(data.captions[row], tokenizer) for row in rows))


def save_cider_scorer(run: Run, data: PreparedData, tokenizer: Tokenizer) -> None:
    """A word is stored as its id. Words that are made of several pieces have none, and take the ids after those."""
    weights = cider_scorer_of_data(data, tokenizer).weights
    others = sorted(weights.ngrams.words.keys() - {*tokenizer.spellings}, key=str)
    ids = {word: index for index, word in enumerate([*tokenizer.spellings, *others])}
    tensors = {name: torch.from_numpy(part) for name, part in weights.to_arrays(ids).items()}
    if others:
        tensors["others"] = torch.tensor(list(json.dumps(others).encode()), dtype=torch.uint8)
    save_tensors(run.folder / NGRAMS_NAME, tensors, run.trained_with)


def cider_scorer_of_run(run: Run, tokenizer: Tokenizer) -> CiderScorer | None:
    """None if the run lacks that file."""
    if not (path := run.folder / NGRAMS_NAME).exists():
        return None
    tensors, found = load_tensors(path)
    if found != run.trained_with or "words" not in tensors:
        raise InputError(f"{path}: these are not this run's n-gram counts; delete the file to have them counted again")
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    others = json.loads(arrays["others"].tobytes()) if "others" in arrays else []
    return CiderScorer(tokenizer, NgramWeights.from_arrays(arrays, [*tokenizer.spellings, *others]))


def learn_spelling(run: Run, data: PreparedData, more: Iterable[str] = ()) -> Spelling:
    captions = [*training_captions(data), *more]
    sample = captions[:: 1 + len(captions) // _CAPTIONS_FOR_SPELLING]
    return Spelling.learn(sample, words_of(run.vocabularies), set(run.vocabularies["words"]))


def spelling_of_run(run: Run) -> Spelling:
    """If the run lacks that file, it comes from its data set."""
    if (path := run.folder / SPELLING_NAME).exists():
        try:
            return Spelling(**read_json(path))
        except TypeError as error:
            raise InputError(f"{path}: is damaged; delete it to have it made again from the data set") from error
    if (data := run.own_data()) is None:
        raise InputError(
            f"{run.folder}: has no {SPELLING_NAME}, so written=true needs its training captions, and its data set is "
            "no longer where it was trained; put that back, or use written=false"
        )
    return learn_spelling(run, data)
