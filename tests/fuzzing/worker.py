"""The process that runs inputs on a parser, with limits on memory and on CPU time per input."""

import faulthandler
import itertools
import os
import resource
import signal
import sys
import traceback
from pathlib import Path
from random import Random

from fuzzing import parsers
from fuzzing.campaign_store import FAILURE_OUTCOMES, CampaignStore, compute_digest

_MAX_MEMORY_BYTES = 2 << 30
_MAX_CPU_SECONDS = 10
_INSTRUMENTED_PACKAGES = ["lite", "lite_converter", "lite_tools"]


class Worker:
    """Runs inputs on the parser `parser_name` until `store` has `run_count` outcomes."""

    def __init__(self, parser_name: str, store: CampaignStore, run_count: int) -> None:
        self.parser, self.store, self.run_count = (
            parsers.import_parser(parser_name),
            store,
            run_count,
        )
        self.seeds = list(self.parser.generate_seeds())
        self.seed_digests = set(map(compute_digest, self.seeds))
        self.outcomes = store.read_outcomes()
        self.tested_digests = {
            digest for digest, outcome in self.outcomes.items() if outcome in FAILURE_OUTCOMES
        }

    def test_input(self, data: bytes) -> None:
        """Run `data` unless it was already tested, and log its outcome. Exit after the last run."""
        from lite import LiteError  # Imported late so that atheris can instrument it.

        self.outcomes = self.store.read_outcomes()
        if len(self.outcomes) >= self.run_count:
            os._exit(0)  # libFuzzer has no function that stops it.
        if (digest := compute_digest(data)) in self.tested_digests:
            return
        self.tested_digests.add(digest)
        self.store.current_input_path.write_bytes(data)
        error_output = ""
        signal.setitimer(signal.ITIMER_PROF, _MAX_CPU_SECONDS)
        try:
            outcome = self.parser.run_input(data) or "accepted"
        except LiteError:
            outcome = "rejected"
        except Exception:
            outcome, error_output = "exception", traceback.format_exc()
        signal.setitimer(signal.ITIMER_PROF, 0)
        self.store.current_input_path.unlink()
        if error_output or not (digest in self.outcomes or digest in self.seed_digests):
            self.store.add_outcome(data, outcome, error_output)

    def run_unguided_campaign(self, seed: int) -> None:
        """Test mutants of the seed inputs, each derived only from `seed` and its index."""
        self.tested_digests |= set(self.outcomes)
        for index in itertools.count(len(self.outcomes)):
            random = Random(f"{seed} {index}")
            data = random.choice(self.seeds)
            for _ in range(random.choice([1, 1, 2, 3])):
                data = self.parser.mutate_input(data, random)
            self.test_input(data)


def run_guided_campaign(parser_name: str, store: CampaignStore, run_count: int, seed: int) -> None:
    """Fuzz `parser_name` under atheris, with its structure-aware mutator, for `run_count` runs."""
    import atheris

    def mutate_input(data: bytes, max_length: int, mutation_seed: int) -> bytes:
        return worker.parser.mutate_input(data, Random(mutation_seed))[:max_length]

    with atheris.instrument_imports(
        include=_INSTRUMENTED_PACKAGES, exclude=["lite.format.schema_generated"]
    ):
        worker = Worker(parser_name, store, run_count)
        for data in worker.seeds:
            (store.corpus_directory / compute_digest(data)).write_bytes(data)
        options = {
            "seed": 1 + seed + len(worker.outcomes),
            "max_len": 4096 + 4 * max(map(len, worker.seeds)),
            "artifact_prefix": f"{store.corpus_directory.parent}/",
            # Disable libFuzzer's limits and signal handlers in favor of those set in `main`.
            "timeout": 86_400,  # In atheris, 0 does not disable the timeout.
            **dict.fromkeys(["rss_limit_mb", "len_control"], 0),
            **{f"handle_{kind}": 0 for kind in ("segv", "bus", "abrt", "ill", "fpe")},
        }
        flags = [f"-{option}={value}" for option, value in options.items()]
        atheris.Setup(
            [parser_name, *flags, str(store.corpus_directory)],
            worker.test_input,
            custom_mutator=mutate_input,
        )
        atheris.Fuzz()


def main(
    parser_name: str, directory: str, job_index: str, run_count: str, seed: str, mode: str
) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    store = CampaignStore(Path(directory), int(job_index))
    if mode == "guided":
        run_guided_campaign(parser_name, store, int(run_count), int(seed))
    else:
        Worker(parser_name, store, int(run_count)).run_unguided_campaign(int(seed))


if __name__ == "__main__":
    main(*sys.argv[1:])
