"""One self-contained page for all the tables of a folder: figures, plots of the differences, and sample photos."""

from pathlib import Path
from typing import Any

from mia.api import Model, load
from mia.data.dataset import PreparedData
from mia.data.photos import open_photo
from mia.errors import InputError, log
from mia.experiments.figures import plot_gains, saved
from mia.experiments.rendering import cells, method
from mia.experiments.results import Results
from mia.explain.explanation import explain_stored
from mia.explain.pages import as_address, render
from mia.files import locked, read_json, write_text
from mia.runs.run import WEIGHTS_NAME

SAMPLES = 4


def write_report(out: Path, data: PreparedData) -> Path:
    tables = []
    for results in Results.in_folder(out):
        figure = plot_gains(results)
        tables.append(
            {
                **results.summary,
                "cells": cells(results),
                "method": method(results),
                "findings": results.findings(),
                "plot": figure and as_address(saved(figure, "png"), "png"),
                "samples": samples_of(results, out, data),
            }
        )
    with locked(out / "tables", wait=True):
        write_text(out / "report.html", render("report.html", tables=tables))
    return out / "report.html"


def samples_of(results: Results, out: Path, data: PreparedData, count: int = SAMPLES) -> list[dict[str, Any]]:
    """Test photos at even steps, none picked for its looks, with each system's first seed."""
    rows = [row for row in results.rows if row.runs and row.records[0]["data"] == data.fingerprint]
    if not rows or data.images_dir is None or not data.images_dir.is_dir():
        return []
    predictions = {row.label: read_json(out / "predictions" / f"{row.runs[0]}.json") for row in rows}
    ids = predictions[rows[0].label]["ids"]
    shown = _model_to_show([out / "runs" / row.runs[0] for row in rows])
    questions = {question.id: question for question in data.questions} if "questions" in rows[0].records[0] else {}
    photo_rows = {photo.id: row for row, photo in enumerate(data.photos)}
    samples = []
    for at in range(0, len(ids), max(1, -(-len(ids) // count))):
        question = questions.get(ids[at])
        row = question.photo if question else photo_rows[ids[at]]
        try:
            photo = open_photo(data.images_dir / data.photos[row].file_name)
            explanation = shown and explain_stored(shown, data, row, photo, question.text if question else None)
        except InputError as error:
            log.warning("The report leaves out a sample: %s", error)
            continue
        samples.append(
            {
                "photo": photo,
                "reference": f"{question.text} {question.main_answer}" if question else data.captions[row][0],
                "texts": {label: found["texts"][at] for label, found in predictions.items()},
                "explanation": explanation,
                "explained": shown and next(row.label for row in rows if row.runs[0] == shown.run.folder.name),
            }
        )
    return samples


def _model_to_show(folders: list[Path]) -> Model | None:
    """The first run with MIA, or else with the adapter, or else the first, of those whose weights were kept."""
    kept = [folder for folder in folders if (folder / WEIGHTS_NAME).exists()]
    return (
        load(min(kept, key=lambda folder: ("-mia-" not in folder.name, "-adapter-" not in folder.name)))
        if kept
        else None
    )
