"""No data is lost on a full disk, a kill, a read-only directory, a corrupt cache or a race."""

import io
import os
import shutil
import signal
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import lite
from lite.system.files import PARTIAL_FILE_PATTERN
from lite_targets.cpu import CpuTarget
from lite_tools.cli import main
from support.harness.child_process import (
    FORK,
    ChildProcess,
    drop_root_capabilities,
    fill_disk,
    terminate_during_write,
)
from support.models.onnx_models import (
    assert_identical,
    convert_to_bytes,
    make_random_array,
    make_small_cnn,
)

INPUT = make_random_array((1, 3, 8, 8))


def run_cli(command_line):
    """Run `lite` with `command_line` in this process, and return its exit code and output."""
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(output):
        return main(command_line.split()), output.getvalue()


def save_executable():
    """Save a compiled model to `out`, and return an exit code and output as `run_cli` does."""
    try:
        return lite.load_compiled("m.litex").executable.save("out") or 0, ""
    except lite.FileError as error:
        return 1, f"error: {error}\n"


WRITERS = {
    "convert": partial(run_cli, "convert m.onnx -o out"),
    "compile": partial(run_cli, "compile m.lite --for host -o out"),
    "run": partial(run_cli, "run m.litex x.npy --compiled -o out"),
    "save": save_executable,
}
parametrize_writers = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


def run_model():
    predictor = lite.load("m.lite")
    assert predictor.target == "cpu"
    return predictor.run(INPUT)


def read_files(directory="."):
    """Return the contents of each regular file in `directory`, by name."""
    return {path.name: path.read_bytes() for path in Path(directory).iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def fixture_directory(tmp_path_factory):
    directory, model = tmp_path_factory.mktemp("originals"), make_small_cnn()
    (directory / "m.onnx").write_bytes(model.SerializeToString())
    (directory / "m.lite").write_bytes(convert_to_bytes(model))
    lite.load(directory / "m.lite").executable.save(directory / "m.litex")
    np.save(directory / "x.npy", INPUT)
    (directory / "out").write_text("existing contents")
    return directory


@pytest.fixture(autouse=True)
def cache_directory(fixture_directory, tmp_path, monkeypatch):
    """Give each test its own working and home directories, and disable the slow source check."""
    monkeypatch.chdir(shutil.copytree(fixture_directory, tmp_path / "work"))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("EDGELITE_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("lite_targets.cpu.cache._MIN_STAMPED_AGE_NS", 10**12)  # Only entries exist.
    return tmp_path / ".cache" / "edgelite"


@pytest.fixture(scope="module")
def expected(fixture_directory):
    return lite.load_compiled(fixture_directory / "m.litex").run(INPUT)


@parametrize_writers
def test_write_preserves_files_on_full_disk(write):
    initial_files = read_files()
    assert ChildProcess(fill_disk, write).get_result() == (
        1,
        "error: cannot write out: File too large\n",
    )
    assert read_files() == initial_files


@parametrize_writers
def test_write_preserves_files_and_can_be_retried_after_kill(write):
    initial_files = read_files()
    assert ChildProcess(terminate_during_write, write).get_result() == -signal.SIGXFSZ
    (partial_file,) = Path().glob(PARTIAL_FILE_PATTERN)
    assert read_files() == {**initial_files, partial_file.name: partial_file.read_bytes()}
    assert write()[0] == 0
    assert Path("out").stat().st_size > partial_file.stat().st_size == 500


@parametrize_writers
def test_write_preserves_files_in_read_only_directory(write):
    initial_files = read_files()
    Path().chmod(0o555)
    result = ChildProcess(drop_root_capabilities, write).get_result()
    assert result == (1, "error: cannot write out: Permission denied\n")
    assert read_files() == initial_files


def test_quantization_reports_single_error_on_full_disk():
    np.save("samples.npy", make_random_array((8, 3, 8, 8)))
    initial_files, command_line = (
        read_files(),
        "convert m.onnx -o out --quantize int8 --calibration samples.npy",
    )
    exit_code, output = ChildProcess(fill_disk, partial(run_cli, command_line)).get_result()
    assert (exit_code, output.count("\n"), "File too large" in output) == (1, 1, True)
    assert "cannot store calibration samples" in output and read_files() == initial_files


def test_cli_reports_single_error_on_full_stdout():
    with Path("/dev/full").open("w") as full_device:
        process = subprocess.run(
            [sys.executable, "-m", "lite_tools", "--version"],
            stdout=full_device,
            stderr=subprocess.PIPE,
        )
    assert (process.returncode, process.stderr) == (
        1,
        b"error: [Errno 28] No space left on device\n",
    )


def test_save_preserves_permissions_and_symlink():
    Path("out").rename("private").chmod(0o600)
    Path("out").symlink_to("private")
    save_executable()
    assert (Path("out").is_symlink(), Path("private").stat().st_mode & 0o777) == (True, 0o600)
    assert Path("private").read_bytes() == Path("m.litex").read_bytes()


def test_cli_rejects_output_path_aliasing_input():
    """The hard link simulates `M.lite` on a case-insensitive file system."""
    os.link("m.lite", "other")
    for command_line in ("compile m.lite --for host", "run m.lite x.npy"):
        assert "would replace m.lite" in run_cli(f"{command_line} -o other")[1]


def test_cache_recovers_from_full_disk_and_kill(cache_directory, expected, monkeypatch):
    assert_identical(ChildProcess(fill_disk, run_model).get_result(), expected)
    assert read_files(cache_directory) == {}
    assert ChildProcess(terminate_during_write, run_model).get_result() == -signal.SIGXFSZ
    (partial_file,) = cache_directory.iterdir()
    os.utime(partial_file, (0, 0))
    monkeypatch.setattr("lite_targets.cache.MAX_BYTES", Path("m.litex").stat().st_size)
    assert_identical(run_model(), expected)
    assert list(read_files(cache_directory).values()) == [Path("m.litex").read_bytes()]


def test_load_succeeds_and_reads_cache_with_read_only_home(cache_directory, expected, monkeypatch):
    Path.home().chmod(0o500)
    assert_identical(ChildProcess(drop_root_capabilities, run_model).get_result(), expected)
    assert not cache_directory.parent.exists()
    Path.home().chmod(0o700)
    run_model()
    for path in (*cache_directory.iterdir(), cache_directory):
        path.chmod(0o500)
    monkeypatch.delattr(CpuTarget, "compile")
    assert_identical(ChildProcess(drop_root_capabilities, run_model).get_result(), expected)


def test_cache_recompiles_corrupt_entry(cache_directory, expected):
    run_model()
    (entry,) = cache_directory.iterdir()
    valid_contents = entry.read_bytes()
    flipped = bytearray(valid_contents)
    flipped[-100] ^= 1
    for corrupt_contents in (
        b"",
        valid_contents[:-9],
        bytes(len(valid_contents)),
        flipped,
        Path("m.lite").read_bytes(),
    ):
        entry.write_bytes(corrupt_contents)
        assert_identical(run_model(), expected)
        assert read_files(cache_directory) == {entry.name: valid_contents}
    entry.unlink()
    entry.mkdir()
    assert_identical(run_model(), expected)


def test_compile_writes_complete_files_from_concurrent_processes(
    cache_directory, expected, monkeypatch
):
    """A barrier makes every process write its temporary file before any renames it."""
    barrier, valid_contents = FORK.Barrier(3), Path("m.litex").read_bytes()
    monkeypatch.setattr(os, "fsync", lambda _: barrier.wait(300))
    for child in [ChildProcess(run_model) for _ in range(3)]:
        assert_identical(child.get_result(), expected)
    assert list(read_files(cache_directory).values()) == [valid_contents]
    for child in [ChildProcess(WRITERS["compile"]) for _ in range(3)]:
        assert child.get_result()[0] == 0
    assert (Path("out").read_bytes(), list(Path().glob(PARTIAL_FILE_PATTERN))) == (
        valid_contents,
        [],
    )
