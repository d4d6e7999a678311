"""A grid that needs no weights: each cell's colours, edge directions and place. Made for drawn shapes."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from mia.data.records import Regions
from mia.extractors.base import GRID, Extractor, grid_boxes

CELL = 16
SIDE = GRID * CELL
COLOUR_LEVELS = 4
COLOURS = COLOUR_LEVELS**3
DIRECTIONS = 16
FAINTEST_EDGE = 0.04


class Pixels(Extractor):
    """Histograms of each cell and of its surroundings, which take in the whole of a shape; then its row and column."""

    dim = 2 * (COLOURS + DIRECTIONS) + 2 * GRID

    def extract(self, photos: Sequence[Image.Image]) -> list[Regions]:
        return [Regions(_describe_cells(photo), grid_boxes()) for photo in photos]


def _describe_cells(photo: Image.Image) -> np.ndarray:
    pixels = np.asarray(photo.resize((SIDE, SIDE), Image.Resampling.BILINEAR), np.float32) / 255
    colours, edges = _colour_shares(pixels), _edge_lengths(pixels)
    rows, columns = np.divmod(np.arange(GRID * GRID), GRID)
    one_hot = np.eye(GRID)
    # Square roots keep a small shape from being drowned by its background.
    histograms = np.sqrt(np.hstack([colours, edges, _with_surroundings(colours), _with_surroundings(edges)]))
    return np.hstack([2 * histograms, one_hot[rows], one_hot[columns]])


def _colour_shares(pixels: np.ndarray) -> np.ndarray:
    levels = np.minimum(pixels * COLOUR_LEVELS, COLOUR_LEVELS - 1).astype(np.int64)
    bins = levels @ [COLOUR_LEVELS**2, COLOUR_LEVELS, 1]
    return _cell_histograms(bins, np.ones(bins.shape), COLOURS) / CELL**2


def _edge_lengths(pixels: np.ndarray) -> np.ndarray:
    """How much edge runs in each direction, whatever its contrast, from Di Zenzo's colour gradient."""
    down, across = np.gradient(pixels, axis=(0, 1))
    xx, yy, xy = (np.einsum("ijc,ijc->ij", a, b) for a, b in ((across, across), (down, down), (across, down)))
    bins = np.rint(np.arctan2(2 * xy, xx - yy) / (2 * np.pi) * DIRECTIONS).astype(np.int64) % DIRECTIONS
    strength = np.clip(np.sqrt(xx + yy) / FAINTEST_EDGE - 1, 0, 1)
    return _cell_histograms(bins, strength, DIRECTIONS) / (2 * CELL)


def _cell_histograms(bins: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """[49, count]: the sum of the weights [SIDE, SIDE] that fall in each bin of each cell."""
    cell = np.arange(SIDE) // CELL
    slots = (cell[:, None] * GRID + cell) * count + bins
    return np.bincount(slots.ravel(), weights.ravel(), GRID * GRID * count).reshape(-1, count)


def _with_surroundings(cells: np.ndarray) -> np.ndarray:
    """Each cell's histogram plus half of each neighbour's and a quarter of each diagonal one's."""
    blur = np.eye(GRID) + (np.eye(GRID, k=1) + np.eye(GRID, k=-1)) / 2
    return np.kron(blur, blur) @ cells
