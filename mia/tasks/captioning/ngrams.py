"""The weights of the training captions' n-grams. A run keeps them, for its reward and for consensus decoding."""

import json

import torch

from mia.data.dataset import PreparedData
from mia.decoding import Judge
from mia.errors import InputError
from mia.metrics.cider import NgramWeights
from mia.runs.checkpoints import load_tensors, save_tensors
from mia.runs.run import NGRAMS_NAME, Run
from mia.tasks.captioning.examples import captioned_rows, encode_captions
from mia.text.tokenizers import Tokenizer


def judge_of_data(data: PreparedData, tokenizer: Tokenizer) -> Judge:
    if not (rows := captioned_rows(data, "train")):
        raise InputError(f"{data.folder}: no training photo has a caption")
    return Judge.of(tokenizer, (encode_captions(data.captions[row], tokenizer) for row in rows))


def save_judge(run: Run, data: PreparedData, tokenizer: Tokenizer) -> None:
    """A word is stored as its id. Words that are made of several pieces have none, and take the ids after those."""
    weights = judge_of_data(data, tokenizer).weights
    others = sorted(weights.ngrams.words.keys() - {*tokenizer.spellings}, key=str)
    ids = {word: index for index, word in enumerate([*tokenizer.spellings, *others])}
    tensors = {name: torch.from_numpy(part) for name, part in weights.to_arrays(ids).items()}
    if others:
        tensors["others"] = torch.tensor(list(json.dumps(others).encode()), dtype=torch.uint8)
    save_tensors(run.folder / NGRAMS_NAME, tensors, run.stamp)


def judge_of_run(run: Run, tokenizer: Tokenizer) -> Judge | None:
    """None for a run of release 0.2 or earlier whose recipe had no `consensus`."""
    if not (path := run.folder / NGRAMS_NAME).exists():
        return None
    tensors, found = load_tensors(path)
    if found != run.stamp or "words" not in tensors:
        raise InputError(f"{path}: these are not this run's n-gram counts; delete the file to have them counted again")
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    others = json.loads(arrays["others"].tobytes()) if "others" in arrays else []
    return Judge(tokenizer, NgramWeights.from_arrays(arrays, [*tokenizer.spellings, *others]))
