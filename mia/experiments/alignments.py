"""MIA's alignments on a test photo, as a figure: the regions that each concept gathers, iteration by iteration."""

from pathlib import Path

from mia.data.dataset import PreparedData
from mia.experiments.figures import WIDTH, new_figure, styled, write_figure
from mia.experiments.report import samples_of
from mia.experiments.results import Results
from mia.explain.pictures import TILE, concept_tiles, thumbnail
from mia.metrics.scores import one_line

CONCEPTS = 5


def write_alignments(results: Results, out: Path, data: PreparedData) -> None:
    """On the first test photo. There is none without the photos, or without a run that has MIA or the adapter."""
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
