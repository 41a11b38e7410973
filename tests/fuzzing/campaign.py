"""Running worker processes until enough mutants are tested, and recording crashes and hangs."""

import functools
import itertools
import os
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from fuzzing.campaign_store import CampaignStore

_ROOT = Path(__file__).resolve().parents[2]
SEARCH_PATH = [str(_ROOT / "tests"), str(_ROOT / "tools")]
_MAX_STDERR_LENGTH = 4000


class CampaignReport(NamedTuple):
    """The number of distinct mutants by outcome, and the error output of each failing input."""

    counts: Counter[str]
    findings: dict[Path, str]


def run_campaign(
    parser_name: str,
    run_count: int,
    directory: Path,
    *,
    seed: int = 0,
    is_guided: bool = False,
    job_count: int = 1,
) -> CampaignReport:
    """Test `run_count` distinct mutants on `parser_name`, including those logged in `directory`.

    With `is_guided`, atheris guides the mutation by coverage. Otherwise, a campaign of one job is
    deterministic for a given `seed`.
    """
    directory = directory.resolve()
    run_job = functools.partial(_run_job, parser_name, run_count, directory, is_guided)
    with ThreadPoolExecutor(job_count) as pool:
        list(pool.map(run_job, range(job_count), itertools.count(seed * job_count)))
    store = CampaignStore(directory)
    return CampaignReport(Counter(store.read_outcomes().values()), store.read_findings())


def _run_job(
    parser_name: str, run_count: int, directory: Path, is_guided: bool, job_index: int, seed: int
) -> None:
    """Run one worker at a time, replacing any that dies, until the log has `run_count` entries."""
    store = CampaignStore(directory, job_index)
    arguments = map(str, (parser_name, directory, job_index, run_count, seed))
    command = [sys.executable, "-m", "fuzzing.worker", *arguments]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([*SEARCH_PATH, *filter(None, [os.getenv("PYTHONPATH")])]),
        "OPENBLAS_NUM_THREADS": "1",
        "EDGELITE_CACHE": str(directory / "cache"),
    }
    while len(store.read_outcomes()) < run_count:
        store.current_input_path.unlink(missing_ok=True)
        with store.stderr_path.open("w") as stderr:
            mode = "guided" if is_guided else "sample"
            exit_code = subprocess.call([*command, mode], env=environment, stderr=stderr)
        stderr_tail = store.stderr_path.read_text(errors="replace")[-_MAX_STDERR_LENGTH:]
        error_output = f"{stderr_tail}\nexit code {exit_code}"
        if store.current_input_path.exists():
            outcome = "hang" if exit_code == -signal.SIGPROF else "crash"
            store.add_outcome(store.current_input_path.read_bytes(), outcome, error_output)
        elif exit_code:
            raise RuntimeError(
                f"the worker for {parser_name} failed outside an input:\n{error_output}"
            )
