"""What `prepare` read, what it kept, and what it left out and why."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mia.data.dataset import PreparedData
from mia.data.readers import Reading
from mia.data.records import SPLITS
from mia.errors import a_few
from mia.extractors.specs import describe
from mia.files import StrPath

LEFT_OUT = "left-out.json"
EXAMPLES = 3


class Summary:
    def __init__(self) -> None:
        self._read: list[dict[str, Any]] = []
        self._kept: dict[str, Counter[str]] = {split: Counter() for split in SPLITS}
        self.left_out: dict[str, list[str]] = defaultdict(list)
        self.notes: list[str] = []
        self.files: set[Path] = set()  # of annotations

    def read(self, paths: Sequence[StrPath], **counts: int) -> None:
        self._read.append({"from": [str(path) for path in paths], "counts": counts})

    def read_fields(self, readings: Sequence[Reading], **counts: int) -> None:
        self.read([reading.path for reading in readings], **counts)
        self._read[-1]["fields"] = list(dict.fromkeys(map(str, readings)))
        for reading in readings:
            self.files.update(path.absolute() for path in reading.files)
            for reason, places in reading.left_out.items():
                self.leave_out(reason, places)

    def keep(self, split: str, **counts: int) -> None:
        self._kept[split].update(counts)

    def leave_out(self, reason: str, names: Iterable[object]) -> None:
        for name in names:
            self.left_out[reason].append(str(name))

    def to_json(self) -> dict[str, Any]:
        """Small whatever was left out: the whole lists go into a file of their own."""
        left_out = {why: {"count": len(names), "first": names[:EXAMPLES]} for why, names in self.left_out.items()}
        return {"read": self._read, "kept": self._kept, "left_out": left_out, "notes": self.notes}


def format_summary(data: PreparedData) -> str:
    summary, store = data.summary, data.features
    lines = ["Read"]
    for source in summary["read"]:
        counts = ", ".join(f"{count:,} {what}" for what, count in source["counts"].items())
        lines.append(f"  {', '.join(source['from'])}: {counts}")
        lines += [f"    {fields}" for fields in source.get("fields", ())]

    kept = summary["kept"]
    columns = [what for what in ("photos", "captions", "questions", "boxes") if any(n.get(what) for n in kept.values())]
    lines.append("Kept   " + "".join(f"{what:>11}" for what in columns))
    lines += [f"  {split:<5}" + "".join(f"{kept[split].get(what, 0):>11,}" for what in columns) for split in SPLITS]

    lines.append(
        f"Left out (all are listed in {data.folder / LEFT_OUT})" if summary["left_out"] else "Left out nothing"
    )
    for reason, names in summary["left_out"].items():
        more = ", ..." if names["count"] > len(names["first"]) else ""
        lines.append(f"  {reason}: {names['count']:,} ({a_few(names['first'])}{more})")
    lines += [f"Note: {note}" for note in summary["notes"]]

    fewest = int(store.counts.min())
    regions = f"{fewest}" if fewest == store.max_regions else f"{fewest} to {store.max_regions}"
    lines.append(f"Features: {regions} regions of width {store.dim} a photo, from {describe(data.extractor)}")
    lines.append(f"Prepared {data.folder} (fingerprint {data.fingerprint})")
    return "\n".join(lines)
