"""What shows a data set's photos: one page for all the tables of a folder, and the figure of MIA's alignments."""

from pathlib import Path
from typing import Any

from mia.api import Model, load
from mia.data.dataset import PreparedData
from mia.errors import InputError, log
from mia.experiments.figures import WIDTH, new_figure, plot_gains, saved, styled, write_figure
from mia.experiments.records import Records
from mia.experiments.rendering import cells, method
from mia.experiments.results import Results
from mia.explain.explanation import explain_stored
from mia.explain.pictures import TILE, as_address, concept_tiles, render, thumbnail
from mia.files import locked, write_text
from mia.metrics.scores import one_line
from mia.models.hosts.recipe import PRETRAINED
from mia.runs.run import WEIGHTS_NAME, Run

SAMPLES, CONCEPTS = 4, 5


def write_report(out: Path, data: PreparedData) -> Path:
    tables = []
    for results in Results.in_folder(out):
        figure = plot_gains(results)
        tables.append(
            {
                **results.summary,
                "cells": cells(results),
                "method": str(method(results)),
                "findings": results.findings(),
                "plot": figure and as_address(saved(figure, "png"), "png"),
                "samples": samples_of(results, out, data),
            }
        )
    with locked(out / "tables", wait=True):
        write_text(out / "report.html", render("report.html", tables=tables))
    return out / "report.html"


def write_alignments(results: Results, out: Path, data: PreparedData) -> None:
    """On the first sample. There is none without the photos, or without a run that has MIA or the adapter."""
    sample = next(iter(samples_of(results, out, data, count=1)), {})
    if not ((seen := sample.get("explanation")) and seen.iterations):
        return
    rows = [concept_tiles(seen, maps, CONCEPTS) for maps in seen.iterations]
    with styled():
        tile = min(2, seen.photo.height / seen.photo.width) * WIDTH / (CONCEPTS + 1)
        figure = new_figure(0.55 + tile * len(rows))
        figure.suptitle(one_line(f"{sample['explained']}: {seen.question or ''} “{seen.text}”"), fontsize=9, wrap=True)
        grid = figure.subplots(len(rows), CONCEPTS + 1, squeeze=False)
        for axes in grid.flat:
            axes.set(xticks=[], yticks=[], frame_on=False)
        grid[0, 0].imshow(thumbnail(seen.photo, 2 * TILE))
        for number, (row, tiles) in enumerate(zip(grid, rows, strict=True), 1):
            row[1].set_ylabel(f"Iteration {number}")
            for axes, (concept, picture, _) in zip(row[1:], tiles, strict=False):
                axes.imshow(picture)
                axes.set_title(one_line(concept) if number == 1 else "", fontsize=9)
    write_figure(figure, "alignments", results, out)


def samples_of(results: Results, out: Path, data: PreparedData, count: int = SAMPLES) -> list[dict[str, Any]]:
    """Scored photos at even steps, none picked for its looks, with each system's first seed."""
    records = Records(out)
    rows = [row for row in results.rows if row.runs and row.records[0]["data"] == data.fingerprint]
    predictions = {row.label: records.predictions(row.runs[0]) for row in rows if records.has_predictions(row.runs[0])}
    if not predictions or data.images_dir is None or not data.images_dir.is_dir():
        return []
    ids = [id_ for id_ in next(iter(predictions.values())) if all(id_ in own for own in predictions.values())]
    suffix = f"-{results.summary['split']}"
    explained, model = _model_to_show({row.label: out / "runs" / row.runs[0].removesuffix(suffix) for row in rows})
    model = None if data.box_fault else model  # its attention would be drawn in the wrong places
    questions = {question.id: question for question in data.questions} if rows[0].records[0]["task"] == "vqa" else {}
    photo_rows = {photo.id: row for row, photo in enumerate(data.photos)}
    samples = []
    for id_ in ids[:: max(1, -(-len(ids) // count))]:
        question = questions.get(id_)
        row = question.photo if question else photo_rows[id_]
        try:
            photo = data.open_photo(row)
            explanation = model and explain_stored(model, data, row, photo, question.text if question else None)
        except InputError as error:
            log.warning("The report leaves out a sample: %s", error)
            continue
        samples.append(
            {
                "photo": photo,
                "reference": f"{question.text} {question.main_answer}" if question else data.captions[row][0],
                "texts": {label: own[id_] for label, own in predictions.items()},
                "explanation": explanation,
                "explained": explained,
            }
        )
    return samples


def _model_to_show(folders: dict[str, Path]) -> tuple[str, Model | None]:
    """The first row with MIA, or else with the adapter, or else the first, of those whose weights were kept."""
    if not (kept := {label: folder.name for label, folder in folders.items() if (folder / WEIGHTS_NAME).exists()}):
        return "", None
    label = min(kept, key=lambda label: ("-mia-" not in kept[label], "-adapter-" not in kept[label]))
    return ("", None) if Run.open(folders[label]).recipe["model"] == PRETRAINED else (label, load(folders[label]))
