"""The state of a fuzzing campaign, stored on disk so that it survives a worker's crash."""

import hashlib
from pathlib import Path

FAILURE_OUTCOMES = ("crash", "hang", "exception")


def compute_digest(data: bytes) -> str:
    """Return the hash that identifies the input `data` in the log and in file names."""
    return hashlib.sha256(data).hexdigest()[:16]


class CampaignStore:
    """The files of a campaign in `directory`, for the job `job_index`. All jobs share one log.

    `current_input_path` exists only while a worker runs an input, so it identifies the input that
    killed a worker.
    """

    def __init__(self, directory: Path, job_index: int = 0) -> None:
        self.corpus_directory = directory / "corpus"
        self.findings_directory = directory / "findings"
        self.current_input_path = directory / f"current{job_index}"
        self.stderr_path = directory / f"stderr{job_index}"
        self._log_path, self._log_offset = directory / "log", 0
        self._outcomes: dict[str, str] = {}
        for subdirectory in (self.corpus_directory, self.findings_directory):
            subdirectory.mkdir(parents=True, exist_ok=True)
        self._log_path.touch()

    def read_outcomes(self) -> dict[str, str]:
        """Return the outcome of each distinct mutant so far, by digest."""
        with self._log_path.open("rb") as log:
            log.seek(self._log_offset)
            lines = [line for line in log if line.endswith(b"\n")]
        self._log_offset += sum(map(len, lines))
        for line in lines:
            digest, outcome = line.decode().rstrip().split(" ", 1)
            self._outcomes[digest] = outcome
        return self._outcomes

    def read_findings(self) -> dict[Path, str]:
        """Return the path and the error output of each input that caused a failure."""
        paths = sorted(self.findings_directory.glob("*.txt"))
        return {path.with_suffix(""): path.read_text() for path in paths}

    def add_outcome(self, data: bytes, outcome: str, error_output: str = "") -> None:
        """Log `outcome` for the input `data`. For a failure, save `data` and `error_output`."""
        digest = compute_digest(data)
        if outcome in FAILURE_OUTCOMES:
            path = self.findings_directory / f"{outcome}-{digest}"
            path.write_bytes(data)
            path.with_suffix(".txt").write_text(error_output, errors="backslashreplace")
        with self._log_path.open("a") as log:
            log.write(f"{digest} {outcome}\n")
