"""A program that runs a model in its source framework and records its tensors.

It imports the package that its argument names, reads the pickled arguments of `record_traces` from
standard input, and writes pickled traces to standard output.
"""

import importlib
import itertools
import os
import pickle
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lite.dtypes import Array
from lite_converter.check.framework_process import ONNX_EVALUATOR
from lite_converter.check.layers import get_layer_name
from lite_converter.check.protocol import RecordedRun, Trace, TraceRequest
from lite_converter.check.samples import InputArrays, Sample
from lite_converter.frontends.common.io_overrides import IoOverrides


def _select_layers[T](
    request: TraceRequest, layers: Iterable[tuple[str, Sequence[T]]], all_names: Iterable[str]
) -> dict[str, Sequence[T]]:
    """Map each requested layer of `layers` to its outputs, if it is unique in `all_names`."""
    counts = Counter(map(get_layer_name, all_names))
    named_outputs = ((get_layer_name(name), outputs) for name, outputs in layers)
    return {
        name: outputs
        for name, outputs in named_outputs
        if name in request.layers and counts[name] == 1
    }


class OnnxRunner:
    """Runs a copy of the model that has the layers' results as outputs and declares no shapes."""

    has_hybrid_layers = False

    def __init__(self, request: TraceRequest, kernels: str, directory: Path) -> None:
        # The copy is released before the framework loads it, which halves the peak memory.
        traced_path = directory / "traced.onnx"
        _write_onnx_model(self._build_traced_model(request), traced_path)
        self._session = _create_onnx_session(traced_path, request.source_path.parent, kernels)

    def _build_traced_model(self, request: TraceRequest) -> Any:
        """Return the copy of the model, and record its layers and outputs."""
        import onnx

        from lite_converter.check.onnx_precision import request_exact_kernels
        from lite_converter.frontends.onnx.class_labels import replace_class_labels
        from lite_converter.frontends.onnx.order import (
            get_node_name,
            get_output_names,
            iterate_input_names,
            sort_nodes,
        )

        model = onnx.load(request.source_path, format="protobuf", load_external_data=False)
        model, _ = replace_class_labels(model)
        graph, helper = model.graph, onnx.helper
        nodes = sort_nodes(graph.node, {x.name for x in (*graph.initializer, *graph.input)})
        nodes = (
            IoOverrides(inputs=request.inputs)
            .cut_graph(
                request.inputs, request.outputs, nodes, iterate_input_names, get_output_names
            )
            .nodes
        )
        all_nodes = list(_walk_onnx_nodes(nodes))
        self.layers = _select_layers(
            request,
            ((get_node_name(x), [name for name in x.output if name]) for x in nodes),
            map(get_node_name, all_nodes),
        )
        self.outputs = request.outputs
        self._fetched_tensors = list(
            dict.fromkeys(itertools.chain(request.outputs, *self.layers.values()))
        )
        types = {
            name: helper.np_dtype_to_tensor_dtype(distribution.dtype)
            for name, distribution in request.samples[0][0].distributions.items()
        }
        self.has_float16 = onnx.TensorProto.FLOAT16 in {
            *types.values(),
            *(tensor.data_type for tensor in graph.initializer),
            *(x.i for node in all_nodes for x in node.attribute if x.name == "to"),
            *(x.t.data_type for node in all_nodes for x in node.attribute),
        }
        inputs = [
            helper.make_tensor_value_info(name, element_type, None)
            for name, element_type in types.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self._fetched_tensors]
        traced_graph = helper.make_graph(nodes, graph.name, inputs, outputs)
        for field in ("node", "input", "output", "value_info"):
            graph.ClearField(field)
        graph.MergeFrom(traced_graph)
        request_exact_kernels(graph)
        # Before IR version 4, every initializer must also be an input. A version later than the
        # operators require is rejected by an ONNX Runtime that is older than the exporter.
        model.ir_version = max(helper.find_min_ir_version_for(model.opset_import, True), 4)
        return model

    def run_sample(self, inputs: InputArrays, run_count: int) -> Iterator[dict[Any, Array]]:
        """Yield the recorded tensors of each of `run_count` runs on `inputs`."""
        for _ in range(run_count):
            yield dict(
                zip(
                    self._fetched_tensors,
                    self._session.run(self._fetched_tensors, inputs),
                    strict=True,
                )
            )


def _walk_onnx_nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _walk_onnx_nodes(attribute.g.node)


def _write_onnx_model(model: Any, path: Path) -> None:
    """Write `model` one initializer at a time, because protobuf buffers a message twice.

    A parser merges the concatenated messages. `model` loses its initializers.
    """
    import onnx

    with path.open("wb") as file:
        for initializer in model.graph.initializer:
            graph = onnx.GraphProto(initializer=[initializer])
            file.write(onnx.ModelProto(graph=graph).SerializeToString())
        model.graph.ClearField("initializer")
        file.write(model.SerializeToString())


def _create_onnx_session(path: Path, data_directory: Path, kernels: str) -> Any:
    """Return a session for the model at `path`, whose external data is in `data_directory`."""
    if kernels == ONNX_EVALUATOR:
        import onnx.reference

        model = onnx.load(path, load_external_data=False)
        onnx.load_external_data_for_model(model, str(data_directory))
        return onnx.reference.ReferenceEvaluator(model)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.enable_cpu_mem_arena = False
    if kernels == "plain":
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    # Without VNNI, its products of uint8 and int8 otherwise saturate at 16 bits.
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(data_directory)
    )
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


class LitertRunner:
    """Runs a copy of the model whose first subgraph is the converted one, with more outputs."""

    has_float16, has_hybrid_layers = False, True

    def __init__(self, request: TraceRequest, kernels: str) -> None:
        from ai_edge_litert import schema_py_generated as schema

        from lite_converter.frontends.tflite.importer import cut_subgraph
        from lite_converter.frontends.tflite.reader import Model
        from lite_converter.frontends.tflite.signatures import resolve_aliases, select_signature

        contents = request.source_path.read_bytes()
        parsed = Model.from_bytes(contents)
        signature = select_signature(parsed, request.io_overrides)
        source = parsed.subgraphs[signature.subgraph]
        selected_operations = set(
            cut_subgraph(source, resolve_aliases(parsed, signature, request.io_overrides)).nodes
        )
        indices = {name: index for index, name in enumerate(source.names)}
        # The frontend inlines called subgraphs, but never another signature's.
        entry_points = {0, *(x.subgraph for x in parsed.signatures)} - {signature.subgraph}
        reachable = (x for i, x in enumerate(parsed.subgraphs) if i not in entry_points)
        self.layers = _select_layers(
            request,
            ((operation.name, operation.outputs) for operation in selected_operations),
            (operation.name for subgraph in reachable for operation in subgraph.operations),
        )
        self.outputs = [indices[name] for name in request.outputs]
        self._inputs = {name: indices[name] for name in request.inputs}
        self._fetched_tensors = list(
            dict.fromkeys(itertools.chain(self.outputs, *self.layers.values()))
        )
        model = schema.ModelT.InitFromPackedBuf(contents)
        graph = model.subgraphs[0] = model.subgraphs[signature.subgraph]
        operators = zip(graph.operators or (), source.operations, strict=True)
        graph.operators = [
            operator for operator, operation in operators if operation in selected_operations
        ]
        graph.inputs, graph.outputs = list(self._inputs.values()), self._fetched_tensors
        model.signatureDefs = None
        for tensor in graph.tensors:
            # Old converters wrote quantization axis 3 for depthwise biases, which LiteRT rejects.
            if tensor.quantization and tensor.shape is not None and len(tensor.shape) == 1:
                tensor.quantization.quantizedDimension = 0
        self._contents, self._kernels = _pack_tflite_model(model, contents), kernels

    def run_sample(self, inputs: InputArrays, run_count: int) -> Iterator[dict[Any, Array]]:
        """Yield the recorded tensors of each of `run_count` runs on `inputs`.

        A new interpreter starts from the initial state. Preserving all tensors prevents reused
        buffers from leaving stale rows in them.
        """
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        interpreter = Interpreter(
            model_content=self._contents,
            experimental_op_resolver_type=OpResolverType[self._kernels],
            experimental_preserve_all_tensors=self._kernels != "AUTO",
        )
        for name, array in inputs.items():
            interpreter.resize_tensor_input(self._inputs[name], array.shape)
        interpreter.allocate_tensors()
        for _ in range(run_count):
            for name, array in inputs.items():
                interpreter.set_tensor(self._inputs[name], array)
            interpreter.invoke()
            details = interpreter.get_output_details()
            yield {detail["index"]: read_litert_tensor(interpreter, detail) for detail in details}


def read_litert_tensor(interpreter: Any, detail: dict[str, Any]) -> Array:
    """Return the tensor that `detail` describes. `get_tensor` rejects an empty one."""
    if 0 in detail["shape"]:
        return np.empty(detail["shape"], detail["dtype"])
    return interpreter.get_tensor(detail["index"])


def _pack_tflite_model(model: Any, original: bytes) -> bytes:
    """Serialize `model`. If it has external buffers, append `original`, which contains them."""
    import flatbuffers

    def pack_flatbuffer() -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        contents = bytes(builder.Output())
        return contents + bytes(-len(contents) % 64)

    contents = pack_flatbuffer()
    external = [buffer for buffer in model.buffers if buffer.offset > 1]
    for buffer in external:
        buffer.offset += len(contents)
    return pack_flatbuffer() + original if external else contents


def record_traces(request: TraceRequest, kernels: str, directory: Path) -> dict[int, Trace]:
    """Map the index of each list of `request.samples` to a trace, if any sample of it runs."""
    runner = (
        OnnxRunner(request, kernels, directory)
        if request.kind == "onnx"
        else LitertRunner(request, kernels)
    )
    paths = (directory / f"{index}.npy" for index in itertools.count())

    def save_array(array: Array) -> Path:
        np.save(path := next(paths), array)
        return path

    def record_trace(sample: Sample) -> Trace:
        arrays = sample.generate_inputs()
        input_paths, runs = {name: save_array(array) for name, array in arrays.items()}, []
        for tensors in runner.run_sample(arrays, request.run_count):
            saved = {key: save_array(array) for key, array in tensors.items()}
            outputs = dict(
                zip(request.outputs, map(saved.__getitem__, runner.outputs), strict=True)
            )
            layers = {name: [saved[key] for key in keys] for name, keys in runner.layers.items()}
            runs.append(RecordedRun(input_paths, outputs, layers))
        return Trace(sample, runs, runner.has_float16, runner.has_hybrid_layers)

    traces, errors = {}, []
    for index, alternatives in enumerate(request.samples):
        for sample in alternatives:
            try:
                traces[index] = record_trace(sample)
                break
            except Exception as error:  # The frameworks' errors have no common base.
                errors.append(error)
    if not traces:
        raise errors[0]
    return traces


def main() -> None:
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # The frameworks print to the standard output.
        importlib.import_module(sys.argv[1])
        pickle.dump(record_traces(*pickle.load(sys.stdin.buffer)), results)


if __name__ == "__main__":
    main()
