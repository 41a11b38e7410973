"""The OpenCL target: placement, transfers, caching, tuning, profiling and errors."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyopencl as cl
import pytest

import lite
from lite.ops.elementwise import Negate
from lite_targets.opencl import OpenClTarget, launch, tuning
from lite_targets.opencl import cache as cache_files
from lite_tools.cli import main
from support.harness.boards import ENVIRONMENT, make_chain_model
from support.harness.child_process import ChildProcess, fill_disk, terminate_during_write
from support.harness.opencl import MALI, override_properties
from support.models.onnx_models import (
    assert_close,
    convert_to_bytes,
    load_onnx,
    make_onnx_model,
    make_onnx_node,
    make_random_array,
    make_small_cnn,
)

X = make_random_array((1, 3, 8, 8))


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "model.lite"
    path.write_bytes(convert_to_bytes(make_small_cnn()))
    return path


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGELITE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def record_calls(monkeypatch, owner, name):
    """Wrap `owner.name`, and return a list that receives each call's positional arguments."""
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or original(*a, **k))
    return calls


def check_predictor(predictor, model, x=X):
    """Compare the outputs of `predictor` for `x` with those of `model` on the NumPy target."""
    assert_close(predictor.run(x), lite.load(model, "numpy").run(x))


def test_placement_reports_reason_for_unsupported_node():
    nodes = [
        make_onnx_node("Relu", "x", "a"),
        make_onnx_node("Sin", "a", "b"),
        make_onnx_node("Tanh", "b"),
    ]
    model = convert_to_bytes(make_onnx_model(nodes, {"x": X.shape}))
    predictor = lite.load(model, "opencl")
    assert [node.target for node in predictor.placement] == ["opencl", "cpu", "opencl"]
    assert "function has no OpenCL kernel" in predictor.placement[1].reason
    check_predictor(predictor, model)


def test_compile_rejects_model_without_supported_nodes():
    with pytest.raises(lite.UnsupportedError, match=r"no node .* can run on OpenCL.*no OpenCL ke"):
        load_onnx(make_onnx_model([make_onnx_node("Sin", "x")], {"x": X.shape}), "opencl")


@pytest.mark.parametrize(("has_unified_memory", "transfer"), [(1, "map_buffer"), (0, "copy")])
def test_run_transfers_only_input_and_output(model, monkeypatch, has_unified_memory, transfer):
    with override_properties(has_unified_memory=has_unified_memory):
        predictor = lite.load(model, "opencl")
        names = ("enqueue_map_buffer", "enqueue_copy", "Buffer", "Program")
        calls = {name: record_calls(monkeypatch, cl, name) for name in names}
        check_predictor(predictor, model)
    assert {name: len(recorded) for name, recorded in calls.items() if recorded} == {
        f"enqueue_{transfer}": 2
    }


def test_gpu_uses_images_within_size_limits(model, opencl, monkeypatch):
    images = record_calls(monkeypatch, opencl, "create_image")
    for limits, expected_sizes in (((16, 8), [(16, 8), (16, 8)]), ((8, 8), [(8, 8)]), ((8, 7), [])):
        images.clear()
        with override_properties(**MALI, max_image_size=limits):
            check_predictor(lite.load(model, "opencl"), model)
        assert [size for _, size in images] == expected_sizes


def test_resize_reuses_uploaded_weights(opencl, monkeypatch):
    model = convert_to_bytes(make_small_cnn(("batch", 3, 8, 8)))
    predictor = lite.load(model, "opencl")
    check_predictor(predictor, model)
    uploads = record_calls(monkeypatch, opencl, "create_constant_buffer")
    builds = record_calls(monkeypatch, opencl, "build_program")
    for batch in (2, 1, 0, 2):
        check_predictor(predictor, model, make_random_array((batch, 3, 8, 8), batch))
    assert (len(uploads), len(builds)) == (0, 1)


def test_clones_run_concurrently(model):
    first = lite.load(model, "opencl")
    inputs = [make_random_array(X.shape, seed) for seed in range(3)]
    expected = [first.run(x)[0] for x in inputs]

    def run_repeatedly(index):
        with first.clone() as clone:
            return all((clone.run(inputs[index])[0] == expected[index]).all() for _ in range(30))

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(run_repeatedly, range(3)))


def test_kernel_source_omits_model_names(opencl, monkeypatch):
    name, builds = "injected*/}#", record_calls(monkeypatch, opencl, "build_program")
    nodes = [make_onnx_node("Mul", f"{name}0 {name}1", f"{name}2", name=name)]
    model = make_onnx_model(nodes, {f"{name}0": X.shape}, [f"{name}2"], {f"{name}1": X})
    assert_close(load_onnx(model, "opencl").run(X), [X * X])
    assert "kernel void" in builds[0][0] and "injected" not in builds[0][0]


def test_cache_reuses_binary_unless_corrupt_or_stale(model, cache, opencl, monkeypatch):
    lite.load(model, "opencl")
    programs = record_calls(monkeypatch, cl, "Program")
    check_predictor(lite.load(model, "opencl"), model)
    (entry,) = cache.glob("*.clbin")
    entry.write_bytes(entry.read_bytes()[:-9])
    check_predictor(lite.load(model, "opencl"), model)
    monkeypatch.setattr(opencl, "identity", (*opencl.identity, "a new driver"))
    lite.load(model, "opencl")
    assert [isinstance(arguments[1], str) for arguments in programs] == [False, True, True]


@pytest.mark.parametrize("fault", [fill_disk, terminate_during_write], ids=["full", "killed"])
def test_cache_rebuilds_entry_after_interrupted_write(model, cache, monkeypatch, fault):
    write_entry = cache_files.write_entry
    with monkeypatch.context() as patch:
        patch.setattr(
            cache_files,
            "write_entry",
            lambda *x: ChildProcess(fault, lambda: write_entry(*x)).get_result(),
        )
        check_predictor(lite.load(model, "opencl"), model)
    assert not list(cache.glob("*.clbin"))
    check_predictor(lite.load(model, "opencl"), model)
    assert len(list(cache.glob("*.clbin"))) == 1


def test_bench_succeeds_with_read_only_home(tmp_path):
    (home := tmp_path / "home").mkdir(0o500)
    (model := tmp_path / "m.lite").write_bytes(make_chain_model(Negate()))
    environment = {x: y for x, y in ENVIRONMENT.items() if "CACHE" not in x} | {"HOME": str(home)}
    script = "import support.harness.child_process as c; c.drop_root_capabilities(); "
    script += "import lite_tools.__main__"
    argv = [sys.executable, "-c", script, "bench", model, "--target", "opencl", "--seconds", "0"]
    process = subprocess.run(argv, env=environment, capture_output=True, text=True)
    assert (process.returncode, process.stderr, list(home.iterdir())) == (0, "", [])


def test_tuning_caches_fastest_candidate(cache, monkeypatch):
    weights = {"w": make_random_array((4, 16))}
    model = convert_to_bytes(
        make_onnx_model([make_onnx_node("MatMul", "x w")], {"x": (512, 4)}, weights=weights)
    )
    measure, x = launch.BoundKernel.measure_seconds, make_random_array((512, 4))
    monkeypatch.setattr(
        launch.BoundKernel,
        "measure_seconds",
        lambda call, queue: measure(call, queue) + 1e3 * call.group_shape[1],
    )

    def get_group_shape(predictor):
        calls = record_calls(monkeypatch, cl, "enqueue_nd_range_kernel")
        check_predictor(predictor, model, x)
        return calls[0][-1]

    with override_properties(**MALI | {"compute_unit_count": 8}):
        assert get_group_shape(lite.load(model, "opencl")) == (4, 16)
        assert get_group_shape(lite.load(model, OpenClTarget(tune=True))) == (4, 4)
        searches = record_calls(monkeypatch, tuning, "_search_tuning")
        assert get_group_shape(lite.load(model, "opencl")) == (4, 4)
        assert get_group_shape(lite.load(model, OpenClTarget(tune=True))) == (4, 4)
    assert not searches


def test_profile_uses_device_events(model, monkeypatch, capsys):
    measure, seconds = launch.BoundKernel.measure_seconds, []
    monkeypatch.setattr(
        launch.BoundKernel,
        "measure_seconds",
        lambda *args: seconds.append(measure(*args)) or seconds[-1],
    )
    predictor = lite.load(model, "opencl", profile=True)
    check_predictor(predictor, model)
    counters = predictor.executable.performance_data()
    assert [counter.total_seconds for counter in counters if counter.nodes] == seconds != []
    options = ["--target", "opencl:0", "--profile", "--json", "--seconds", "0", "--half"]
    assert main(["bench", str(model), *options]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["device"].startswith("opencl:0 ")
    assert ["conv"] in [row["ops"] for row in report["profile"]]


def test_run_rejects_tensor_beyond_int32_indices():
    nodes = [make_onnx_node("Add", "x z", "sums"), make_onnx_node("ReduceMax", "sums")]
    predictor = load_onnx(make_onnx_model(nodes, {"x": ("rows", 1), "z": (1, "columns")}), "opencl")
    with pytest.raises(lite.MemoryLimitError, match="4,294,967,296 elements"):
        predictor.run([make_random_array((1 << 16, 1)), make_random_array((1, 1 << 16))])


def test_devices_are_listed_and_selected_by_index_or_name(opencl, capsys):
    assert main(["targets"]) == 0
    assert f"opencl:0 {opencl.name}" in capsys.readouterr().out
    assert (
        OpenClTarget(0).open_device()
        is OpenClTarget(opencl.name[1:-1].upper()).open_device()
        is opencl
    )
    for choice in ("opencl:99", "opencl:-1", "opencl:no such name"):
        with pytest.raises(lite.UnsupportedError, match=r"no OpenCL device .*choose from opencl:0"):
            lite.load(b"", choice)


def test_opencl_options_are_rejected_on_other_targets(model, capsys):
    assert main(["bench", str(model), "--tune"]) == 1
    assert "need --target opencl" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("import sys; sys.modules['pyopencl'] = None", 'pip install ".[opencl]"'),
        ("import pyopencl; pyopencl.get_platforms = list", "no OpenCL driver is installed"),
        ("import pyopencl; pyopencl.Platform.get_devices = lambda _: []", "find no device"),
    ],
)
def test_missing_dependency_is_reported_in_one_line(model, setup, message):
    script = f"{setup}; from lite_tools.cli import main; raise SystemExit(main())"
    command = [sys.executable, "-c", script, "bench", model, "--target", "opencl"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (1, "", 1)
    assert message in process.stderr


def test_build_error_includes_compiler_log(model, monkeypatch):
    monkeypatch.setattr(launch, "_PREAMBLE", "#error simulated build failure")
    with pytest.raises(lite.UnsupportedError, match=r"(?s)BUILD_PROGRAM_FAILURE.*simulated build"):
        lite.load(model, "opencl")


@pytest.mark.parametrize("limit", [{"max_allocation_bytes": 1000}, {"memory_bytes": 4200}])
def test_memory_error_reports_required_bytes(model, limit):
    (limit_bytes,) = limit.values()
    message = rf"too little memory: [\d,]+ bytes are required .* allows {limit_bytes:,}"
    with override_properties(**limit), pytest.raises(lite.MemoryLimitError, match=message):
        lite.load(model, "opencl")


def test_memory_limit_includes_device_tensors(opencl, monkeypatch):
    model = convert_to_bytes(make_small_cnn(("batch", 3, 8, 8)))
    buffers = record_calls(monkeypatch, opencl, "create_buffer")
    check_predictor(lite.load(model, "opencl"), model)
    ((size,),) = buffers
    predictor = lite.load(model, "opencl", memory_limit=size)
    check_predictor(predictor, model)
    with pytest.raises(lite.MemoryLimitError, match=f"{2 * size:,} on the device"):
        predictor.run(make_random_array((2, 3, 8, 8)))
    check_predictor(predictor, model)
    assert buffers == [(size,)] * 2
