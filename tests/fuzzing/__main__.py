"""Fuzz a parser. Each input is limited to 2 GiB and 10 s of CPU time, and to raising LiteError."""

import argparse
import sys
import tempfile
from pathlib import Path

from fuzzing.campaign import SEARCH_PATH, run_campaign
from fuzzing.parsers import import_parser, list_parser_names


def main() -> int:
    cli = argparse.ArgumentParser("python -m fuzzing", description=__doc__)
    cli.add_argument("parser", choices=list_parser_names())
    cli.add_argument("--runs", type=int, default=20_000, help="the number of distinct mutants")
    cli.add_argument("--seed", type=int, default=0)
    cli.add_argument("--jobs", type=int, default=1, help="the number of worker processes")
    cli.add_argument("--sample", action="store_true", help="mutate without atheris's coverage")
    cli.add_argument(
        "--folder",
        dest="output_directory",
        type=Path,
        help="store the findings here, and resume the campaign that is stored here",
    )
    cli.add_argument("--replay", type=Path, help="run one input in this process, without limits")
    options = cli.parse_args()
    if options.replay:
        sys.path += SEARCH_PATH
        print(import_parser(options.parser).run_input(options.replay.read_bytes()) or "accepted")
        return 0
    directory = options.output_directory or Path(tempfile.mkdtemp(prefix=f"fuzz-{options.parser}-"))
    report = run_campaign(
        options.parser,
        options.runs,
        directory,
        seed=options.seed,
        is_guided=not options.sample,
        job_count=options.jobs,
    )
    for path in report.findings:
        print(path)
    counts = ", ".join(f"{count:,} {outcome}" for outcome, count in report.counts.most_common())
    print(f"{report.counts.total():,} distinct mutants: {counts}")
    return bool(report.findings)


sys.exit(main())
