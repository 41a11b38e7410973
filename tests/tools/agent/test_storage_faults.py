"""The agent's cache with a full disk, a kill during a write and a read-only home directory."""

import hashlib
import signal
import sys
from functools import partial

import numpy as np
import pytest

import lite
from lite.ops.elementwise import Negate
from lite_tools.agent.store import Store
from lite_tools.board import Board
from support.harness.boards import ENVIRONMENT, make_chain_model
from support.harness.child_process import ChildProcess, fill_disk, terminate_during_write
from support.harness.waiting import HANG_TIMEOUT_SECONDS

MODEL = bytes(range(256)) * 4
DIGEST = hashlib.sha256(MODEL).hexdigest()


def upload_model(directory):
    """Store `MODEL` in `directory`. Return the resume offset, or the error message."""
    try:
        stored_bytes = (store := Store(directory, 10_000)).reserve_model(DIGEST, len(MODEL))
        store.write_chunk(DIGEST, len(MODEL), stored_bytes, MODEL[stored_bytes:])
    except lite.FileError as error:
        return str(error)
    return stored_bytes


@pytest.mark.parametrize("fault", [fill_disk, terminate_during_write], ids=["full", "killed"])
def test_store_resumes_interrupted_upload(tmp_path, fault):
    message = f"cannot use the cache {tmp_path}: File too large"
    expected = message if fault is fill_disk else -signal.SIGXFSZ
    assert ChildProcess(fault, partial(upload_model, tmp_path)).get_result() == expected
    assert not list(tmp_path.glob("*.model"))
    assert upload_model(tmp_path) == 500
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [MODEL]


def test_agent_uses_temporary_cache_with_read_only_home(tmp_path):
    (home := tmp_path / "home").mkdir(0o500)
    (temporary_directory := tmp_path / "tmp").mkdir()
    variables = {"HOME": home, "XDG_CACHE_HOME": "", "TMPDIR": temporary_directory}
    variables["PYTHONPATH"] = ENVIRONMENT["PYTHONPATH"]
    script = (
        "import support.harness.child_process as c; c.drop_root_capabilities(); "
        "import lite_tools.__main__"
    )
    agent = [sys.executable, "-c", script, "agent", "--stdio"]
    agent_command = ["env", *(f"{x}={y}" for x, y in variables.items()), *agent]
    with Board(agent_command, timeout=HANG_TIMEOUT_SECONDS) as board:
        assert (
            board.load(make_chain_model(Negate()), "numpy").run(np.ones(4, np.float32))[0][0] == -1
        )
        assert len(list(temporary_directory.rglob("*.model"))) == 1
    assert not list(home.iterdir())
