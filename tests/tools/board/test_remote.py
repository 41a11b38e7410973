"""The remote predictor against the local one."""

import dataclasses

import numpy as np
import pytest

import lite
from benchmarks.protocol import make_random_model
from lite.format import read_model
from lite_targets.cpu.cross import compile_for_cpus
from lite_targets.cpu.runtime import host
from lite_tools.board import Board
from lite_tools.board.artifact import ModelArtifact
from support.harness.boards import get_stdio_agent_command, make_running_total_model
from support.harness.requirements import require_corpus
from support.models.onnx_models import (
    assert_close,
    assert_identical,
    convert_to_bytes,
    make_random_array,
    make_small_cnn,
)

X = make_random_array((1, 3, 48, 48))


def test_remote_predictor_matches_local_interface_and_outputs(connected_board, int8_model, target):
    local, predictor = lite.load(int8_model, target), connected_board.load(int8_model, target)
    public = {name for name in dir(local) if not name.startswith("_")}
    assert public - set(dir(predictor)) == {"executable"}
    for name in ("inputs", "outputs", "target", "placement", "metadata", "threads"):
        assert getattr(predictor, name) == getattr(local, name)
    for inputs in (X, [X], {"picture": X.astype(np.float64)}):
        assert_identical(predictor.run(inputs), local.run(X))
    assert predictor.arena_bytes > 0
    with pytest.raises(lite.InputError, match="add the batch axis"):
        predictor.run(X[0])
    predictor.close()
    with pytest.raises(lite.StateError, match="closed"):
        predictor.run(X)


def test_zero_copy_run_supports_dynamic_dimensions(connected_board):
    model = convert_to_bytes(make_small_cnn(("n", 3, 8, 8)))
    predictor = connected_board.load(model, threads=2)
    for batch in (3, 1):
        x, tensor = make_random_array((batch, 3, 8, 8)), predictor.input_tensor("x")
        tensor.resize(x.shape)
        tensor.mutable_data()[...] = x
        tensor.lod = [[0, batch]]
        predictor.zero_copy_run()
        assert_close([predictor.output_tensor(0).data], lite.load(model, "numpy").run(x))
    benchmark = predictor.bench(seconds=0, input_shapes={"x": (500, 3, 8, 8)})
    assert benchmark.threads == 2
    assert benchmark.peak_memory_bytes > benchmark.model_memory_bytes > 500 * 8 * 8 * 8 * 4


def test_zero_copy_run_preserves_lod(connected_board, converted):
    model = converted("paddle/lac_seg")
    sample = np.load(require_corpus("paddle/lac_seg.expected.npz"))
    outputs = []
    for predictor in (lite.load(model, "numpy"), connected_board.load(model, "numpy")):
        tensor = predictor.input_tensor(0)
        tensor.resize(sample["input_0"].shape)
        tensor.mutable_data()[...] = sample["input_0"]
        tensor.lod = [np.ravel(sample["lod"])]
        predictor.zero_copy_run()
        outputs.append((predictor.output_tensor(0).data.tolist(), predictor.output_tensor(0).lod))
    assert outputs[0] == outputs[1]
    assert outputs[1][1] == tensor.lod


def test_clone_has_independent_state(connected_board):
    first, ones = connected_board.load(make_running_total_model(), "numpy"), np.ones(4, np.float32)
    first.run(ones)
    clone = first.clone()
    assert [instance.run(ones)[0][0] for instance in (first, clone, first)] == [2, 1, 3]
    first.reset_state()
    assert first.run(ones)[0][0] == 1


def test_load_preserves_board_error_type(connected_board, int8_model):
    with pytest.raises(lite.MemoryLimitError, match=r"on the board: .*memory_limit allows 10\b"):
        connected_board.load(int8_model, "numpy", memory_limit=10)


def test_load_uploads_model_once(serial_link, start_agent):
    start_agent("--allow-compiled")
    model, progress_calls = convert_to_bytes(make_small_cnn()), []
    for _ in range(2):
        with Board(
            serial_link.desktop, progress=lambda *counts: progress_calls[-1].append(counts)
        ) as board:
            progress_calls.append([])
            assert board.load(model).target == "cpu"
    assert (progress_calls[0][0][0], progress_calls[0][-1][0], progress_calls[1]) == (
        0,
        progress_calls[0][0][1],
        [],
    )


def test_upload_overhead_is_below_ten_percent(serial_link, start_agent):
    start_agent()
    with Board(serial_link.desktop) as board:
        board.load(model := make_random_model(500_000), "numpy")
    assert 0.9 < len(model) / serial_link.bytes_to_board < 1


def test_agent_rejects_compiled_code_by_default(tmp_path):
    model = convert_to_bytes(make_small_cnn())
    program = compile_for_cpus(read_model(model), [host.suggest_cpu_name()])
    with Board(get_stdio_agent_command(tmp_path)) as board:
        with pytest.raises(lite.UnsupportedError, match="--allow-compiled"):
            board.load_compiled(program)
        assert list(tmp_path.iterdir()) == []
        board.load(model)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [model]
    with pytest.raises(lite.StateError, match="closed"):
        board.info()


@pytest.mark.parametrize(
    ("change", "hint"),
    [({"allows_compiled": False}, "--allow-compiled"), ({"release": "0.0"}, "one release"),
     ({"cpu": None, "architecture": "riscv64"}, "no code for riscv64")],
)  # fmt: skip
def test_artifact_has_hint_when_not_compiled(connected_board, change, hint):
    model = convert_to_bytes(make_small_cnn())
    info = dataclasses.replace(connected_board.info(), **change)
    artifact = ModelArtifact.from_model(model, read_model(model), "auto", info)
    assert not artifact.is_compiled
    assert hint in artifact.fallback_hint
