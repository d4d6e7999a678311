import json

import numpy as np
import pytest
from PIL import Image

from mia.data_prep.scenes import draw_scenes
from mia.extractors import open_extractor


def test_a_plain_photo_has_one_colour_no_edges_and_its_places():
    (regions,) = open_extractor("pixels")([Image.new("RGB", (300, 200), "red")])
    cell = regions.values[1 * 7 + 4]
    # Red is bin 3 * 16 of 64. The surroundings weigh 1 + 4/2 + 4/4 = 4 cells. Histograms are 2 * sqrt(share).
    assert {int(at): float(cell[at]) for at in cell.nonzero()[0]} == {48: 2, 80 + 48: 4, 160 + 1: 1, 167 + 4: 1}


@pytest.fixture(scope="module")
def cells_and_shapes(tmp_path_factory):
    """The features of the cell at the centre of each drawn shape, and what that shape is."""
    folder = draw_scenes(tmp_path_factory.mktemp("scenes"), 200)
    instances, graphs = (json.loads((folder / name).read_text()) for name in ("instances.json", "graphs.json"))
    photos = [Image.open(folder / "images" / image["file_name"]) for image in instances["images"]]
    grids = [regions.values.reshape(7, 7, -1) for regions in open_extractor("pixels")(photos)]
    cells = []
    for instance in instances["annotations"]:
        x, y, width, height = instance["bbox"]
        cells.append(grids[instance["image_id"] - 1][(y + height // 2) // 32, (x + width // 2) // 32])
    shapes = [(shape["label"], *shape["attributes"]) for graph in graphs for shape in graph["objects"]]
    return np.array(cells, float), np.array(shapes)


@pytest.mark.parametrize("column", range(3), ids=["kind", "size", "colour"])
def test_a_linear_map_reads_unseen_shapes_from_one_cell(cells_and_shapes, column):
    cells, shapes = cells_and_shapes
    names, truth = np.unique(shapes[:, column], return_inverse=True)
    seen, unseen = cells[:300], cells[300:]
    ridge = np.linalg.solve(seen.T @ seen + np.eye(seen.shape[1]), seen.T @ np.eye(len(names))[truth[:300]])
    assert ((unseen @ ridge).argmax(1) == truth[300:]).mean() > 0.9
