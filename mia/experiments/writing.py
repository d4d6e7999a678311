"""A table's files, from its summary and whichever of its records there are."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mia.data.dataset import PreparedData
from mia.data.records import Question
from mia.errors import log
from mia.experiments.records import Records
from mia.experiments.rendering import as_csv, as_latex, as_markdown
from mia.experiments.results import Results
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


def rescore(
    summary: Mapping[str, Any], out: Path, data: PreparedData, metrics: Sequence[str] | None, voted: Sequence[Question]
) -> None:
    """From the stored predictions, give a table's records the `metrics` that they lack, by default the table's own.

    Records of answers get the official accuracy on the `voted` questions.
    """
    records = Records(out)
    wanted = check_metrics(metrics or summary["metrics"]) if summary.get("metrics") else ()
    names = (name for row in summary["rows"] for name in row.get("planned", ()))
    for name in filter(records.has_predictions, dict.fromkeys(names)):
        record = records.read(name)
        if record["data"] != data.fingerprint:
            log.warning("%s is not of %s, so its runs get no further scores", summary["name"], data.folder)
            return
        if not records.is_done(name, wanted):
            log.info("Scoring %s", name)
            records.add_scores(name, data, wanted)
        if voted and "questions" in record:
            records.add_ten_answers(name, data, voted)
