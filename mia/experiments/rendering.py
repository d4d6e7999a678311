"""A table as Markdown, LaTeX and CSV. Labels are users' text, and stay text in each."""

import csv
import io
import re

from mia.experiments.intervals import SEEDS_FOR_A_VERDICT
from mia.experiments.records import Record
from mia.experiments.results import Results, Row
from mia.metrics.scores import one_line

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
}


def cells(results: Results) -> list[list[str]]:
    """The heading and the rows, as text."""
    criterion = results.summary["criterion"]
    # A column that no run defines, such as yes/no on a set without such questions, says nothing.
    columns = [key for key in results.columns if results.defines(key) or key == criterion]
    # Beside the whole of SPICE_approx, its parts need no prefix.
    prefix = "SPICE_approx_" if "SPICE_approx" in columns else ""
    headings = [_HEADINGS.get(key, key).removeprefix(prefix) for key in columns]
    rows = [["System", *headings, f"{criterion} gain [95%]", f"Published {criterion}"]]
    for row in results.rows:
        gain = results.differences.get((row.label, row.baseline), "")
        published = "" if row.published is None else f"{row.published:.1f}"
        rows.append([_label(row, results), *(_figure(row, key) for key in columns), str(gain), published])
    return [list(row) for row in zip(*(column for column in zip(*rows, strict=True) if any(column[1:])), strict=True)]


def _label(row: Row, results: Results) -> str:
    seeds = results.summary["seeds"]
    return row.label if len(row.runs) in (0, seeds) else f"{row.label} ({len(row.runs)} of {seeds} seeds)"


def _figure(row: Row, column: str) -> str:
    mean, spread = row.figure(column)
    if mean is None:
        return "undefined" if row.runs else "failed" if row.failed else "not run"
    digits = 2 if "ratio" in column.lower() else 1
    return f"{mean:.{digits}f}" + ("" if spread is None else f" ± {spread:.{digits}f}")


def method(results: Results) -> str:
    """A few sentences on what the figures are, and on how small a difference they could show."""
    summary = results.summary
    seeds = "One seed" if summary["seeds"] == 1 else f"Mean ± standard deviation of {summary['seeds']} seeds"
    records = [record for row in results.rows for record in row.records]
    record = records[0] if records else None
    unit = "questions" if record and "questions" in record else "images"
    tested = f", on {record[unit]:,} test {unit}; features: {record['features']}" if record else ""
    keys = " ".join(f"{key}={value}" for key, value in summary["keys"].items())
    machines = "; ".join(dict.fromkeys(map(_machine, records)))
    sentences = [f"{seeds}{tested}.", keys and f"Keys: {keys}.", machines and f"Trained on {machines}."]
    return " ".join(filter(None, [*sentences, _power(results)]))


def _machine(record: Record) -> str:
    jobs = record.get("jobs", 1)
    return record["training"]["hardware"].removeprefix("1 x ") + (f", {jobs} runs at a time" if jobs > 1 else "")


def _power(results: Results) -> str:
    if not (sizes := sorted(interval.detectable for interval in results.differences.values())):
        return ""
    size = " to ".join(dict.fromkeys(f"{size:.1f}" for size in (sizes[0], sizes[-1])))
    but = "; the luck of training would add to that" if results.summary["seeds"] < SEEDS_FOR_A_VERDICT else ""
    return f"A true difference of {size} in {results.summary['criterion']} would show four times in five{but}."


def as_markdown(results: Results) -> str:
    def escaped(text: str) -> str:
        # An underscore inside a word and brackets with no target are no markup.
        return re.sub(r"[\\`*<>|&$~]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[])", r"\\\g<0>", one_line(text))

    table = [[escaped(cell) for cell in row] for row in cells(results)]
    widths = [max(3, *map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = [f"| {' | '.join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])} |" for row in table]
    findings = "\n".join(f"- **{escaped(claim)}** {escaped(verdict)}" for claim, verdict in results.findings())
    about = escaped(f"{method(results)} {results.summary['note']}".strip())
    return (
        "\n\n".join(filter(None, [f"## {escaped(results.summary['title'])}", "\n".join(lines), about, findings])) + "\n"
    )


def as_latex(results: Results) -> str:
    """A tabular for the booktabs package."""
    heading, *rows = ([one_line(cell).translate(str.maketrans(_LATEX)) for cell in row] for row in cells(results))
    lines = [r"\toprule", " & ".join(heading) + r" \\", r"\midrule", *(" & ".join(row) + r" \\" for row in rows)]
    return "\n".join([rf"\begin{{tabular}}{{l{'r' * (len(heading) - 1)}}}", *lines, r"\bottomrule", "\\end{tabular}\n"])


def as_csv(results: Results) -> str:
    def inert(text: str | None) -> str | None:
        """A spreadsheet would run a cell that starts like a formula."""
        return f"'{text}" if text and text.lstrip()[:1] in ("=", "+", "-", "@") else text

    file, columns = io.StringIO(), results.columns
    writer = csv.writer(file)
    figures = [inert(name) for key in columns for name in (key, f"{key}_sd")]
    writer.writerow(["system", "seeds", *figures, "baseline", "gain", "gain_low", "gain_high", "published"])
    for row in results.rows:
        values = [value and round(value, 3) for key in columns for value in row.figure(key)]
        gain = results.differences.get((row.label, row.baseline), (None,) * 3)
        writer.writerow([inert(row.label), len(row.runs), *values, inert(row.baseline), *gain, row.published])
    return file.getvalue()
