"""Passing LoDs into and out of a model."""

import numpy as np
import pytest

import lite
from lite.dtypes import FLOAT32, INT32
from lite.ir.extent import make_dynamic_dim
from lite.ir.value import Value
from lite.ops.sequences import SequencePool
from lite.runtime.executable import Executable
from lite_converter import convert
from lite_converter.building.builder import Builder
from lite_targets.cpu import CpuTarget
from support.models.paddle_files import make_op, save_model

ROWS = np.arange(10, dtype=np.float32).reshape(5, 2)


@pytest.fixture
def predictor(target, tmp_path):
    """Return a predictor whose outputs are the sum of each inner sequence, and its input."""
    pool = make_op("sequence_pool", "X=x", pooltype="SUM", pad_value=-1.0)
    convert(save_model(tmp_path, [pool], {"x": (-1, 2)}, None, ("y", "x"), 2), tmp_path / "m.lite")
    return lite.load(tmp_path / "m.lite", target, threads=2)


def make_lod_tensor(lod, rows=ROWS):
    result = lite.TensorLite.from_array(rows)
    result.lod = lod
    return result


def test_predictor_inputs_exclude_offsets(predictor):
    assert [(spec.name, spec.lod_level) for spec in predictor.inputs] == [("x", 2)]
    assert [spec.lod_level for spec in predictor.outputs] == [1, 2]


def test_run_treats_array_as_one_sequence(predictor):
    for _ in range(2):
        assert predictor.run(ROWS)[0].tolist() == [[20, 25]]


def test_run_accepts_offsets_as_arrays(predictor):
    named = {"x": ROWS, "x.lod0": [0, 2], "x.lod1": [0, 1, 5]}
    for inputs in (named, list(named.values())):
        assert predictor.run(inputs)[0].tolist() == [[0, 1], [20, 24]]
    assert predictor.run(list(ROWS[:3]))[0].tolist() == [[6, 9]]


def test_run_accepts_empty_sequences_and_batches(predictor):
    sums = predictor.run({"x": make_lod_tensor([[0, 1, 3], [0, 2, 2, 5]])})[0]
    assert sums.tolist() == [[2, 4], [-1, -1], [18, 21]]
    assert predictor.run(make_lod_tensor([[0], [0]], ROWS[:0]))[0].shape == (0, 2)


def test_zero_copy_run_uses_current_lod(predictor):
    inputs = predictor.input_tensor(0)
    inputs.share_data_with(make_lod_tensor([]))
    for lod in ([[0, 2], [0, 1, 5]], [[0, 1, 2], [0, 4, 5]]):
        inputs.lod = lod
        for _ in range(3):
            predictor.zero_copy_run()
            sums, passthrough = map(predictor.output_tensor, (0, 1))
            assert sums.data.tolist() == np.add.reduceat(ROWS, lod[1][:-1]).tolist()
            assert (sums.lod, passthrough.lod) == (lod[:1], lod)


def test_saved_executable_preserves_lods(predictor, tmp_path):
    predictor.executable.save(tmp_path / "m.litex")
    executable = lite.load_compiled(tmp_path / "m.litex").executable
    outputs = [executable.create_output_tensor(index) for index in (0, 1)]
    executable.call(outputs, [make_lod_tensor([[0, 2], [0, 1, 5]])])
    assert (outputs[0].data.tolist(), outputs[0].lod) == ([[0, 1], [20, 24]], [[0, 2]])


@pytest.mark.parametrize(
    "lod",
    [
        [[0, 5]],
        [[0, 1], [0, 6]],
        [[0, 2], [0, 9, 5]],
        [[0, 1], [-1, 5]],
        [[0, 2], [0, 5]],
        [[], []],
        [[0, 1], [0, 2**70]],
    ],
)
def test_run_rejects_invalid_lod(predictor, lod):
    with pytest.raises(lite.LiteError, match=r"input 0 \('x'\).*LoD"):
        predictor.run(make_lod_tensor(lod))
    predictor.input_tensor(0).share_data_with(make_lod_tensor(lod))
    with pytest.raises(lite.LiteError, match="LoD"):
        predictor.zero_copy_run()


def test_kernels_validate_offsets_passed_as_plain_inputs(target):
    b, inputs = (
        Builder(),
        [Value("x", FLOAT32, (5, 2)), Value("ends", INT32, (make_dynamic_dim("n"),))],
    )
    graph = b.build_graph(inputs, [("y", b.add_op(SequencePool("max"), *inputs))])
    compile_graph = CpuTarget().compile if target == "cpu" else Executable.from_graph
    predictor = lite.Predictor(compile_graph(graph))
    for offsets in ([0, 6], [1, 5], [0, 4], [0, 3, 2, 5], [0, -(2**31), 5], [0, 2**31 - 1, 5]):
        with pytest.raises(lite.OutOfRangeError, match="must rise from 0"):
            predictor.run([ROWS, offsets])
    with pytest.raises(lite.InputError, match="must rise from 0"):
        predictor.run([ROWS, [0]])
    assert predictor.run([ROWS, [0, 5]])[0].tolist() == [[8, 9]]
