"""C libraries on emulated Cortex-M cores, against the NumPy target."""

import dataclasses

import numpy as np
import pytest

import lite
import lite_converter
from emulation.cortex_m import REQUIRED_PROGRAMS, run_libraries
from lite.format import read_model
from lite.inputs.random_inputs import generate_sample_inputs
from lite.ir.quantization import Quantization
from lite.ir.spec import TensorSpec, make_specs
from lite.ir.value import Value
from lite.ops.elementwise import Add, Clip, Convert, Sqrt
from lite.ops.linear import Conv, Dense
from lite.ops.reduction import Reduce
from lite_converter.building.builder import Builder
from lite_converter.passes import optimize_graph
from lite_targets.cpu.compiler.library import compile_library
from lite_targets.cpu.cpus import CPUS
from support.cases.case_builder import CaseBuilder
from support.cases.kernels import FAMILIES, Case, make_case
from support.harness.requirements import require_corpus, require_long_suite, require_program
from support.models.onnx_models import assert_close, assert_identical

# One CPU for each instruction set. The Cortex-M0 faults on unaligned accesses.
CPU_NAMES = ("cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m55")
LAYER_FAMILIES = ("conv", "depthwise", "dense", "ties")
# The emulated machines have 4 MiB of flash.
MODELS_PER_IMAGE = 4
SMALL_MODELS = (
    *(f"tiny_{task}_int8" for task in ("kws", "vww", "resnet8", "ad")),
    *("tflm_micro_speech_quantized", "tflm_trained_lstm_int8", "tflm_dtln_noise_suppression"),
)


@pytest.fixture(autouse=True)
def require_tools():
    for name in REQUIRED_PROGRAMS:
        require_program(name)


def assert_outputs_match(inference, expected, is_exact):
    outputs = [
        np.frombuffer(contents, array.dtype).reshape(array.shape)
        for contents, array in zip(inference.outputs, expected, strict=True)
    ]
    (assert_identical if is_exact else assert_close)(outputs, expected)


def check_cases(cpu, keys, directory):
    """Run the case of each family and seed in `keys` on `cpu`, and compare its outputs."""
    for start in range(0, len(keys), MODELS_PER_IMAGE):
        cases = {f"{x}{seed}": make_case(x, seed) for x, seed in keys[start:][:MODELS_PER_IMAGE]}
        jobs = [(compile_library(x.graph, [cpu], name), [x.inputs]) for name, x in cases.items()]
        results = run_libraries(cpu.name, jobs, directory)
        for (name, case), (inference,) in zip(cases.items(), results, strict=True):
            print("comparing", name)
            assert_outputs_match(inference, case.compute_expected(), case.is_exact)


@pytest.mark.parametrize(("cpu_name", "seed"), list(zip(CPU_NAMES, (1, 2, 4, 7), strict=True)))
def test_integer_layers_match_numpy(cpu_name, seed, tmp_path):
    check_cases(CPUS[cpu_name], [(family, seed) for family in LAYER_FAMILIES], tmp_path)


# Seed 0 is float32 and seed 11 is dynamic. Some other seeds need more RAM than the machines have.
@pytest.mark.parametrize(("cpu_name", "seed"), list(zip(CPU_NAMES, (8, 4, 0, 11), strict=True)))
def test_all_kernel_families_match_numpy(cpu_name, seed, tmp_path):
    require_long_suite()
    check_cases(CPUS[cpu_name], [(family, seed) for family in FAMILIES], tmp_path)


def test_overwritten_inputs_give_same_results(tmp_path):
    cpu = dataclasses.replace(CPUS["cortex-m4"], overwrites_inputs=True)
    check_cases(cpu, [(family, 4) for family in LAYER_FAMILIES], tmp_path)


def test_overwritten_input_lowers_arena_of_deep_model(converted, tmp_path):
    graph = read_model(converted("tflite/tiny_vww_int8.tflite"))
    cpu, inputs = CPUS["cortex-m4"], generate_sample_inputs(make_specs(graph.inputs, {}, "inputs"))
    library = run_graph(dataclasses.replace(cpu, overwrites_inputs=True), graph, inputs, tmp_path)
    assert library.arena_bytes < compile_library(graph, [cpu], "model").arena_bytes - 5000


def run_graph(cpu, graph, inputs, directory):
    """Assert that `graph` gives NumPy's bytes on `cpu`, and return its library."""
    library = compile_library(graph, [cpu], "model")
    ((inference,),) = run_libraries(cpu.name, [(library, [inputs])], directory)
    assert_outputs_match(inference, Case(graph, inputs, True).compute_expected(), True)
    return library


def test_integer_requantization_is_exact_for_every_sum(tmp_path):
    """Two inputs with weights of 127 and 1 reach every sum in a range, and so every tie in it."""
    random, builder = np.random.default_rng(0), Builder()
    pairs = np.indices((256, 127)).reshape(2, -1).T - 128
    x = Value("x", np.dtype(np.int8), pairs.shape, Quantization.from_scale(1.0))
    scales = [0.5, 2.0**-7, 1 / 6, 3.0, 300.0, 1e-9, *random.uniform(0.002, 0.02, 6)]
    weights = np.tile(np.int8([127, 1]), (len(scales), 1))
    bias = np.float32(random.integers(-2000, 2000, len(scales)) * scales)
    y = builder.add_op(
        Dense(),
        x,
        Value.from_array("weights", weights, Quantization.from_scale(scales, 0, 0)),
        Value.from_array("bias", bias),
    )
    y = builder.requantize(y, np.dtype(np.int8), Quantization.from_scale(1.0, 3))
    graph = optimize_graph(builder.build_graph([x], [("y", y)]))
    assert graph.nodes[0].output.quantization
    run_graph(CPUS["cortex-m0plus"], graph, [pairs.astype(np.int8)], tmp_path)


def test_integer_addition_is_exact_for_every_pair(tmp_path):
    random, builder = np.random.default_rng(0), Builder()
    pairs = list(np.indices((256, 256), np.uint8).reshape(2, -1))
    a, b = (
        Value(name, pairs[0].dtype, pairs[0].shape, Quantization.from_scale(scale, zero_point))
        for name, scale, zero_point in (("a", 0.0394, 0), ("b", 0.1042, 132))
    )
    outputs = []
    for index, op in enumerate((Convert(), Clip(0.0), Clip(-1.0, 6.0), Convert())):
        quantization = Quantization.from_scale(random.uniform(0.03, 0.2), random.integers(-128, 0))
        total = builder.add_op(op, builder.add_op(Add(), a, b))
        outputs.append((f"y{index}", builder.requantize(total, np.dtype(np.int8), quantization)))
    graph = optimize_graph(builder.build_graph([a, b], outputs))
    library = run_graph(CPUS["cortex-m0plus"], graph, pairs, tmp_path)
    assert "__aeabi_fadd" not in {symbol.name for symbol in library.object_file.symbols}


def test_square_root_without_fpu_is_correctly_rounded(tmp_path):
    builder, inputs, arrays = Builder(), [], []
    for dtype in map(np.dtype, (np.float32, np.float64)):
        info = np.finfo(dtype)
        random_values = np.frombuffer(np.random.default_rng(0).bytes(1000 * dtype.itemsize), dtype)
        special = [
            0,
            -0.0,
            1,
            2,
            4,
            np.inf,
            info.max,
            info.tiny,
            info.smallest_subnormal,
            info.tiny / 3,
        ]
        arrays.append(
            np.append(np.array(special, dtype), abs(random_values[np.isfinite(random_values)]))
        )
        inputs.append(Value(dtype.name, dtype, arrays[-1].shape))
    outputs = [(f"root_{x.name}", builder.add_op(Sqrt(), x)) for x in inputs]
    run_graph(CPUS["cortex-m0plus"], builder.build_graph(inputs, outputs), arrays, tmp_path)


@pytest.mark.parametrize("cpu_name", ["cortex-m0plus", "cortex-m33"])
def test_window_larger_than_the_stack_buffer(cpu_name, tmp_path):
    case = CaseBuilder(2, is_quantized=True, is_dynamic=False)
    y = case.add_layer(Conv(), case.add_input((1, 3, 3, 1201)), (3, 2, 2, 1201))
    graph = optimize_graph(case.builder.build_graph(case.inputs, [("y", y)]))
    inputs = [case.arrays[value] for value in case.inputs]
    assert run_graph(CPUS[cpu_name], graph, inputs, tmp_path).stack_bytes < 1024


@pytest.mark.parametrize("memory_limit", [None, 1])
def test_residual_network_runs_without_any_whole_image_in_ram(memory_limit, tmp_path):
    case = CaseBuilder(0, is_quantized=True, is_dynamic=False)
    x = case.add_layer(Conv(pads=(1,) * 4), case.add_input((1, 80, 12, 3)), (8, 3, 3, 3))
    y = case.add_layer(Conv(pads=(2, 1, 0, 1), groups=8), x, (8, 3, 3, 1))
    y = case.add_operator(Add(), x, case.add_layer(Conv(pads=(1,) * 4), y, (8, 3, 3, 8)))
    y = case.add_layer(Conv(strides=(3, 2)), y, (7, 2, 2, 8), per_channel=True)
    y = case.add_operator(Reduce("mean", (1, 2)), y)
    graph = optimize_graph(case.builder.build_graph(case.inputs, [("y", y)]))
    inputs = [case.arrays[value] for value in case.inputs]
    cpu = dataclasses.replace(CPUS["cortex-m4"], memory_limit=memory_limit)
    assert run_graph(cpu, graph, inputs, tmp_path).workspace_bytes < x.size / 2


@pytest.fixture(scope="module")
def corpus_cases(tmp_path_factory):
    """The graph of each small model, with the inputs and NumPy's outputs of consecutive runs."""
    cases = {}
    for name in SMALL_MODELS:
        path = tmp_path_factory.mktemp(name) / "model.lite"
        lite_converter.convert(require_corpus(f"tflite/{name}.tflite"), path, check=False)
        graph, predictor = read_model(path), lite.load(path, target="numpy")
        first = generate_sample_inputs([TensorSpec.from_value(value) for value in graph.inputs])
        runs = [first, [np.roll(array, 1) for array in first]]
        cases[name] = (graph, runs, [predictor.run(inputs) for inputs in runs])
    return cases


@pytest.mark.parametrize("cpu_name", CPU_NAMES)
def test_small_models_match_numpy(cpu_name, corpus_cases, tmp_path):
    jobs = [
        (compile_library(graph, [CPUS[cpu_name]], name), runs)
        for name, (graph, runs, _) in corpus_cases.items()
    ]
    for name, inferences in zip(corpus_cases, run_libraries(cpu_name, jobs, tmp_path), strict=True):
        print("comparing", name)
        for inference, expected in zip(inferences, corpus_cases[name][2], strict=True):
            assert_outputs_match(inference, expected, is_exact=True)
