"""Write docs/results.md and its figure from the records in experiments/results, after copying in those of any folders.

python experiments/write_results.py [OUT_OF_AN_EXPERIMENT ...]

The page is introduction.md, and then the tables of SECTIONS, each with its notes/NAME.md: a finding, and any details.
"""

import argparse
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from mia.cli import run_command
from mia.config import read_toml
from mia.experiments.figures import draw_intervals, new_figure, saved, styled
from mia.experiments.rendering import in_markdown, markdown_claims, markdown_table, method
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
LEFT_OUT = {"Bleu_1", "ROUGE_L", "METEOR_approx"}
ONLY_IN_A_PAPERS_TABLE = {"Bleu_4", "METEOR"}
#: The introduction says so once for all the tables.
USUAL_SEEDS = 3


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


def section(name: str, results: Results) -> str:
    """The note's finding, the table with one published figure a row, the claims that add to it, and the details."""
    summary, criterion = results.summary, results.summary["criterion"]
    gains = {(row.label, row.baseline) for row in results.rows}
    claims = [
        claim for claim in summary["claims"] if claim["score"] or not gains.issuperset(map(tuple, claim["pairs"]))
    ]
    left_out = LEFT_OUT if any(row.published for row in results.rows) else LEFT_OUT | ONLY_IN_A_PAPERS_TABLE
    columns = [key for key in summary["columns"] if key not in left_out]
    rows = [
        replace(row, published=row.published.get(criterion)) if isinstance(row.published, dict) else row
        for row in results.rows
    ]
    shown = replace(results, summary={**summary, "claims": claims, "columns": columns}, rows=rows)
    note = "".join(path.read_text(encoding="utf-8") for path in KEPT.glob(f"notes/{name}.md"))
    finding, *details = note.strip().split("\n\n")
    parts = [f"### {in_markdown(summary['title'])}", finding, markdown_table(shown), markdown_claims(shown)]
    return "\n\n".join(filter(None, [*parts, short_method(results), *details])) + "\n"


def short_method(results: Results) -> str:
    told, summary = method(results), results.summary
    seeds = "" if summary["seeds"] == USUAL_SEEDS else f"{told.seeds}, on "
    after = in_markdown(f"{told.caveats} {summary['note']}".strip())
    return " ".join(
        filter(None, [in_markdown(f"{seeds}{told.scored_on}."), told.keys and f"Keys: `{told.keys}`.", after])
    )


def page(tables: dict[str, Results]) -> str:
    parts = [(KEPT / "introduction.md").read_text(encoding="utf-8")]
    others = tables.keys() - {name for names in SECTIONS.values() for name in names}
    for title, names in (SECTIONS | {"Further tables": sorted(others)}).items():
        parts += [f"## {title}\n"] * bool(names)
        parts += [section(name, tables[name]) for name in names if name in tables]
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
