"""Write docs/results.md and its figure from the records in experiments/results, after copying in those of any folders.

python experiments/write_results.py [OUT_OF_AN_EXPERIMENT ...]

The page is introduction.md, and then each table, followed by notes/NAME.md if there is one.
"""

import argparse
import shutil
import sys
from pathlib import Path

from mia.cli import run_command
from mia.config import read_toml
from mia.experiments.figures import draw_intervals, new_figure, saved, styled
from mia.experiments.rendering import as_markdown
from mia.experiments.results import SEEDS_FOR_A_VERDICT, Results
from mia.files import write_json, write_text

KEPT = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs/results.md"
FIGURE = PAGE.with_name("gains.png")
ORDER = (
    *("alignment_vqa", "alignment", "alignment_guiding", "adapting", "adapting_control"),
    *("baselines_adapter", "guiding_schemes", "iterations", "outputs", "refining_flickr8k"),
    *("lasting_flickr8k", "controls", "concept_sources", "what_helps", "best_small_mia", "best_small", "flickr8k"),
    *("captioners", "reward", "self_critical", "scene_graphs", "vqa_v2", "vqa_text", "vqa"),
)


def keep(out: Path) -> None:
    for results in Results.in_folder(out):
        if runs := [name for row in results.rows for name in row.runs]:
            write_json(KEPT / f"tables/{results.summary['name']}.json", results.summary, indent=1)
        for name in runs:
            shutil.copyfile(out / f"records/{name}.json", KEPT / f"records/{name}.json")
    used = {name for results in Results.in_folder(KEPT) for row in results.rows for name in row.runs}
    for record in KEPT.glob("records/*.json"):
        if record.stem not in used:
            record.unlink()


def kept_tables() -> dict[str, Results]:
    """Those that have verdicts first."""
    tables = {results.summary["name"]: results for results in Results.in_folder(KEPT)}
    names = (name for name in dict.fromkeys([*ORDER, *tables]) if name in tables)
    return {
        name: tables[name] for name in sorted(names, key=lambda n: tables[n].summary["seeds"] < SEEDS_FOR_A_VERDICT)
    }


def page(tables: dict[str, Results]) -> str:
    parts = [(KEPT / "introduction.md").read_text(encoding="utf-8")]
    for name, results in tables.items():
        parts += [as_markdown(results), *(path.read_text(encoding="utf-8") for path in KEPT.glob(f"notes/{name}.md"))]
    return "\n".join(parts)


def figure(tables: dict[str, Results]) -> bytes:
    """The gains that figure.toml picks from the tables, in its panels."""
    chosen = read_toml(KEPT / "figure.toml")
    lines = [len(panel["gains"]) for panel in chosen["panels"]]
    with styled():
        drawn = new_figure(0.6 + 0.21 * sum(lines) + 0.3 * len(lines))
        grid = drawn.subplots(len(lines), sharex=True, height_ratios=lines)
        for axes, panel in zip(grid, chosen["panels"], strict=True):
            gains = panel["gains"]
            draw_intervals(axes, list(gains), [tables[name].differences[a, b] for name, a, b in gains.values()])
            axes.set_title(panel["title"], loc="left", fontsize=9, fontweight="bold")
        grid[-1].set_xlabel(chosen["label"])
    return saved(drawn, "png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    for out in parser.parse_args().folders:
        keep(out)
    tables = kept_tables()
    write_text(PAGE, page(tables))
    FIGURE.write_bytes(figure(tables))


if __name__ == "__main__":
    sys.exit(run_command(main))
