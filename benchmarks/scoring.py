"""mia's caption scores beside pycocoevalcap's. Needs Java and the `official` extra.

python benchmarks/scoring.py speed           REFERENCES PREDICTIONS
python benchmarks/scoring.py agreement       REFERENCES PREDICTIONS
python benchmarks/scoring.py false-positives REFERENCES PREDICTIONS OTHER_PREDICTIONS
python benchmarks/scoring.py tokens          CAPTIONS...
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Sequence

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from tqdm import trange

from mia.data.collate import pad_groups
from mia.data.readers import read_captions, read_predictions
from mia.decoding import CiderScorer
from mia.metrics import Scores, compare_scores, score_captions
from mia.metrics.scores import Measure
from mia.models.captioning.batches import encode_captions
from mia.models.captioning.objectives import reward
from mia.text import ptb
from mia.text.tokenizers import WordTokenizer
from mia.text.vocabulary import Vocabulary


def toolkit_tokens(captions: dict) -> dict:
    return PTBTokenizer().tokenize({id_: [{"caption": text} for text in texts] for id_, texts in captions.items()})


def with_toolkit(references: dict, predictions: dict, *more: Meteor) -> list[tuple[float, Sequence[float]]]:
    """BLEU-1 to BLEU-4, ROUGE-L, CIDEr-D and any `more`, each for the corpus and for every image."""
    gts, res = toolkit_tokens(references), toolkit_tokens({id_: [text] for id_, text in predictions.items()})
    bleu = zip(*Bleu(4).compute_score(gts, res, verbose=0), strict=True)
    return [*bleu, *(scorer.compute_score(gts, res) for scorer in (Rouge(), Cider(), *more))]


def with_mia(references: dict, predictions: dict) -> list[float]:
    ptb._scan_word.cache_clear()  # every round starts as cold as the first
    return list(score_captions(references, predictions).values.values())


def timed(work: Callable[[], object]) -> tuple[float, float, object]:
    """Seconds on the clock, seconds of CPU with child processes, and the result."""
    clock, cpu = time.perf_counter(), sum(os.times()[:4])
    result = work()
    return time.perf_counter() - clock, sum(os.times()[:4]) - cpu, result


def speed(references: dict, predictions: dict, rounds: int = 3) -> None:
    theirs, ours = [], []
    for _ in range(rounds):
        theirs.append(timed(lambda: with_toolkit(references, predictions)))
        ours.append(timed(lambda: with_mia(references, predictions)))
    print(f"Tokenising, BLEU, ROUGE-L and CIDEr-D on {len(references):,} images, median of {rounds}")
    for column, name in enumerate(["clock", "CPU"]):
        slow, fast = (statistics.median(row[column] for row in rows) for rows in (theirs, ours))
        print(f"{name:>5}: pycocoevalcap {slow:.2f} s, mia {fast:.2f} s, {slow / fast:.1f} times as fast")
    gaps = np.subtract([score for score, _ in theirs[0][2]], ours[0][2])
    print(f"largest difference in a score: {np.abs(gaps).max():.1e}")
    time_reward(list(references.values()), list(predictions.values()))


def time_reward(references: Sequence[Sequence[str]], predictions: Sequence[str], photos: int = 50) -> None:
    """What a self-critical step calls: from five samples' ids for each photo to their rewards."""
    tokenizer = WordTokenizer(Vocabulary.from_sentences(ptb.tokenize(text) for own in references for text in own))
    encoded = [encode_captions(own, tokenizer) for own in references]
    cider_scorer, photos = CiderScorer.of(tokenizer, encoded), min(photos, len(references))
    samples = [encode_captions(predictions[photo : photo + 5], tokenizer) for photo in range(photos)]
    tokens = pad_groups(samples, tokenizer.special.pad)
    seconds = statistics.median(timed(lambda: reward(cider_scorer, tokens, encoded[:photos]))[0] for _ in range(50))
    print(f"self-critical reward for {photos} photos, five captions each: {seconds * 1000:.1f} ms")


def agreement(references: dict, predictions: dict) -> None:
    ours = score_captions(references, predictions, ["bleu", "rouge", "cider", "meteor"])
    for (key, score), (theirs, by_image) in zip(
        ours.values.items(), with_toolkit(references, predictions, Meteor()), strict=True
    ):
        gap = np.abs(np.subtract(list(ours.each(key).values()), by_image)).max()
        print(f"{key} {score:.6f}: off by {abs(score - theirs):.1e} for the corpus, and at most {gap:.1e} for an image")


def tokens(paths: Sequence[str]) -> None:
    texts = [text for path in paths for entry in read_captions(path) for text in entry.captions]
    # A carriage return would shift the toolkit's later captions.
    theirs = toolkit_tokens({0: [" ".join(text.splitlines()) for text in texts]})[0]
    pairs = zip(texts, theirs, (" ".join(ptb.tokenize(text)) for text in texts), strict=True)
    differing = [(text, toolkit, ours) for text, toolkit, ours in pairs if toolkit != ours]
    for text, toolkit, ours in differing:
        print(f"{text!r}\n  pycocoevalcap: {toolkit}\n  mia:           {ours}")
    print(f"{len(differing)} of {len(texts):,} captions differ: {1 - len(differing) / len(texts):.4%} are identical")


def false_positives(references: dict, one: dict, other: dict, images: int = 1000, trials: int = 1000) -> None:
    """Dealing each image's two captions out by the toss of a coin makes two systems that are equally good."""
    first, second = (score_captions(references, predictions) for predictions in (one, other))
    generator = np.random.default_rng(0)
    keys, found = ["Bleu_4", "CIDEr"], []

    def dealt(rows: np.ndarray, heads: np.ndarray) -> Scores:
        pairs = [(first.measure(key), second.measure(key)) for key in keys]
        mixed = [
            Measure(a.key, np.where(heads, a.statistics[rows], b.statistics[rows]), a.signature, a.aggregate)
            for a, b in pairs
        ]
        return Scores(mixed, rows.tolist(), "images", "")

    for trial in trange(trials, disable=None):
        rows = generator.choice(len(references), min(images, len(references)), replace=False)
        heads = generator.random((len(rows), 1)) < 0.5
        comparison = compare_scores(dealt(rows, heads), dealt(rows, ~heads), seed=trial)
        found.append([comparison.differences[key].p < 0.05 for key in keys])
    for key, rate in zip(keys, np.mean(found, axis=0), strict=True):
        print(f"{key}: p < 0.05 in {rate:.1%} of {trials:,} trials on {len(rows):,} images")


def main() -> None:
    benchmarks = {"speed": speed, "agreement": agreement, "false-positives": false_positives}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=[*benchmarks, "tokens"])
    parser.add_argument("files", nargs="+", metavar="FILE")
    arguments = parser.parse_args()
    if arguments.benchmark == "tokens":
        tokens(arguments.files)
        return
    references, *predictions = arguments.files
    if len(predictions) != (2 if arguments.benchmark == "false-positives" else 1):
        parser.error("false-positives takes references and two files of predictions, and the others references and one")
    entries = read_captions(references)
    systems = [read_predictions(path).matched(entries) for path in predictions]
    benchmarks[arguments.benchmark]({entry.id: entry.captions for entry in entries}, *systems)


if __name__ == "__main__":
    main()
