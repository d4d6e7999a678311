"""A table's files, from its summary and whichever of its records there are."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mia.data.dataset import PreparedData
from mia.errors import InputError, log
from mia.experiments.records import Records
from mia.experiments.rendering import as_csv, as_latex, as_markdown
from mia.experiments.results import Results, summaries_in
from mia.files import locked, write_json, write_text
from mia.metrics import check_metrics


def write_table(summary: Mapping[str, Any], out: Path) -> Results:
    results, folder = Results.of(summary, Records(out)), out / "tables"
    name = Path(summary["name"]).name
    with locked(folder, wait=True):
        write_json(folder / f"{name}.json", results.summary, indent=1)
        for suffix, render in ((".md", as_markdown), (".tex", as_latex), (".csv", as_csv)):
            write_text(folder / f"{name}{suffix}", render(results))
    return results


def rewrite_tables(out: Path, data: PreparedData | None, metrics: Sequence[str] | None = None) -> list[Results]:
    """Every table of `out`, with no training. Records of `data` first get the scores that they lack."""
    records = Records(out)
    if not (summaries := summaries_in(out)):
        raise InputError(f"{out}: holds no tables; give the --out of an earlier `mia experiment`")
    for summary in summaries if data else ():
        wanted = check_metrics(metrics or summary["metrics"]) if summary.get("metrics") else ()
        for name in (name for row in summary["rows"] for name in row.get("planned", ())):
            if not records.has_predictions(name) or records.is_done(name, wanted):
                continue
            if data and records.read(name)["data"] == data.fingerprint:
                log.info("Scoring %s", name)
                records.add_scores(name, data, wanted)
            else:
                log.warning("%s is of other data, and gets no further scores", name)
    return [write_table(summary, out) for summary in summaries]
