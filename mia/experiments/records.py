"""What an experiment keeps of a run: its predictions, and a small record, which is all that tables need.

A record holds each scored item's statistics as a few kilobytes, from which any interval can be worked out again.
"""

import base64
import lzma
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mia.data.dataset import PreparedData
from mia.data.records import Id, Question
from mia.errors import InputError, a_few, log
from mia.files import read_json, read_versioned, short_digest, write_json
from mia.metrics import Scores, check_metrics, score_answers, score_captions
from mia.metrics.bias import mean_over_objects, ratio_gap
from mia.metrics.captions import listed
from mia.metrics.meteor import meteor
from mia.metrics.ngrams import bleu
from mia.metrics.scores import Measure, json_number, ratio
from mia.metrics.vqa import TEN_ANSWERS, with_colours_and_counts, with_ten_answers
from mia.migrations import upgraded_record
from mia.version import __version__

FORMAT = 1
Record = dict[str, Any]
#: A record names a formula, and so holds no code.
FORMULAS: dict[str, Callable[..., np.ndarray]] = {
    "ratio": ratio,
    "bleu": bleu,
    "meteor": meteor,
    "ratio-gap": ratio_gap,
    "mean-over-objects": mean_over_objects,
}
_DECIMALS = 4
_MOST_NUMBERS = 200_000_000


@dataclass(frozen=True)
class Records:
    """Those of the folder `out`, by the name of their trial."""

    out: Path

    def path(self, name: str) -> Path:
        return self.out / "records" / f"{name}.json"

    def predictions_path(self, name: str) -> Path:
        return self.out / "predictions" / f"{name}.json"

    def failure_path(self, name: str) -> Path:
        return self.out / "failures" / f"{name}.txt"

    def read(self, name: str) -> Record:
        record = read_versioned(self.path(name), "record", FORMAT)
        if lacking := sorted({"data", "features", "test", "training"} - record.keys()):
            raise InputError(f"{self.path(name)}: damaged: it lacks {a_few(lacking)}; delete it to score the run again")
        return upgraded_record(record)

    def predictions(self, name: str) -> dict[Id, str]:
        items = read_json(self.predictions_path(name))
        return dict(zip(items["ids"], items["texts"], strict=True))

    def measure(self, name: str, key: str) -> Measure | None:
        """None if the record has no statistics for that score."""
        record = self.read(name)
        try:
            return unpack(record["statistics"], key)
        except (KeyError, TypeError, ValueError, lzma.LZMAError) as error:
            raise InputError(f"{self.path(name)}: the statistics of {key} are damaged ({error})") from error

    def has_predictions(self, name: str) -> bool:
        return self.path(name).exists() and self.predictions_path(name).exists()

    def is_done(self, name: str, metrics: Sequence[str] = ()) -> bool:
        if not self.path(name).exists():
            return False
        record = self.read(name)
        return bool(record["statistics"]) and set(metrics) <= set(record["metrics"])

    def write(
        self, name: str, about: Record, predictions: Mapping[Id, str], data: PreparedData, metrics: Sequence[str]
    ) -> None:
        """Score a run's predictions. The record comes last, and marks the trial as done."""
        scores = score(about["task"], predictions, data, metrics)
        criterion = about["criterion"]
        each = {criterion: list(scores.each(criterion).values())} if criterion in scores.values else {}
        write_json(self.predictions_path(name), {"ids": list(predictions), "texts": list(predictions.values()), **each})
        # Two runs may leave out as many photos, and yet not the same ones.
        items = short_digest(list(scores.ids)) if about["left_out"] else ""
        self._add(name, {"format": FORMAT, "mia": __version__, **about, "items": items}, scores, metrics)

    def add_scores(self, name: str, data: PreparedData, metrics: Sequence[str]) -> None:
        """Those that the record lacks, from the stored predictions. This needs no run."""
        if self.is_done(name, metrics):
            return
        record = self.read(name)
        lacking = [metric for metric in metrics if metric not in record["metrics"]]
        self._add(name, record, score(record["task"], self.predictions(name), data, lacking), lacking)

    def add_ten_answers(self, name: str, data: PreparedData, voted: Sequence[Question]) -> None:
        """The official VQA accuracy, on those questions that `voted` has people's answers for."""
        predictions = self.predictions(name)
        scores = with_ten_answers(score("vqa", predictions, data, ()), predictions, voted)
        self._add(name, self.read(name), replace(scores, measures=[scores.measure(TEN_ANSWERS)]), ())

    def _add(self, name: str, record: Record, scores: Scores, metrics: Sequence[str]) -> None:
        figures = {measure.key: json_number(measure.value * measure.scale) for measure in scores.measures}
        kept = [block for block in record.get("statistics", ()) if block["scores"].keys().isdisjoint(scores.values)]
        added = {
            "metrics": [*record.get("metrics", ()), *metrics],
            scores.unit: len(scores.ids),
            "test": record.get("test", {}) | {key: value and round(value, 3) for key, value in figures.items()},
            "statistics": [*kept, *pack(map(scores.measure, scores.values))],
        }
        write_json(self.path(name), record | added, indent=1)


def metrics_to_score(own: Sequence[str], chosen: Sequence[str] | None) -> list[str]:
    """Those `chosen` for the command, or else the table's `own`, which do without METEOR if it is not installed."""
    names = listed(chosen or own)
    if "meteor" in names and not chosen:
        try:
            check_metrics(["meteor"])
        except InputError as error:
            log.warning("The tables leave out METEOR, which the same command can add later with no training: %s", error)
            names.remove("meteor")
    check_metrics(names)
    return names


def rescore(
    summaries: Sequence[Mapping[str, Any]],
    out: Path,
    data: PreparedData,
    metrics: Sequence[str] | None,
    voted: Sequence[Question],
) -> None:
    """From the stored predictions, give the records of `data` the `metrics` that they lack, by default their tables'.

    Records of answers get the official accuracy on the `voted` questions.
    """
    records, is_of_data = Records(out), {}
    for summary in summaries:
        wanted = metrics_to_score(summary["metrics"], metrics) if summary["metrics"] else ()
        names = dict.fromkeys(name for row in summary["rows"] for name in row["planned"] if records.path(name).exists())
        for name, record in zip(names, map(records.read, names), strict=True):
            is_of_data[name] = record["data"] == data.fingerprint
            adds_votes = voted and record["task"] == "vqa"
            if not is_of_data[name] or (records.is_done(name, wanted) and not adds_votes):
                continue
            if not records.has_predictions(name):
                log.warning("%s gets no further scores, since %s is gone", name, records.predictions_path(name))
                continue
            log.info("Scoring %s", name)
            records.add_scores(name, data, wanted)
            if adds_votes:
                records.add_ten_answers(name, data, voted)
    if is_of_data and not any(is_of_data.values()):
        raise InputError(
            f"{data.folder}: no run of {out} was scored on this data set; name theirs, or leave out --data"
        )


def score(task: str, predictions: Mapping[Id, str], data: PreparedData, metrics: Sequence[str]) -> Scores:
    """The items come in the data set's order, which pairs one record's statistics with another's."""
    if task == "vqa":
        questions = [question for question in data.questions if question.id in predictions]
        return with_colours_and_counts(score_answers(questions, predictions), questions)
    references = {photo.id: data.captions[row] for row, photo in enumerate(data.photos) if photo.id in predictions}
    return score_captions(references, predictions, metrics, boxes=data.true_labels())


def pack(measures: Iterable[Measure]) -> list[dict[str, Any]]:
    """A block for each array of statistics, with the scores that it gives: BLEU's four share one."""
    names = {formula: name for name, formula in FORMULAS.items()}
    blocks: dict[int, dict[str, Any]] = {}
    for measure in measures:
        if id(measure.statistics) not in blocks:
            blocks[id(measure.statistics)] = {"scores": {}, **_pack_array(measure.statistics)}
        formula = {"formula": names[getattr(measure.aggregate, "func", measure.aggregate)], "scale": measure.scale}
        blocks[id(measure.statistics)]["scores"][measure.key] = formula | getattr(measure.aggregate, "keywords", {})
    return list(blocks.values())


def unpack(blocks: Sequence[Mapping[str, Any]], key: str) -> Measure | None:
    """The score `key`, if the blocks hold it."""
    for block in blocks:
        if key in block["scores"]:
            options = dict(block["scores"][key])
            formula, scale = FORMULAS[options.pop("formula")], options.pop("scale")
            return Measure(key, _unpack_array(block), "", partial(formula, **options), scale=scale)
    return None


def _pack_array(values: np.ndarray) -> dict[str, Any]:
    """Whole numbers of four bytes. Like bytes of a column stand together, which halves what is left of them."""
    decimals = 0 if (values == values.round()).all() else _DECIMALS
    whole = (values.T * 10**decimals).round().astype("<i4", order="C")
    packed = lzma.compress(whole.view(np.uint8).reshape(-1, 4).T.tobytes())
    return {"shape": list(values.shape), "decimals": decimals, "values": base64.b64encode(packed).decode()}


def _unpack_array(block: Mapping[str, Any]) -> np.ndarray:
    items, columns = block["shape"]
    if not 0 < items * columns <= _MOST_NUMBERS:
        raise ValueError(f"they must be from 1 to {_MOST_NUMBERS:,} numbers")
    planes = lzma.LZMADecompressor().decompress(base64.b64decode(block["values"]), 4 * items * columns)
    whole = np.frombuffer(planes, np.uint8).reshape(4, -1).T.copy().view("<i4")
    return whole.reshape(columns, items).T / 10.0 ** block["decimals"]
