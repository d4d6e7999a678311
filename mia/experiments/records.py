"""What an experiment keeps of a run: a small record, which is all that tables need, and the test predictions."""

import lzma
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mia.data.dataset import PreparedData
from mia.data.records import Id, Question
from mia.errors import InputError
from mia.experiments.packing import pack, unpack
from mia.files import read_json, read_versioned, write_json
from mia.metrics import Scores, score_answers, score_captions
from mia.metrics.scores import Measure, json_number
from mia.metrics.vqa import TEN_ANSWERS, with_ten_answers
from mia.version import __version__

FORMAT = 1
Record = dict[str, Any]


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
        return read_versioned(self.path(name), "record", FORMAT)

    def measure(self, name: str, key: str) -> Measure | None:
        """None if the record has no statistics for that score."""
        record = self.read(name)
        try:
            return unpack(record.get("statistics", ()), key)
        except (KeyError, TypeError, ValueError, lzma.LZMAError) as error:
            raise InputError(f"{self.path(name)}: the statistics of {key} are damaged ({error})") from error

    def has_predictions(self, name: str) -> bool:
        return self.path(name).exists() and self.predictions_path(name).exists()

    def is_done(self, name: str, metrics: Sequence[str] = ()) -> bool:
        record = self.read(name) if self.path(name).exists() else {}
        return "statistics" in record and set(metrics) <= set(record["metrics"])

    def write(
        self, name: str, about: Record, predictions: Mapping[Id, str], data: PreparedData, metrics: Sequence[str]
    ) -> None:
        """Score a run's predictions. The record comes last, and marks the trial as done."""
        scores = _score(about["task"] == "vqa", predictions, data, metrics)
        criterion = about["criterion"]
        each = {criterion: list(scores.each(criterion).values())} if criterion in scores.values else {}
        write_json(self.predictions_path(name), {"ids": list(predictions), "texts": list(predictions.values()), **each})
        self._add(name, {"format": FORMAT, "mia": __version__, **about}, scores, metrics)

    def add_scores(self, name: str, data: PreparedData, metrics: Sequence[str]) -> None:
        """Those that the record lacks, from the stored predictions. This needs no run."""
        if self.is_done(name, metrics):
            return
        record = self.read(name)
        if "statistics" not in record:
            record["metrics"] = []
        lacking = [metric for metric in metrics if metric not in record["metrics"]]
        self._add(name, record, _score("questions" in record, self._predictions(name), data, lacking), lacking)

    def add_ten_answers(self, name: str, data: PreparedData, voted: Sequence[Question]) -> None:
        """The official VQA accuracy, on those test questions that `voted` has people's answers for."""
        predictions = self._predictions(name)
        scores = with_ten_answers(_score(True, predictions, data, ()), predictions, voted)
        self._add(name, self.read(name), replace(scores, measures=[scores.measure(TEN_ANSWERS)]), ())

    def _predictions(self, name: str) -> dict[Id, str]:
        items = read_json(self.predictions_path(name))
        return dict(zip(items["ids"], items["texts"], strict=True))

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


def _score(answers: bool, predictions: Mapping[Id, str], data: PreparedData, metrics: Sequence[str]) -> Scores:
    """The items come in the data set's order, which pairs one record's statistics with another's."""
    if answers:
        return score_answers([question for question in data.questions if question.id in predictions], predictions)
    references = {photo.id: data.captions[row] for row, photo in enumerate(data.photos) if photo.id in predictions}
    return score_captions(references, predictions, metrics, boxes=data.true_labels())
