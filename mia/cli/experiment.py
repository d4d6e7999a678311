"""`mia experiment`, and the same command line for a table that is written in Python."""

import argparse
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mia.cli.options import (
    PartlyFailedError,
    add_encoding,
    add_overrides,
    import_for_training,
    is_main_process,
    parse,
    run_command,
)
from mia.config import parse_overrides
from mia.errors import InputError, log

if TYPE_CHECKING:
    from mia.data.dataset import PreparedData
    from mia.data.records import Question
    from mia.experiments import Table
    from mia.experiments.runner import Experiment


def add_command(commands: Any) -> None:
    description = (
        "Train the runs of a table, and write it with its intervals and figures. The same command goes on where it "
        "stopped. Example: mia experiment up-down --vary iterations=1,2,3 --data DATA --out DIR --seeds 3 size=small"
    )
    parser = commands.add_parser("experiment", help="compare systems in a table", description=description)
    add = parser.add_argument
    what = "a built-in table, a table's TOML file, or a recipe; further ones may follow, and share the work"
    add("table", nargs="?", metavar="TABLE_FILE_OR_RECIPE", help=what)
    add("--list", action="store_true", help="list the built-in tables")
    add("--vary", action="append", default=[], metavar="KEY=A,B", help="with a recipe: a row for each value")
    add("--published", action="store_true", help="show the papers' figures beside the rows")
    add("--from-records", action="store_true", help="train nothing: write the tables and figures of --out again")
    _add_options(parser, required=False)
    parser.set_defaults(run=run)


def _add_options(parser: argparse.ArgumentParser, required: bool) -> None:
    add = parser.add_argument
    add("--data", required=required, metavar="DATA", help="the folder that `mia prepare` made")
    add("--out", required=required, metavar="DIR", help="for runs, tables and the report; share it among experiments")
    add("--split", default="test", choices=("test", "val"), help="the split to score (default: test)")
    add("--answers", metavar="FILE", help="ten answers each to some scored questions, for the column `ten answers`")
    add("--label", metavar="TEXT", help="add this to the table's name, to keep it beside the same table on other data")
    add("--dry-run", action="store_true", help="list the work and estimate its time")
    add_work_options(parser)


def add_work_options(parser: argparse.ArgumentParser) -> None:
    """Those that do not depend on the data."""
    add = parser.add_argument
    add("--seeds", type=int, default=1, metavar="N", help="runs of each system; a verdict needs 3 (default: 1)")
    add("--gpus", metavar="0,1", help="share the runs out among these, at least one at a time on each")
    add("--jobs", type=int, default=1, metavar="N", help="train N runs at a time (default: 1)")
    add("--metrics", metavar="A,B", help="score only these now; the table's others can be added without training")
    add("--no-report", action="store_true", help="write the tables and figures, but not report.html")
    add("--force", action="store_true", help="replace files in --out that this command did not write")
    add_overrides(parser, "size=small")


def main(table: "Table", description: str | None = None, argv: Sequence[str] | None = None) -> int:
    """Run `table` as the arguments say, and print it. The exit status is 1 if any of its runs failed."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    _add_options(parser, required=True)
    add_encoding(parser)
    arguments = parse(parser, argv)
    return run_command(
        lambda: _run([table], parse_overrides(arguments.overrides), arguments),
        encoding=arguments.encoding,
        resumable=True,
    )


def run(arguments: argparse.Namespace) -> None:
    from mia.experiments.design import built_in_tables, choose_table, parse_vary

    if arguments.list:
        tables = built_in_tables()
        print("\n".join(f"{name:<{max(map(len, tables))}}  {table.description}" for name, table in tables.items()))
        return
    words = [*filter(None, [arguments.table]), *arguments.overrides]
    if arguments.from_records:
        _from_records(words, arguments)
        return
    names = [word for word in words if "=" not in word or Path(word).is_file()]
    if not (names and arguments.data and arguments.out):
        raise InputError(
            "give a table or a recipe, --data DATA and --out DIR; `mia experiment --list` names the tables"
        )
    overrides, vary = parse_overrides(word for word in words if word not in names), parse_vary(arguments.vary)
    for key in sorted(overrides.keys() & vary.keys()):
        raise InputError(f"{key} is both varied and set to {overrides[key]!r}; leave one of them out")
    chosen = [choose_table(name, vary) for name in dict.fromkeys(names)]
    _run([table if arguments.published else table.unpublished() for table in chosen], overrides, arguments)


def _from_records(words: Sequence[str], arguments: argparse.Namespace) -> None:
    from mia.data.dataset import PreparedData
    from mia.experiments.records import rescore
    from mia.experiments.rendering import check_files
    from mia.experiments.results import summaries_in

    if words or arguments.vary or arguments.split != "test" or not arguments.out:
        raise InputError(
            "--from-records writes every table of --out DIR as it was defined, and takes no table, split or key"
        )
    if (arguments.metrics or arguments.answers) and not arguments.data:
        raise InputError("--metrics and --answers score the stored predictions, and so need --data DATA")
    if not (summaries := summaries_in(Path(arguments.out))):
        raise InputError(f"{arguments.out}: holds no tables; give the --out of an earlier `mia experiment`")
    data = PreparedData(arguments.data) if arguments.data else None
    if data:
        check_files(summaries[0]["name"], Path(arguments.out), report=not arguments.no_report, force=arguments.force)
        voted = _voted(arguments, any(not summary["metrics"] for summary in summaries))
        with each_warning_once():
            rescore(summaries, Path(arguments.out), data, arguments.metrics, voted)
    _show(summaries, data, arguments)


def _voted(arguments: argparse.Namespace, has_questions: bool) -> "Sequence[Question]":
    from mia.data.readers import read_answers

    if arguments.answers and not has_questions:
        raise InputError("--answers is for tables of VQA models, and these are of captioners")
    return read_answers(arguments.answers).questions if arguments.answers else ()


@contextmanager
def each_warning_once() -> Iterator[None]:
    """The rows of a table would each say the same about their data."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        is_repeated = record.levelno >= logging.WARNING and record.getMessage() in said
        said.add(record.getMessage())
        return not is_repeated

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


@each_warning_once()
def _run(tables: Sequence["Table"], overrides: dict[str, str], arguments: argparse.Namespace) -> None:
    import_for_training()
    from mia.experiments.design import task_of
    from mia.experiments.runner import plan

    work_alone()
    if arguments.label is not None:
        tables = [table.labelled(arguments.label) for table in tables]
    voted = _voted(arguments, any(task_of(table.systems) == "vqa" for table in tables))
    experiments = checked(tables, overrides, arguments, voted)
    if arguments.dry_run:
        print(plan(experiments))
    else:
        carry_out(experiments, arguments, voted)


def work_alone() -> None:
    """A launcher's processes each take whole runs from the folder's queue, so none depends on another staying alive."""
    os.environ.pop("WORLD_SIZE", None)


def checked(
    tables: Sequence["Table"],
    overrides: Mapping[str, Any],
    arguments: argparse.Namespace,
    voted: "Sequence[Question]" = (),
) -> list["Experiment"]:
    """The tables on the data of the command's `arguments`. Whatever can be refused before training is."""
    from mia.experiments.rendering import check_files
    from mia.experiments.runner import Experiment

    if arguments.jobs < 1:
        raise InputError(f"--jobs must be at least 1, not {arguments.jobs}")
    if len({table.name for table in tables}) < len(tables):
        raise InputError("two of these tables have one name, and would replace each other; rename one's file")
    options = (arguments.data, arguments.out, arguments.seeds, overrides, arguments.metrics)
    experiments = [Experiment(table, *options, split=arguments.split, voted=voted) for table in tables]
    for each in experiments:
        inputs = [arguments.answers, *map(str, each.overrides.values())]
        check_files(each.table.name, each.out, inputs, report=not arguments.no_report, force=arguments.force)
    return experiments


def carry_out(
    experiments: Sequence["Experiment"], arguments: argparse.Namespace, voted: "Sequence[Question]" = ()
) -> None:
    from mia.experiments import runner
    from mia.experiments.records import Records, rescore

    gpus, records = (arguments.gpus or "").replace(",", " ").split(), Records(Path(arguments.out))
    summaries = [results.summary for results in runner.run(experiments, gpus, arguments.jobs)]
    if not is_main_process():
        return
    if voted:
        rescore(summaries, records.out, experiments[0].data, arguments.metrics, voted)
    _show(summaries, experiments[0].data, arguments)
    if failed := sum(not records.is_done(trial.name, trial.metrics) for trial in runner.trials_of(experiments)):
        raise PartlyFailedError(
            f"{failed} runs failed; see {records.out / 'failures'}. The same command tries them again"
        )


def _show(summaries: Sequence[Mapping[str, Any]], data: "PreparedData | None", arguments: argparse.Namespace) -> None:
    """Write and print the tables, and draw their figures. The alignments and the report need the data."""
    from mia.experiments.figures import write_figures
    from mia.experiments.rendering import as_markdown, write_table

    out = Path(arguments.out)
    tables = [write_table(summary, out) for summary in summaries]
    print("\n".join(map(as_markdown, tables)), flush=True)
    for results in tables:
        write_figures(results, out)
    log.info("The tables and their figures are in %s", out / "tables")
    if data:
        from mia.experiments.report import write_alignments, write_report

        for results in tables:
            write_alignments(results, out, data)
        if not arguments.no_report:
            log.info("The report is %s", write_report(out, data))
