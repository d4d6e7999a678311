"""What earlier releases stored in an experiment's folder, in today's shape."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

_METEORS = {"meteor-python": "meteor", "meteor-official": "meteor", "meteor-approx": None}


def upgraded_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """A record without statistics keeps its figures, but counts as scored by no metric, so that it can gain them."""
    task, criterion = ("vqa", "overall") if "questions" in record else ("captioning", "CIDEr")
    lacking = {"task": task, "criterion": criterion, "split": "test", "left_out": {}, "decoding": {}, "jobs": 1}
    lacking |= {"curves": {}, "statistics": [], "items": ""}
    metrics = _upgraded_metrics(record.get("metrics", ())) if "statistics" in record else []
    return {**record, **{key: value for key, value in lacking.items() if key not in record}, "metrics": metrics}


def upgraded_summary(summary: Mapping[str, Any]) -> dict[str, Any]:
    """A table's JSON. The first ones listed only the finished runs, and no metrics."""
    rows = [{**row, "planned": row.get("planned", row["runs"])} for row in summary["rows"]]
    rows = [row | {"recipe": row.get("recipe", ""), "keys": row.get("keys", {})} for row in rows]
    claims = [claim | {"score": claim.get("score"), "lower": claim.get("lower", False)} for claim in summary["claims"]]
    metrics = _upgraded_metrics(summary.get("metrics", () if summary["criterion"] == "overall" else ("cider",)))
    return {**summary, "split": summary.get("split", "test"), "metrics": metrics, "rows": rows, "claims": claims}


def stored_differences(summary: Mapping[str, Any]) -> dict[tuple[str, str, str], list[float]]:
    """By score and pair of labels, the difference and its bounds: all there is for records without statistics."""
    holders = [(summary["criterion"], summary), *((claim["score"], claim) for claim in summary["claims"])]
    return {(key, a, b): found for key, holder in holders for a, b, *found in holder.get("differences", ())}


def stored_columns(columns: Sequence[str], scored: Collection[str]) -> list[str]:
    """Records that were scored without METEOR's tables hold an approximation, which shows under its own name."""
    stands_in = "METEOR_approx" in scored and "METEOR" not in scored
    return list(dict.fromkeys("METEOR_approx" if key == "METEOR" and stands_in else key for key in columns))


def _upgraded_metrics(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, (_METEORS.get(name, name) for name in names))))
