"""Figures for a paper, from a table's records: gains, the score against a key that varies, and learning curves."""

import io
import itertools
import math
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from mia.experiments.design import as_name
from mia.experiments.results import FAILS, HOLDS, NOISE, SEEDS_FOR_A_VERDICT, Interval, Results, Row, Summary
from mia.files import locked, written_aside
from mia.metrics.scores import one_line

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMATS = ("pdf", "svg", "png")
WIDTH = 6.5  # inches: the text of a page
#: Okabe and Ito's, which the colour-blind can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "osD^v"
_BY_VERDICT = {HOLDS: COLOURS[0], FAILS: COLOURS[1], NOISE: "#555555"}
_STYLE = {
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.markersize": 4,
    "lines.linewidth": 1.3,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    # Labels are users' text. Publishers refuse Type 3 fonts. The same records give the same file.
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "mia",
}
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
_LONGEST_LINE, _MOST_CURVES = 44, 35


def styled() -> Any:
    """Draw inside this context. It changes nothing for the user's own plots."""
    from matplotlib import rc_context

    return rc_context(_STYLE)


def new_figure(height: float, width: float = WIDTH) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height))


def saved(figure: "Figure", kind: str) -> bytes:
    file = io.BytesIO()
    with styled(), warnings.catch_warnings(action="ignore", category=UserWarning):  # letters that the font lacks
        figure.savefig(file, format=kind, dpi=200, metadata=_UNDATED.get(kind))
    return file.getvalue()


def write_figures(results: Results, out: Path) -> None:
    for name, figure in [("gains", plot_gains(results)), ("curves", plot_curves(results)), *plot_sweeps(results)]:
        if figure:
            write_figure(figure, name, results, out)


def write_figure(figure: "Figure", name: str, results: Results, out: Path) -> None:
    with locked(out / "tables", wait=True):
        for kind in FORMATS:
            with written_aside(_path(results.summary, out, name, kind)) as aside:
                aside.write_bytes(saved(figure, kind))


def figure_paths(summary: Summary, out: Path) -> list[Path]:
    """Of every figure that a table may have."""
    names = {"gains", "curves", "alignments", *(as_name(key) for row in summary["rows"] for key in row["keys"])}
    return [_path(summary, out, name, kind) for name in sorted(names) for kind in FORMATS]


def _path(summary: Summary, out: Path, name: str, kind: str) -> Path:
    return out / "tables" / f"{summary['name']}-{name}.{kind}"


def plot_gains(results: Results) -> "Figure | None":
    """Each difference in the criterion, with its interval."""
    if not results.differences:
        return None
    labels = [_wrapped(f"{first}  vs  {second}") for first, second in results.differences]
    with styled():
        figure = new_figure(0.8 + 0.18 * len(labels) * (1 + max(label.count("\n") for label in labels) * 0.9 + 0.4))
        axes = figure.subplots()
        draw_intervals(axes, labels, list(results.differences.values()))
        seeds = min(interval.seeds for interval in results.differences.values())
        unsure = f"\nHollow: fewer than {SEEDS_FOR_A_VERDICT} seeds" if seeds < SEEDS_FOR_A_VERDICT else ""
        axes.set_xlabel(f"Gain in {results.split} {results.summary['criterion']}, with its 95% interval{unsure}")
    return figure


def draw_intervals(axes: "Axes", labels: Sequence[str], intervals: Sequence[Interval]) -> None:
    """A line each, from the top down: blue above 0, red below it, and grey where there is no telling."""
    for line, interval in enumerate(intervals):
        colour = _BY_VERDICT.get(interval.verdict(), _BY_VERDICT[NOISE])
        face = colour if interval.seeds >= SEEDS_FOR_A_VERDICT else "white"
        axes.plot([interval.low, interval.high], [line, line], color=colour)
        axes.plot(interval.difference, line, "o", color=colour, markerfacecolor=face, markersize=5)
        place: dict[str, Any] = {
            "xycoords": axes.get_yaxis_transform(),
            "xytext": (28, 0),
            "textcoords": "offset points",
        }
        axes.annotate(f"{interval.difference:+z.1f}", (1, line), ha="right", va="center", **place)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x", color="#e5e5e5")


def plot_curves(results: Results) -> "Figure | None":
    """The loss and the validation score by epoch: the mean over seeds, in a band from the lowest to the highest."""
    from matplotlib.ticker import MaxNLocator

    rows = [row for row in results.rows if row.records and all(record["curves"] for record in row.records)]
    if not 0 < len(rows) <= _MOST_CURVES:
        return None
    with styled():
        figure = new_figure(2.5 + 0.2 * math.ceil(len(rows) / 2))
        names = {"loss": "Training loss", "validation": f"Validation {rows[0].records[0]['criterion']}"}
        for axes, (curve, name) in zip(figure.subplots(1, 2), names.items(), strict=True):
            lines = [_draw_curve(axes, row, curve, _look(number)) for number, row in enumerate(rows)]
            axes.set(xlabel="Epoch", ylabel=name)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        figure.legend(lines, [_wrapped(row.label) for row in rows], loc="outside lower center", ncols=2)
    return figure


def _draw_curve(axes: "Axes", row: Row, curve: str, look: Mapping[str, Any]) -> Any:
    seeds = defaultdict(list)
    for record in row.records:
        for epoch, value in record["curves"][curve].items():
            seeds[int(epoch)].append(value)
    epochs = sorted(seeds)
    low, mean, high = ([of(seeds[epoch]) for epoch in epochs] for of in (min, fmean, max))
    axes.fill_between(epochs, low, high, color=look["color"], alpha=0.15, linewidth=0)
    return axes.plot(epochs, mean, **look)[0]


def plot_sweeps(results: Results) -> Iterator[tuple[str, "Figure"]]:
    """For each number, such as iterations, in which alone some rows differ: the criterion against it."""
    criterion = results.summary["criterion"]
    rows = [row for row in results.rows if row.figure(criterion)[0] is not None]
    if len({items for row in rows for items in row.scored_on}) > 1:
        return
    for key in dict.fromkeys(key for row in rows for key in row.keys):
        alike: dict[tuple[str, ...], dict[float, Row]] = defaultdict(dict)
        for row in rows:
            if (number := _number(row.keys.get(key))) is not None:
                alike[row.recipe, *(f"{k}={v}" for k, v in row.keys.items() if k != key)][number] = row
        if series := {settings: points for settings, points in alike.items() if len(points) > 1}:
            baselines = {row.baseline for points in series.values() for row in points.values()}
            levels = [row for row in rows if row.label in baselines and key not in row.keys]
            yield as_name(key), _plot_sweep(key, results, series, levels)


def _plot_sweep(
    key: str, results: Results, series: Mapping[tuple[str, ...], Mapping[float, Row]], levels: Sequence[Row]
) -> "Figure":
    """`levels` are the baselines that have no such key. Bars and bands are a standard deviation over seeds."""
    criterion, shared = results.summary["criterion"], set.intersection(*map(set, series))
    with styled():
        figure = new_figure(2.6 + 0.2 * math.ceil((len(series) + len(levels)) / 2), 4.5)
        axes = figure.subplots()
        for number, (settings, points) in enumerate(series.items()):
            means, spreads = zip(*(points[value].figure(criterion) for value in sorted(points)), strict=True)
            label = _wrapped(", ".join(setting for setting in settings if setting not in shared) or settings[0])
            bars = [spread or 0 for spread in spreads] if any(spreads) else None
            axes.errorbar(sorted(points), means, bars, capsize=2, label=label, **_look(number))
        for row, dashes in zip(levels, itertools.cycle(["--", ":", "-."])):
            mean, spread = (value or 0 for value in row.figure(criterion))
            axes.axhline(mean, color="#555555", linestyle=dashes, label=_wrapped(row.label))
            axes.axhspan(mean - spread, mean + spread, color="#555555", alpha=0.1, linewidth=0)
        values = sorted({value for points in series.values() for value in points})
        if values[0] > 0 and values[-1] >= 10 * values[0]:
            axes.set_xscale("log")
            axes.minorticks_off()
        axes.set_xticks(values, [f"{value:g}" for value in values])
        axes.set(xlabel=key, ylabel=f"{results.split.capitalize()} {criterion}")
        figure.legend(loc="outside lower center", ncols=2)
    return figure


def _look(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "marker": _MARKERS[number % len(_MARKERS)]}


def _number(value: Any) -> float | None:
    """A key's value may be text from the command line."""
    try:
        return float(str(value))
    except ValueError:
        return None


def _wrapped(label: str) -> str:
    """Two labels that do not fit on a line part between them."""
    parts = (
        [one_line(label)] if len(label) <= _LONGEST_LINE else one_line(label).replace("  vs  ", "\nvs  ").split("\n")
    )
    return "\n".join(textwrap.fill(part, _LONGEST_LINE, max_lines=3) for part in parts)
