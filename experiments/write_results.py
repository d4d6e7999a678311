"""Write docs/results.md from the records in experiments/results, after copying in those of any folders given.

python experiments/write_results.py [OUT_OF_AN_EXPERIMENT ...]
"""

import argparse
import shutil
import sys
from pathlib import Path

from mia.cli import run_command
from mia.experiments.rendering import as_markdown
from mia.experiments.results import Results
from mia.files import write_text

KEPT = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs/results.md"
ORDER = (
    *("best_small_mia", "best_small", "flickr8k", "captioners", "reward"),
    *("baselines", "guiding_schemes", "controls", "concept_sources", "outputs", "iterations"),
    *("self_critical", "scene_graphs", "vqa", "vqa_vqa_v1"),
)


def keep(out: Path) -> None:
    for results in Results.in_folder(out):
        records = (f"records/{name}.json" for row in results.rows for name in row.runs)
        for name in (f"tables/{results.summary['name']}.json", *records):
            (KEPT / name).parent.mkdir(exist_ok=True)
            shutil.copy(out / name, KEPT / name)
    used = {name for results in Results.in_folder(KEPT) for row in results.rows for name in row.runs}
    for record in KEPT.glob("records/*.json"):
        if record.stem not in used:
            record.unlink()


def page() -> str:
    tables = {results.summary["name"]: as_markdown(results) for results in Results.in_folder(KEPT)}
    ordered = [tables[name] for name in dict.fromkeys([*ORDER, *tables]) if name in tables]
    return "\n".join([(KEPT / "introduction.md").read_text(encoding="utf-8"), *ordered])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    for out in parser.parse_args().folders:
        keep(out)
    write_text(PAGE, page())


if __name__ == "__main__":
    sys.exit(run_command(main))
