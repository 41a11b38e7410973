import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import lite
from support.harness.boards import ENVIRONMENT
from support.harness.waiting import HANG_TIMEOUT_SECONDS, wait_until
from support.models.onnx_models import (
    assert_identical,
    convert_to_bytes,
    load_onnx,
    make_onnx_model,
    make_onnx_node,
    make_random_array,
    make_small_cnn,
)

SMALL, LARGE = (1, 3, 8, 8), (1, 3, 128, 128)


@pytest.fixture(params=[SMALL, LARGE], ids=["copied", "in place"])
def shape(request):
    return request.param


@pytest.fixture
def model(tmp_path):
    """Return the path of a model that is large enough to run on several threads."""
    path = tmp_path / "model.lite"
    path.write_bytes(convert_to_bytes(make_small_cnn(LARGE, channels=256)))
    return path


def load_subtraction_model(target):
    return load_onnx(
        make_onnx_model([make_onnx_node("Sub", "a b")], {"a": (2,), "b": (2,)}), target
    )


def test_run_accepts_inputs_by_position_or_name(target):
    predictor = load_subtraction_model(target)
    a, b = np.float32([5, 7]), np.float32([1, 2])
    for inputs in ([a, b], (a, b), {"b": b, "a": a}):
        assert predictor.run(inputs)[0].tolist() == [4, 5]
    assert [spec.name for spec in (*predictor.inputs, *predictor.outputs)] == ["a", "b", "y"]
    with pytest.raises(lite.MissingArgumentError, match="'b'"):
        predictor.run({"a": a})
    with pytest.raises(lite.MissingArgumentError, match="2 inputs"):
        predictor.run(a)
    with pytest.raises(lite.OutOfRangeError, match="no input 'c'"):
        predictor.run({"a": a, "b": b, "c": b})


def test_load_accepts_path_or_buffer(model):
    x, contents = make_random_array(LARGE), bytearray(model.read_bytes())
    predictors = [
        lite.load(source) for source in (model, str(model), contents, memoryview(contents))
    ]
    contents[:] = bytes(len(contents))
    for predictor in predictors[1:]:
        assert_identical(predictor.run(x), predictors[0].run(x))


def test_run_results_are_not_overwritten_by_later_runs(target, shape):
    predictor = load_onnx(make_small_cnn(shape), target)
    results = [predictor.run(make_random_array(shape, seed))[0] for seed in range(3)]
    copies = [result.copy() for result in results]
    predictor.run(make_random_array(shape, 9))
    predictor.input_tensor(0).mutable_data()[...] = 1
    predictor.zero_copy_run()
    assert_identical(results, copies)


def test_run_accepts_any_strides_alignment_and_float_type(target, shape):
    predictor, x = load_onnx(make_small_cnn(shape), target), make_random_array(shape)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(shape)
    read_only = np.broadcast_to(x, shape)
    variants = [
        np.asfortranarray(x),
        np.repeat(x, 2, axis=3)[..., ::2],
        x[..., ::-1].copy()[..., ::-1],
        x.astype(">f4"),
        x.astype(np.float64),
        x.tolist(),
        lite.TensorLite.from_array(x),
    ]
    expected = predictor.run(x)
    for variant in (*variants, unaligned, read_only):
        assert_identical(predictor.run(variant), expected)
        predictor.run(np.zeros_like(x))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (
            make_random_array((1, 8, 8, 3)),
            r"must be float32\[1,3,8,8\], but is float32\[1,8,8,3\].*expects NCHW",
        ),
        (make_random_array((3, 8, 8)), "add the batch axis"),
        (np.zeros(SMALL, np.uint8), r"must be float32\[1,3,8,8\], but is uint8"),
        ("photo.jpg", "must be float32"),
        (None, "must be float32"),
        ([[1, 2], [3]], "not an array"),
    ],
)
def test_run_error_names_expected_input(inputs, message):
    predictor = load_onnx(make_small_cnn(), "numpy")
    predictor.run(make_random_array(SMALL))
    with pytest.raises(lite.InputError, match=message):
        predictor.run(inputs)


def test_run_rejects_float_array_for_uint8_input():
    weights = {"scale": np.float32(0.5), "zero": np.uint8(3)}
    model = make_onnx_model(
        [make_onnx_node("DequantizeLinear", "x scale zero")],
        {"x": np.zeros(4, np.uint8)},
        weights=weights,
    )
    with pytest.raises(lite.InputError, match=r"must be uint8\[4\].*scale 0.5, zero point 3"):
        load_onnx(model).run(np.zeros(4, np.float32))


def test_zero_copy_run_uses_tensors_in_place(target):
    predictor = load_onnx(make_small_cnn(), target)
    with pytest.raises(lite.MissingArgumentError, match="'x'"):
        predictor.zero_copy_run()
    frame = predictor.input_tensor("x").mutable_data()
    predictor.zero_copy_run()
    view = predictor.output_tensor("y").data
    for seed in range(2):
        expected = predictor.run(make_random_array(SMALL, seed))
        frame[...] = make_random_array(SMALL, seed)
        predictor.zero_copy_run()
        assert_identical([view], expected)
    external_input = make_random_array(SMALL, 5)
    predictor.input_tensor(0).share_data_with(lite.TensorLite.from_array(external_input))
    predictor.zero_copy_run()
    assert_identical([view], predictor.run(external_input))


def test_zero_copy_run_detects_resized_input(target):
    predictor = load_onnx(make_small_cnn(("n", 3, "h", "w")), target)
    tensor = predictor.input_tensor(0)
    for shape in ((1, 3, 4, 4), (2, 3, 30, 9), (1, 3, 5, 4)):
        tensor.resize(shape)
        tensor.mutable_data()[...] = make_random_array(shape)
        predictor.zero_copy_run()
        assert_identical(
            [predictor.output_tensor(0).data], predictor.clone().run(make_random_array(shape))
        )
    tensor.resize((9, 3, 99, 99))
    with pytest.raises(lite.MissingArgumentError, match="mutable_data"):
        predictor.zero_copy_run()


def test_zero_copy_run_allocates_no_tensor_in_steady_state(model):
    predictor = lite.load(model)
    predictor.input_tensor(0).mutable_data()
    predictor.zero_copy_run(), predictor.zero_copy_run()
    tracemalloc.start()
    predictor.zero_copy_run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000


def test_run_serializes_concurrent_calls(target, shape):
    predictor = load_onnx(make_small_cnn(shape), target)
    inputs = [make_random_array(shape, seed) for seed in range(2)]
    expected = [predictor.run(x) for x in inputs]
    with ThreadPoolExecutor(2) as pool:
        for index, results in enumerate(pool.map(predictor.run, inputs * 40)):
            assert_identical(results, expected[index % 2])


def test_clone_allocates_only_an_arena(model):
    predictor = lite.load(model)
    tracemalloc.start()
    clone = predictor.clone()
    added = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert clone.executable is predictor.executable
    assert added < clone.arena_bytes + 20_000
    expected = predictor.run(make_random_array(LARGE))
    predictor.close()
    assert_identical(clone.run(make_random_array(LARGE)), expected)


def test_close_is_idempotent_and_keeps_views_valid(model, target):
    with lite.load(model, target, threads=2) as predictor:
        frame = predictor.input_tensor(0).mutable_data()
        frame[...] = make_random_array(LARGE)
        predictor.zero_copy_run()
        view = predictor.output_tensor(0).data
        copies = view.copy()
    predictor.close()
    for operation in (predictor.zero_copy_run, predictor.clone, partial(predictor.run, frame)):
        with pytest.raises(lite.StateError, match="closed"):
            operation()
    del predictor, operation
    gc.collect()
    frame[...] = 0
    assert_identical([view], [copies])


def test_predictor_releases_threads_and_descriptors_when_closed_or_collected(model):
    def list_entries(kind):
        gc.collect()
        return set(os.listdir(f"/proc/self/{kind}"))  # noqa: PTH208

    lite.load(model).close()
    threads, descriptors = list_entries("task"), list_entries("fd")
    closed, dropped = lite.load(model, threads=3), lite.load(model, threads=3)
    assert len(list_entries("task") - threads) == 4
    closed.close()
    del dropped
    # The kernel lists a thread for a moment after it is joined.
    wait_until(lambda: list_entries("task") <= threads)
    assert len(list_entries("fd")) <= len(descriptors)


def test_predictor_is_unaffected_by_overwriting_its_file(model, target):
    predictor = lite.load(model, target)
    expected = predictor.run(make_random_array(LARGE))
    model.write_bytes(b"shorter")
    assert_identical(predictor.run(make_random_array(LARGE)), expected)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_predictor_runs_in_forked_child_when_lock_was_held(model):
    predictor, x = lite.load(model, threads=2), make_random_array(LARGE)
    (expected,) = predictor.run(x)
    with predictor._lock.hold():
        if (child := os.fork()) == 0:
            signal.alarm(HANG_TIMEOUT_SECONDS)
            is_correct = np.array_equal(predictor.run(x)[0], expected)
            has_worker_thread = len(list(Path("/proc/self/task").iterdir())) > 1
            predictor.close()
            os._exit(0 if is_correct and has_worker_thread else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_predictor_can_be_pickled_for_worker_process(model, target):
    predictor, x = lite.load(model, target, threads=2), make_random_array(LARGE)
    assert pickle.loads(pickle.dumps(predictor)).threads == 2
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_identical(pool.apply(lite.Predictor.run, (predictor, x)), predictor.run(x))


def test_run_returns_empty_result_for_empty_batch(target):
    predictor = load_onnx(make_small_cnn(("n", 3, 8, 8)), target)
    assert predictor.run(make_random_array((0, 3, 8, 8)))[0].shape == (0, 8, 8, 8)


def test_conv_propagates_nan_only_within_window(target):
    x = make_random_array(SMALL)
    x[0, 0, 0, 0] = np.nan
    is_nan = np.isnan(load_onnx(make_small_cnn(), target).run(x)[0])
    assert is_nan[..., :3, :3].all()
    assert is_nan.sum() == 8 * 3 * 3


def test_quantize_saturates_and_maps_nan_to_minimum(target):
    weights = {"scale": np.float32(0.5), "zero": np.int8(3)}
    model = make_onnx_model(
        [make_onnx_node("QuantizeLinear", "x scale zero")], {"x": (7,)}, weights=weights
    )
    x = np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30, 0.25, 0.75])
    assert load_onnx(model, target).run(x)[0].tolist() == [-128, 127, -128, 127, -128, 3, 5]


@pytest.mark.parametrize("index", [4, -5, 2**40])
def test_gather_rejects_out_of_range_index_and_recovers(target, index):
    inputs, weights = {"i": np.zeros(2, np.int64)}, {"table": make_random_array((4, 8))}
    predictor = load_onnx(
        make_onnx_model([make_onnx_node("Gather", "table i")], inputs, weights=weights), target
    )
    with pytest.raises(lite.OutOfRangeError):
        predictor.run(np.int64([0, index]))
    assert_identical(predictor.run(np.int64([3, -4])), [weights["table"][[3, 0]]])


def test_sigint_interrupts_run_loop(model):
    script = (
        "import lite, numpy, signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "p = lite.load(sys.argv[1], threads=2); x = numpy.zeros(p.inputs[0].shape, 'f')\n"
        "print(flush=True)\n"
        "while True: p.run(x)"
    )
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", script, model], stdout=pipe, stderr=pipe) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in child.communicate(timeout=HANG_TIMEOUT_SECONDS)[1]


def test_threads_are_joined_before_interpreter_exit(model):
    script = (
        "import atexit, os, sys\n"
        "from support.harness.waiting import wait_until\n"
        "threads = lambda: len(os.listdir('/proc/self/task'))\n"
        "atexit.register(lambda: wait_until(lambda: threads() == before) or print('joined'))\n"
        "import lite, numpy\n"
        "before = threads()\n"
        "p = lite.load(sys.argv[1], threads=4); p.run(numpy.zeros(p.inputs[0].shape, 'f'))"
    )
    command = [sys.executable, "-c", script, model]
    assert subprocess.check_output(command, env=ENVIRONMENT) == b"joined\n"


def test_predictor_uses_external_arena(model, target):
    size = lite.load(model, target).arena_bytes
    arena = np.full(size + 64, 0xFF, np.uint8)
    results = lite.load(model, target, arena=arena).run(make_random_array(LARGE))
    assert (arena != 0xFF).any()
    assert_identical(results, lite.load(model, target).run(make_random_array(LARGE)))
    with pytest.raises(lite.MemoryLimitError, match=f"needs {size:,} bytes"):
        lite.load(model, target, arena=bytearray(size - 1))
    with pytest.raises(lite.InputError, match="writable"):
        lite.load(model, target, arena=bytes(size + 64))


def test_memory_limit_error_names_required_and_allowed_bytes(target):
    predictor = load_onnx(make_small_cnn(("n", 3, 8, 8)), target, memory_limit=20_000)
    expected = predictor.run(make_random_array(SMALL))
    with pytest.raises(lite.MemoryLimitError, match=r"needs [\d,]+ bytes.*allows 20,000"):
        predictor.run(make_random_array((100, 3, 8, 8)))
    assert_identical(predictor.run(make_random_array(SMALL)), expected)


def test_load_raises_specific_error_classes():
    error_types = (lite.MissingArgumentError, lite.OutOfRangeError, lite.MalformedModelError)
    assert all(issubclass(kind, lite.LiteError) for kind in error_types)
    with pytest.raises(lite.FileError, match=r"absent\.lite"):
        lite.load("absent.lite")
    with pytest.raises(lite.MalformedModelError, match=r"not a \.lite file"):
        lite.load(b"")
    with pytest.raises(lite.UnsupportedError, match="choose from cpu"):
        lite.load(b"", target="abacus")
    with pytest.raises(lite.InputError, match="threads"):
        lite.load(b"", threads=0)
