"""The weights of the training captions' n-grams. A run keeps them, for its reward and for consensus decoding."""

import torch

from mia.data.dataset import PreparedData
from mia.decoding import Judge
from mia.errors import InputError
from mia.metrics.cider import NgramWeights
from mia.tasks.captioning.examples import captioned_rows, encode_captions
from mia.text.tokenizers import WordTokenizer
from mia.training.checkpoints import load_tensors, save_tensors
from mia.training.run import NGRAMS_NAME, Run


def judge_of_data(data: PreparedData, tokenizer: WordTokenizer) -> Judge:
    if not (rows := captioned_rows(data, "train")):
        raise InputError(f"{data.folder}: no training photo has a caption")
    return Judge.of(tokenizer, (encode_captions(data.captions[row], tokenizer) for row in rows))


def save_judge(run: Run, data: PreparedData, tokenizer: WordTokenizer) -> None:
    ids = {word: index for index, word in enumerate(tokenizer.vocabulary.spellings)}
    arrays = judge_of_data(data, tokenizer).weights.to_arrays(ids)
    save_tensors(run.folder / NGRAMS_NAME, {name: torch.from_numpy(part) for name, part in arrays.items()}, run.stamp)


def judge_of_run(run: Run, tokenizer: WordTokenizer) -> Judge | None:
    """None for a run of release 0.2 or earlier whose recipe had no `consensus`."""
    if not (path := run.folder / NGRAMS_NAME).exists():
        return None
    tensors, found = load_tensors(path)
    if found != run.stamp or "words" not in tensors:
        raise InputError(f"{path}: these are not this run's n-gram counts; delete the file to have them counted again")
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    return Judge(tokenizer, NgramWeights.from_arrays(arrays, tokenizer.vocabulary.spellings))
