"""The command line of every script in experiments/."""

import argparse
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mia.cli import parse, run_command
from mia.cli.options import add_overrides
from mia.config import parse_overrides
from mia.errors import InputError, log

if TYPE_CHECKING:
    from mia.experiments import Table


def main(table: "Table", description: str | None = None, argv: Sequence[str] | None = None) -> int:
    """Run `table` as the arguments say, and print it. The exit status is 1 if any of its runs failed."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--data", required=True, metavar="DATA", help="the folder that `mia prepare` made")
    add("--out", required=True, metavar="DIR", help="for runs, tables and the report; share it among experiments")
    add("--seeds", type=int, default=1, metavar="N", help="runs of each system (default: 1)")
    add("--gpus", metavar="0,1", help="train one run at a time on each of these")
    add("--jobs", type=int, default=1, metavar="N", help="without GPUs, train N runs at a time (default: 1)")
    add("--label", metavar="TEXT", help="add this to the table's name, to keep it beside the same table on other data")
    add("--dry-run", action="store_true", help="list the work and estimate its time")
    add("--no-report", action="store_true", help="write the tables, but not report.html")
    add_overrides(parser, "size=small")
    arguments, failed = parse(parser, argv), []
    return run_command(lambda: failed.append(_run(table, arguments))) or int(any(failed))


def _run(table: "Table", arguments: argparse.Namespace) -> int:
    from mia.experiments import Experiment
    from mia.experiments.rendering import as_markdown
    from mia.experiments.report import write_report

    if arguments.jobs < 1:
        raise InputError(f"--jobs must be at least 1, not {arguments.jobs}")
    if arguments.label is not None:
        table = table.labelled(arguments.label)
    experiment = Experiment(table, arguments.data, arguments.out, arguments.seeds, parse_overrides(arguments.overrides))
    if arguments.dry_run:
        print(experiment.plan())
        return 0
    results = experiment.run((arguments.gpus or "").replace(",", " ").split(), arguments.jobs)
    print(as_markdown(results), flush=True)
    if not arguments.no_report:
        log.info("The report is %s", write_report(experiment.out, experiment.data))
    if results.missing:
        advice = f"see {experiment.out / 'failures'}. The same command tries them again"
        print(f"mia: {results.missing} runs failed; {advice}", file=sys.stderr)
    return results.missing
