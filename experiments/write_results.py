"""Write docs/results.md and its figure from the records in experiments/results, after copying in those of any folders.

python experiments/write_results.py [OUT_OF_AN_EXPERIMENT ...]

The page is introduction.md, and then the tables of SECTIONS, each followed by notes/NAME.md if there is one.
"""

import argparse
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from mia.cli import run_command
from mia.config import read_toml
from mia.experiments.figures import draw_intervals, new_figure, saved, styled
from mia.experiments.rendering import as_markdown
from mia.experiments.results import Results
from mia.files import write_json, write_text

KEPT = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs/results.md"
FIGURE = PAGE.with_name("gains.png")
SECTIONS = {
    "The MIA paper's tables": (
        *("baselines_adapter", "self_critical", "vqa_v2", "guiding_schemes", "scene_graphs", "outputs"),
        *("iterations", "controls"),
    ),
    "The CIIC paper's tables": ("ciic_depth", "ciic_features", "ciic_bias", "ciic_longer"),
    "Our tables": (
        *("alignment_vqa", "alignment", "alignment_guiding", "host_captions", "host_captions_ucm", "host_vqa"),
        *("adapting", "adapting_control", "concept_sources", "what_helps", "refining_flickr8k", "lasting_flickr8k"),
        *("vqa_text", "confounded"),
    ),
}
#: These are in the records, and would only lengthen the page.
LEFT_OUT = ("Bleu_1", "ROUGE_L")


def keep(out: Path) -> None:
    for results in Results.in_folder(out):
        if runs := [name for row in results.rows for name in row.runs]:
            write_json(KEPT / f"tables/{results.summary['name']}.json", results.summary, indent=1)
        for name in runs:
            shutil.copyfile(out / f"records/{name}.json", KEPT / f"records/{name}.json")


def drop_unused_records() -> None:
    used = {name for results in Results.in_folder(KEPT) for row in results.rows for name in row.runs}
    for record in KEPT.glob("records/*.json"):
        if record.stem not in used:
            record.unlink()


def kept_tables() -> dict[str, Results]:
    return {results.summary["name"]: results for results in Results.in_folder(KEPT)}


def brief(results: Results) -> str:
    """With one published figure a row, and without the claims that only repeat the column of gains."""
    summary, criterion = results.summary, results.summary["criterion"]
    gains = {(row.label, row.baseline) for row in results.rows}
    claims = [
        claim for claim in summary["claims"] if claim["score"] or not gains.issuperset(map(tuple, claim["pairs"]))
    ]
    columns = [key for key in summary["columns"] if key not in LEFT_OUT]
    rows = [
        replace(row, published=row.published.get(criterion)) if isinstance(row.published, dict) else row
        for row in results.rows
    ]
    text = as_markdown(replace(results, summary={**summary, "claims": claims, "columns": columns}, rows=rows))
    return "#" + re.sub(r" Trained on .*?\.(?= [A-Z]|\n)", "", text)


def page(tables: dict[str, Results]) -> str:
    parts = [(KEPT / "introduction.md").read_text(encoding="utf-8")]
    others = tables.keys() - {name for names in SECTIONS.values() for name in names}
    for title, names in (SECTIONS | {"Further tables": sorted(others)}).items():
        parts += [f"## {title}\n"] * bool(names)
        for name in filter(tables.__contains__, names):
            parts += [
                brief(tables[name]),
                *(path.read_text(encoding="utf-8") for path in KEPT.glob(f"notes/{name}.md")),
            ]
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
    drop_unused_records()
    tables = kept_tables()
    write_text(PAGE, page(tables))
    FIGURE.write_bytes(figure(tables))


if __name__ == "__main__":
    sys.exit(run_command(main))
