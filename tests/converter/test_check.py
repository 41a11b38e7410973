"""The comparison of a converted model with its source's framework."""

import dataclasses
import sys

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnxruntime import quantization

import lite
import lite_converter.check
from benchmarks import graph_faults
from benchmarks.source_check import run_campaign
from lite.inputs.dimensions import choose_dimensions
from lite.ops.elementwise import Exp, Sigmoid
from lite.ops.linear import Linear
from lite.runtime.executable import Executable
from lite_converter import convert
from lite_converter.check import check_against_source, frameworks
from lite_converter.check.framework_process import ComparisonUnavailableError
from lite_converter.frontends import SourceModel
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.frontends.onnx.lowerings import arithmetic as onnx_operators
from lite_converter.frontends.tflite.lowerings import arithmetic as tflite_operators
from lite_converter.passes import folding, optimize_graph
from lite_tools.cli import main
from support.harness.litert import serialize_tflite
from support.harness.requirements import require_corpus
from support.models import tflite_models
from support.models.onnx_text import parse_onnx_text
from support.models.tflite_builder import TensorType, TfliteBuilder


@pytest.fixture
def source(tmp_path):
    onnx.save(
        parse_onnx_text("g (float[n, 5] x) => (float[n, 5] y) { y = Tanh(x) }"), tmp_path / "m.onnx"
    )
    return tmp_path / "m.onnx"


def test_convert_command_reports_check(source, capsys):
    main(["convert", str(source), "-o", str(source.with_suffix(".lite"))])
    assert "checked: matches ONNX Runtime" in capsys.readouterr().out


def test_convert_command_writes_mismatching_model_only_with_no_check(source, monkeypatch, capsys):
    monkeypatch.setitem(onnx_operators._DIRECT_OPERATORS, "Tanh", Sigmoid())
    output = source.with_suffix(".lite")
    output.write_bytes(b"earlier")
    argv = ["convert", str(source), "-o", str(output)]
    assert main(argv) == 1
    assert (
        "differs from ONNX Runtime on random input, first at output 'y'" in capsys.readouterr().err
    )
    assert output.read_bytes() == b"earlier"
    assert main([*argv, "--no-check"]) == 0
    assert lite.load(output, "numpy").outputs[0].name == "y"


def test_check_rejects_wrong_quantized_conversion(tmp_path, monkeypatch):
    monkeypatch.setitem(tflite_operators._DIRECT_OPERATORS, "LOGISTIC", Exp())
    builder = TfliteBuilder()
    x = builder.add_random_input(200, like=TensorType(np.int8, 0.02))
    builder.set_outputs(
        builder.add_op("LOGISTIC", x, out=TensorType(np.int8, 1 / 256, -128, shape=(200,)))
    )
    (tmp_path / "m.tflite").write_bytes(serialize_tflite(builder.model))
    with pytest.raises(lite.UnsupportedError, match="differs from LiteRT"):
        convert(tmp_path / "m.tflite", tmp_path / "m.lite")


def test_check_tolerates_fault_in_one_kernel_set(source, monkeypatch):
    def run_framework(request, kernels, directory):
        traces = frameworks.record_traces(request, kernels, directory)
        for path in (trace.runs[0].outputs["y"] for trace in traces.values()):
            np.save(path, np.load(path) + (kernels == "plain"))
        return traces

    monkeypatch.setattr(lite_converter.check, "run_framework", run_framework)
    assert convert(source, source.with_suffix(".lite")).check.agrees


def test_check_reports_missing_framework(source, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    check = convert(source, source.with_suffix(".lite")).check
    assert not check.agrees
    assert "not checked against ONNX Runtime: onnxruntime is not installed" in check.message


@pytest.mark.parametrize(
    "name",
    [
        "onnx/silero_vad.onnx",
        "tflite/tiny_kws_int8.tflite",
        "tflite/tiny_kws_float32.tflite",
        "tflite/tflm_person_detect.tflite",
        "tflite/wakeword_melspectrogram.tflite",
        "regressions/faults/yunet_float16_keep_io.onnx",
    ],
)
def test_check_accepts_corpus_models(name, tmp_path):
    assert convert(require_corpus(name), tmp_path / "m.lite").check.agrees


@pytest.fixture
def in_process_framework(monkeypatch):
    """Run the framework in the test's process, which avoids the subprocess's startup time."""

    def run_framework(request, kernels, directory):
        try:
            return frameworks.record_traces(request, kernels, directory)
        except Exception as error:
            raise ComparisonUnavailableError(str(error)) from error

    monkeypatch.setattr(lite_converter.check, "run_framework", run_framework)


def save_model(directory, model):
    if isinstance(model, TfliteBuilder):
        (directory / "m.tflite").write_bytes(serialize_tflite(model.model))
        return directory / "m.tflite"
    onnx.save(model, directory / "m.onnx")
    return directory / "m.onnx"


def check_model(path, edit_graph=None, **override_fields):
    source, io_overrides = SourceModel(path), IoOverrides(**override_fields)
    graph = optimize_graph(source.take_graph(io_overrides))
    if edit_graph:
        edit_graph(graph)
    return check_against_source(source, graph, io_overrides)


def find_linear_nodes(graph):
    return [node for node in graph.nodes if isinstance(node.op, Linear)]


def replace_constant(node, index, edit_array):
    data = node.inputs[index].data.copy()
    edit_array(data)
    node.inputs[index] = dataclasses.replace(node.inputs[index], data=data)


def create_onnx_network(dtype=np.float32):
    """Return a residual block whose height, width and channel count are equal."""
    generator, name = np.random.default_rng(0), "float16" if dtype == np.float16 else "float"
    shapes = {"w1": (8, 3, 3, 3), "w2": (8, 8, 3, 3), "w3": (10, 128)}
    shapes |= {"b1": (8,), "b2": (8,), "b3": (10,)}
    return parse_onnx_text(
        f"""g ({name}[1, 3, 8, 8] x) => ({name}[1, 10] y) {{
            c1 = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
            r1 = Relu(c1)
            c2 = Conv<pads = [1, 1, 1, 1]>(r1, w2, b2)
            sum = Add(c2, r1)
            pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(sum)
            flat = Flatten(pooled)
            y = Gemm<transB = 1>(flat, w3, b3)
        }}""",
        **{key: generator.normal(0, 0.3, shape).astype(dtype) for key, shape in shapes.items()},
    )


def create_tflite_network():
    builder = TfliteBuilder()
    x, scale = builder.add_random_input(1, 8, 8, 8, like=TensorType(np.int8, 0.02)), 0.02
    for output_scale in (0.08, 0.2, 0.5):
        weights = builder.add_constant(builder.make_random_array(8, 3, 3, 8, dtype=np.int8), 0.002)
        bias = builder.add_constant(
            builder.random.integers(-9000, 9000, 8, np.int32), scale * 0.002
        )
        like = TensorType(np.int8, output_scale, -100, shape=(1, 8, 8, 8))
        options = {**tflite_models.UNIT_STRIDES, "padding": 0, "fusedActivationFunction": 1}
        x, scale = builder.add_op("CONV_2D", x, weights, bias, out=like, **options), output_scale
    return builder.set_outputs(x)


class CalibrationReader:
    def __init__(self):
        self.samples = iter(np.random.default_rng(0).random((4, 1, 3, 8, 8), np.float32))

    def get_next(self):
        return next(({"x": sample} for sample in self.samples), None)


def save_network(directory, form):
    if form == "tflite-int8":
        return save_model(directory, create_tflite_network())
    dtype = np.float16 if form == "float16" else np.float32
    path = save_model(directory, create_onnx_network(dtype))
    if form == "dynamic":
        quantization.quantize_dynamic(path, path, weight_type=quantization.QuantType.QUInt8)
    elif form in ("QDQ", "QOperator"):
        quantization.quantize_static(
            path,
            path,
            CalibrationReader(),
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QUInt8,
        )
    return path


@pytest.mark.parametrize(
    "form", ["float32", "float16", "QDQ", "QOperator", "dynamic", "tflite-int8"]
)
def test_check_detects_injected_faults(form, tmp_path, in_process_framework):
    outcomes = list(run_campaign(save_network(tmp_path, form), (0, 1), round_count=3, seed=0))
    assert len(outcomes) >= 15
    missed = [outcome for outcome in outcomes if not outcome.is_detected]
    assert len(missed) <= 0.05 * len(outcomes), str(missed)


def test_check_accepts_subnormal_float16_results(tmp_path, in_process_framework):
    body = "small = Mul(x, gain) smaller = Mul(small, gain) y = Mul(smaller, gain)"
    text = f"g (float16[64] x) => (float16[64] y) {{ {body} }}"
    model = parse_onnx_text(text, gain=np.linspace(0.004, 0.006, 64, dtype=np.float16))
    assert convert(save_model(tmp_path, model), tmp_path / "m.lite").check.agrees


def test_check_names_first_differing_layer(tmp_path, in_process_framework):
    def zero_channels(graph):
        for node in find_linear_nodes(graph)[1:]:
            replace_constant(node, 1, lambda weights: weights[0].fill(0))

    with pytest.raises(lite.UnsupportedError, match="first at layer 't6'"):
        check_model(save_network(tmp_path, "tflite-int8"), zero_channels)


def test_check_detects_zeroed_quarter_of_resnet8_convolution():
    def zero_quarter(graph):
        graph_faults.zero_quarter(find_linear_nodes(graph)[-2], None)

    with pytest.raises(lite.UnsupportedError, match=r"first at layer .*conv2d_8"):
        check_model(require_corpus("tflite/tiny_resnet8_int8.tflite"), zero_quarter)


def test_check_detects_offset_of_one_step(tmp_path, in_process_framework):
    def shift_zero_point(graph):
        output = graph.outputs[0]
        output.quantization = dataclasses.replace(
            output.quantization, zero_point=output.quantization.zero_point + 1
        )

    with pytest.raises(lite.UnsupportedError, match="first at output"):
        check_model(save_network(tmp_path, "tflite-int8"), shift_zero_point)


def test_check_detects_fault_in_pass(tmp_path, in_process_framework, monkeypatch):
    monkeypatch.setattr(
        folding._NeighborFolder, "try_fold_consumer", lambda self, producer, node: True
    )
    with pytest.raises(lite.UnsupportedError, match="differs from ONNX Runtime"):
        convert(save_network(tmp_path, "float32"), tmp_path / "m.lite")


@pytest.mark.parametrize("shape", ["1", "50"])
def test_check_detects_fault_in_scores_beside_boxes(shape, tmp_path, in_process_framework):
    weights = np.random.default_rng(0).random((6, 5), np.float32) * np.float32([100] * 4 + [0.2])
    text = f"g (float[{shape}, 6] x) => (float[{shape}, 5] y) {{ y = MatMul(x, w) }}"
    path = save_model(tmp_path, parse_onnx_text(text, w=weights))

    def scale_scores(graph):
        replace_constant(*find_linear_nodes(graph), 1, lambda w: np.multiply(w[4], 1.02, out=w[4]))

    assert check_model(path).agrees
    with pytest.raises(lite.UnsupportedError, match="output 'y'"):
        check_model(path, scale_scores)


def test_check_detects_fault_in_small_second_output(tmp_path, in_process_framework, monkeypatch):
    monkeypatch.setitem(onnx_operators._DIRECT_OPERATORS, "Tanh", Sigmoid())
    text = "g (float[9] x) => (float[9] a, float[9] b) { a = Mul(x, k) t = Tanh(x) b = Div(t, k) }"
    with pytest.raises(lite.UnsupportedError, match="layer 't'"):
        check_model(save_model(tmp_path, parse_onnx_text(text, k=np.float32(1e6))))


def test_check_detects_wrong_transpose(tmp_path, in_process_framework):
    text = """g (float[4, 4, 4] x) => (float[4, 4, 4] y) {
        t = Transpose<perm = [1, 0, 2]>(x) e = Exp(t) y = Softmax(e) }"""

    def change_order(graph):
        (node,) = (node for node in graph.nodes if node.op.op_name == "transpose")
        node.op = node.op.replace(order=(0, 1, 2))

    with pytest.raises(lite.UnsupportedError, match="differs"):
        check_model(save_model(tmp_path, parse_onnx_text(text)), change_order)


def test_check_detects_fault_in_recurrent_weights_of_single_step(tmp_path, in_process_framework):
    def zero_recurrent_weights(graph):
        node = next(node for node in graph.nodes if node.op.op_name == "lstm")
        replace_constant(node, 1, lambda weights: weights.fill(0))

    path = save_model(tmp_path, tflite_models.build_recurrent_cells())
    assert check_model(path).agrees
    with pytest.raises(lite.UnsupportedError, match="differs"):
        check_model(path, zero_recurrent_weights)


def test_check_detects_fault_in_last_embedding_rows(tmp_path, in_process_framework):
    text = "g (int64[n, m] ids) => (float[n, m, 2] y) { y = Gather(table, ids) }"
    path = save_model(tmp_path, parse_onnx_text(text, table=np.ones((100, 2), np.float32)))
    with pytest.raises(lite.UnsupportedError, match="differs"):
        check_model(
            path, lambda graph: replace_constant(graph.nodes[0], 0, lambda x: x[50:].fill(0))
        )


@pytest.mark.parametrize("form", tflite_models.QUANTIZATION_SCHEMES)
def test_check_accepts_quantized_operators(form, tmp_path, in_process_framework):
    assert check_model(save_model(tmp_path, tflite_models.build_quantized_operators(form))).agrees


CONSTRAINED_MODELS = {
    "mask = past + tokens": """g (float[1, past] a, float[1, tokens] b, float[1, total] mask)
        => (float[1, total] y) { c = Concat<axis = 1>(a, b) y = Concat<axis = 0>(c, mask) }""",
    "multiple of 75": """g (float[1, n] x) => (float[1, m, 75] y) {
        s = Constant<value_ints = [1, -1, 75]>() y = Reshape(x, s) }""",
    "at least 3000": """g (float[1, 1, n] x) => (float[1, 1, m] y) {
        y = AveragePool<kernel_shape = [3000]>(x) }""",
    "integer divisor": "g (int32[40] a, int32[40] b) => (int32[40] y) { y = Div(a, b) }",
    "index into one row": "g (float[1, 3] x, int64[9] i) => (float[9, 3] y) { y = Gather(x, i) }",
    "8-bit index": """g (float[3, 4] x, uint8[3, 4] i) => (float[3, 4] y) {
        j = Cast<to = 7>(i) y = GatherElements(x, j) }""",
}


@pytest.mark.parametrize("constraint", CONSTRAINED_MODELS)
def test_check_runs_with_constrained_inputs(constraint, tmp_path, in_process_framework):
    check = check_model(save_model(tmp_path, parse_onnx_text(CONSTRAINED_MODELS[constraint])))
    assert check.agrees, check.message


def test_choose_dimensions_solves_related_dimensions(tmp_path):
    path = save_model(tmp_path, parse_onnx_text(CONSTRAINED_MODELS["mask = past + tokens"]))
    choices = choose_dimensions(Executable.from_graph(SourceModel(path).take_graph(IoOverrides())))
    assert choices
    assert all(sizes["total"] == sizes["past"] + sizes["tokens"] for sizes in choices)


def test_check_runs_with_ir_version_newer_than_framework(
    tmp_path, in_process_framework, monkeypatch
):
    model = create_onnx_network()
    model.ir_version = onnx.IR_VERSION + 1
    monkeypatch.delattr("onnx.reference.ReferenceEvaluator")
    assert check_model(save_model(tmp_path, model)).agrees


def test_check_runs_tflite_model_cut_at_intermediate_tensors(tmp_path, in_process_framework):
    check = check_model(save_network(tmp_path, "tflite-int8"), inputs=["t3"], outputs=["t6"])
    assert check.agrees, check.message


def test_check_runs_selected_signature(tmp_path, in_process_framework, monkeypatch):
    first = TfliteBuilder()
    second = TfliteBuilder(first)
    first.model.signatureDefs = []
    for builder, kind in ((first, "TANH"), (second, "LOGISTIC")):
        builder.set_outputs(
            builder.add_op(kind, builder.add_random_input(8), out=TensorType(shape=(8,)))
        )
        tensor_maps = ([schema.TensorMapT(name, index)] for index, name in enumerate("xy"))
        signature = schema.SignatureDefT(
            *tensor_maps, signatureKey=kind, subgraphIndex=builder.index
        )
        first.model.signatureDefs.append(signature)
    path = save_model(tmp_path, first)
    assert check_model(path, signature="LOGISTIC").agrees
    monkeypatch.setitem(tflite_operators._DIRECT_OPERATORS, "LOGISTIC", Exp())
    with pytest.raises(lite.UnsupportedError, match="differs"):
        check_model(path, signature="LOGISTIC")
