"""Each test item's score statistics as a few kilobytes of JSON, from which any interval can be worked out again."""

import base64
import lzma
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from mia.metrics.bias import mean_over_objects, ratio_gap
from mia.metrics.bleu import bleu
from mia.metrics.meteor import meteor
from mia.metrics.scores import Measure, ratio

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
