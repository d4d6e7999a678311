"""A table's files, as Markdown, LaTeX, CSV and JSON. Labels are users' text, and stay text in each."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mia.experiments.figures import FORMATS, figure_paths
from mia.experiments.records import Record, Records
from mia.experiments.results import SEEDS_FOR_A_VERDICT, Results, Row, Summary, read_summary, summaries_in
from mia.files import StrPath, locked, write_json, write_text
from mia.metrics.scores import one_line
from mia.outputs import Output, inert

#: Every release's report has begun so, which tells it from a page of the user's in a folder that has been moved.
_OPENING = b'<h1>Results</h1>\n<p class="note">A gain is a difference from a row\'s baseline'
_HEADINGS = {"Bleu_1": "BLEU-1", "Bleu_4": "BLEU-4", "ROUGE_L": "ROUGE-L", "minutes": "Minutes"}
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "[": "{[}",
    "]": "{]}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "→": r"$\to$",
    "*": "{*}",
    "“": "``",
    "”": "''",
}


def cells(results: Results) -> list[list[str]]:
    """The heading and the rows, as text."""
    criterion = results.summary["criterion"]
    # A column that no run defines, such as yes/no on a set without such questions, says nothing.
    columns = [key for key in results.columns if results.defines(key) or key == criterion]
    # Beside the whole of SPICE_approx, its parts need no prefix.
    prefix = "SPICE_approx_" if "SPICE_approx" in columns else ""
    headings = [_HEADINGS.get(key, key).removeprefix(prefix) for key in columns]
    published = _published(results)
    first = "System" if results.split == "test" else f"System ({results.split} split)"
    rows = [
        [first, *headings, f"{criterion} gain [95%]", *(f"Published {_HEADINGS.get(key, key)}" for key in published)]
    ]
    for row in results.rows:
        gain = results.differences.get((row.label, row.baseline), "")
        theirs = (f"{figures[row.label]:.1f}" if row.label in figures else "" for figures in published.values())
        rows.append([_label(row, results), *(_figure(row, key) for key in columns), str(gain), *theirs])
    return [list(row) for row in zip(*(column for column in zip(*rows, strict=True) if any(column[1:])), strict=True)]


def _published(results: Results) -> dict[str, dict[str, float]]:
    """By score, and then by label."""
    found: dict[str, dict[str, float]] = {}
    for row in (row for row in results.rows if row.published is not None):
        own: Any = (
            row.published if isinstance(row.published, Mapping) else {results.summary["criterion"]: row.published}
        )
        for key, figure in own.items():
            found.setdefault(key, {})[row.label] = figure
    return found


def _label(row: Row, results: Results) -> str:
    seeds = results.summary["seeds"]
    unfinished = "" if len(row.runs) in (0, seeds) else f" ({len(row.runs)} of {seeds} seeds)"
    return row.label + unfinished + (row.left_out and f" (without {row.left_out})")


def _figure(row: Row, column: str) -> str:
    mean, spread = row.figure(column)
    if not row.runs:
        return "failed" if row.failed else "not run"
    if mean is None:
        return "undefined" if row.has(column) else "not scored"
    digits = 2 if "ratio" in column.lower() else 1
    return f"{mean:.{digits}f}" + ("" if spread is None else f" ± {spread:.{digits}f}")


@dataclass(frozen=True)
class Method:
    """What a table's figures are, and how small a difference they could show. Any part but the first may be empty."""

    seeds: str
    scored_on: str
    keys: str
    machines: str
    caveats: str
    power: str

    def __str__(self) -> str:
        opening = ", on ".join(filter(None, [self.seeds, self.scored_on]))
        keys, machines = self.keys and f"Keys: {self.keys}.", self.machines and f"Trained on {self.machines}."
        return " ".join(filter(None, [f"{opening}.", keys, machines, self.caveats, self.power]))


def method(results: Results) -> Method:
    summary = results.summary
    records = [record for row in results.rows for record in row.records]
    unit = "questions" if any(record["task"] == "vqa" for record in records) else "images"
    counts = " or ".join(dict.fromkeys(f"{record[unit]:,}" for record in records))
    caveats = []
    if results.split != "test":
        caveats.append("The same split chose each run's epoch, so expect lower scores on new data.")
    if len({items for row in results.rows for items in row.scored_on}) > 1:
        caveats.append("The rows were not all scored on the same photos, and only those that were are compared.")
    return Method(
        seeds="One seed" if summary["seeds"] == 1 else f"Mean ± standard deviation of {summary['seeds']} seeds",
        scored_on=f"{counts} {results.split} {unit}; features: {records[0]['features']}" if records else "",
        keys=" ".join(f"{key}={value}" for key, value in summary["keys"].items()),
        machines="; ".join(dict.fromkeys(map(_machine, records))),
        caveats=" ".join(caveats),
        power=_power(results),
    )


def _machine(record: Record) -> str:
    jobs = record["jobs"]
    return record["training"]["hardware"].removeprefix("1 x ") + (f", {jobs} runs at a time" if jobs > 1 else "")


def _power(results: Results) -> str:
    if not (sizes := sorted(interval.detectable for interval in results.differences.values())):
        return ""
    size = " to ".join(dict.fromkeys(f"{size:.1f}" for size in (sizes[0], sizes[-1])))
    but = "; the luck of training would add to that" if results.summary["seeds"] < SEEDS_FOR_A_VERDICT else ""
    return f"A true difference of {size} in {results.summary['criterion']} would show four times in five{but}."


def _findings(results: Results, escaped: Callable[[str], str], bold: str) -> Iterator[str]:
    """Only the verdicts are bold."""
    for question, verdicts in results.findings():
        answers = (f"{bold.format(verdict)} for {escaped(pairs)}." for verdict, pairs in verdicts.items())
        yield " ".join([escaped(question), *answers])


def as_markdown(results: Results) -> str:
    title = in_markdown(results.summary["title"])
    about = in_markdown(f"{method(results)} {results.summary['note']}".strip())
    return "\n\n".join(filter(None, [f"## {title}", markdown_table(results), about, markdown_claims(results)])) + "\n"


def markdown_table(results: Results) -> str:
    table = [[in_markdown(cell) for cell in row] for row in cells(results)]
    widths = [max(3, *map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    rows = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in table)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def markdown_claims(results: Results) -> str:
    return "\n".join(f"- {line}" for line in _findings(results, in_markdown, "**{}**"))


def in_markdown(text: str) -> str:
    # An underscore inside a word and brackets with no target are no markup.
    return re.sub(r"[\\`*<>|&$~]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[])", r"\\\g<0>", one_line(text))


def as_latex(results: Results) -> str:
    """A tabular for the booktabs package."""
    heading, *rows = ([_in_latex(cell) for cell in row] for row in cells(results))
    lines = [r"\toprule", " & ".join(heading) + r" \\", r"\midrule", *(" & ".join(row) + r" \\" for row in rows)]
    return "\n".join([rf"\begin{{tabular}}{{l{'r' * (len(heading) - 1)}}}", *lines, r"\bottomrule", "\\end{tabular}\n"])


def claims_as_latex(results: Results) -> str:
    """Apart from the tabular, so that one can still be scaled or boxed."""
    items = [rf"\item {line}" for line in _findings(results, _in_latex, r"\textbf{{{}}}")]
    return "\n".join([r"\begin{itemize}", *items, "\\end{itemize}\n"]) if items else ""


def _in_latex(text: str) -> str:
    return one_line(text).translate(str.maketrans(_LATEX))


def as_csv(results: Results) -> str:
    file, columns = io.StringIO(), results.columns
    writer = csv.writer(file)
    figures = [inert(name) for key in columns for name in (key, f"{key}_sd")]
    last = ["baseline", "gain", "gain_low", "gain_high", "published", "split", "left_out"]
    others = _published(results)
    of_criterion = others.pop(results.summary["criterion"], {})
    writer.writerow(["system", "seeds", *figures, *last, *(f"published_{key}" for key in others)])
    for row in results.rows:
        values = [value and round(value, 3) for key in columns for value in row.figure(key)]
        gain = results.differences.get((row.label, row.baseline), (None,) * 3)[:3]
        about = [of_criterion.get(row.label), results.summary["split"], row.left_out]
        about += [own.get(row.label) for own in others.values()]
        writer.writerow([inert(row.label), len(row.runs), *values, inert(row.baseline), *gain, *about])
    return file.getvalue()


_RENDERINGS = {".md": as_markdown, ".tex": as_latex, "-claims.tex": claims_as_latex, ".csv": as_csv}


def check_files(name: str, out: Path, inputs: Sequence[StrPath | None] = (), *, report: bool, force: bool) -> None:
    """Refuse to replace files of the user's. Those that are named after a stored table are that table's."""
    folder, page, paths = out / "tables", out / "report.html", []
    if name not in (summary["name"] for summary in summaries_in(out)):
        paths += [folder / f"{name}{suffix}" for suffix in (".json", *_RENDERINGS)]
        paths += [path for kind in FORMATS for path in folder.glob(f"*.{kind}") if path.name.rpartition("-")[0] == name]
    if report and not (page.is_file() and _OPENING in page.read_bytes()):
        paths.append(page)
    for path in paths:
        Output(path, "experiment", inputs=inputs, force=force)


def write_table(summary: Summary, out: Path) -> Results:
    results, folder = Results.of(summary, Records(out)), out / "tables"
    with locked(folder, wait=True):
        earlier = read_summary(path := folder / f"{summary['name']}.json")
        if earlier and [row["runs"] for row in earlier["rows"]] != [row.runs for row in results.rows]:
            for figure in figure_paths(earlier, out):  # they show other runs, and may not all be drawn again
                figure.unlink(missing_ok=True)
        write_json(path, results.summary, indent=1)
        for suffix, render in _RENDERINGS.items():
            write_text(folder / f"{summary['name']}{suffix}", render(results))
    return results
