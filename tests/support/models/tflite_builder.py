"""A builder of small TFLite models, which can compare their conversion with LiteRT."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

import lite
from lite.format import serialize_model
from lite_converter.frontends import import_model
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.passes import optimize_graph
from support.harness.litert import LiteRtReference, serialize_tflite
from support.models.onnx_models import assert_close

_OPTIONS_TABLES = {
    name.upper(): name
    for union in (schema.BuiltinOptions, schema.BuiltinOptions2)
    for name in vars(union)
    if name.endswith("Options")
}
_IRREGULAR_TABLE_NAMES = {
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"], "Pool2D"),
    **dict.fromkeys(["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"], "Reducer"),
    **dict.fromkeys(["REDUCE_ALL", "REDUCE_ANY"], "Reducer"),
    "CONV_3D_TRANSPOSE": "Conv3D",
    **dict.fromkeys(["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"], "Random"),
    "L2_NORMALIZATION": "L2Norm",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
}


class Tensor(NamedTuple):
    """A reference to a tensor of the subgraph that is being built."""

    index: int


class TensorType(NamedTuple):
    """The type of a tensor. `scale` may have a value for each index of `axis`."""

    dtype: object = np.float32
    scale: object = None
    zero_point: int = 0
    axis: int = 0
    shape: tuple = ()


FLOAT = TensorType()


class TfliteBuilder:
    """Builds one subgraph of a new model, or of the model of `parent`.

    An operand is a `Tensor`, None or constant data, in which Python integers become int32.
    `input_arrays` collects a sample array for each input.
    """

    def __init__(self, parent=None, seed=0):
        self.model = parent.model if parent else schema.ModelT()
        if not parent:
            self.model.version, self.model.buffers = 3, [schema.BufferT()]
            self.model.subgraphs, self.model.operatorCodes = [], []
        self.index, self.graph = len(self.model.subgraphs), schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []
        self.model.subgraphs.append(self.graph)
        self.random, self.input_arrays = np.random.default_rng(seed), []

    def __getitem__(self, tensor):
        return self.graph.tensors[tensor.index]

    def make_random_array(self, *shape, dtype=np.float32):
        """Return a random array of `shape`: normal for a float `dtype`, and otherwise uniform."""
        if np.dtype(dtype).kind == "f":
            return self.random.standard_normal(shape).astype(dtype)
        limits = np.iinfo(dtype)
        return self.random.integers(limits.min + 1, limits.max + 1, shape).astype(dtype)

    def add_tensor(self, like, data=None):
        """Add a tensor of type `like`, which is a constant if `data` is not None."""
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"t{len(self.graph.tensors)}", list(like.shape)
        name = like.dtype if isinstance(like.dtype, str) else np.dtype(like.dtype).name
        tensor.type = getattr(schema.TensorType, name.upper())
        if like.scale is not None:
            quantization = tensor.quantization = schema.QuantizationParametersT()
            quantization.scale = np.ravel(like.scale).tolist()
            quantization.quantizedDimension = like.axis
            quantization.zeroPoint = [like.zero_point] * len(quantization.scale)
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(np.frombuffer(data.tobytes(), np.uint8)))
        self.graph.tensors.append(tensor)
        return Tensor(len(self.graph.tensors) - 1)

    def add_constant(self, data, *quantization):
        """Add the constant `data`. `quantization` is its scale, zero point and axis."""
        array = np.asarray(data)
        if not isinstance(data, np.ndarray | np.generic):
            array = array.astype({"i": np.int32, "f": np.float32, "b": bool}[array.dtype.kind])
        return self.add_tensor(
            TensorType(array.dtype, *quantization)._replace(shape=array.shape), array
        )

    def add_input(self, array, *quantization):
        """Add an input whose sample is `array`. `quantization` is as for a constant."""
        tensor = self.add_tensor(TensorType(array.dtype, *quantization)._replace(shape=array.shape))
        self.graph.inputs.append(tensor.index)
        self.input_arrays.append(array)
        return tensor

    def add_random_input(self, *shape, like=FLOAT):
        """Add an input of `shape` and type `like`, with a random sample."""
        return self.add_input(self.make_random_array(*shape, dtype=like.dtype), *like[1:4])

    def add_variable(self, *shape, like=FLOAT):
        """Add a variable tensor of `shape` and type `like`."""
        tensor = self.add_tensor(like._replace(shape=shape))
        self[tensor].isVariable = True
        return tensor

    def add_op(self, kind, *operands, out=FLOAT, custom=None, **options):
        """Add operator `kind` with the builtin `options`, or with the encoded `custom` options.

        `out` is the type of the output, or a list of output types; the result is a tensor or a list
        accordingly.
        """
        operator, code = schema.OperatorT(), schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind if custom is None else "CUSTOM")
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = 2 if kind == "BROADCAST_TO" else 1
        if custom is not None:
            code.customCode, operator.customOptions = kind, list(custom)
        operator.opcodeIndex = len(self.model.operatorCodes)
        self.model.operatorCodes.append(code)
        if options:
            table = _OPTIONS_TABLES[
                f"{_IRREGULAR_TABLE_NAMES.get(kind, kind)}Options".replace("_", "").upper()
            ]
            suffix = "" if hasattr(schema.BuiltinOptions, table) else "2"
            type_code = getattr(getattr(schema, f"BuiltinOptions{suffix}"), table)
            setattr(operator, f"builtinOptions{suffix}Type", type_code)
            setattr(operator, f"builtinOptions{suffix}", getattr(schema, f"{table}T")(**options))
        operator.inputs = [
            -1 if x is None else (x if isinstance(x, Tensor) else self.add_constant(x)).index
            for x in operands
        ]
        results = [self.add_tensor(like) for like in (out if isinstance(out, list) else [out])]
        operator.outputs = [tensor.index for tensor in results]
        self.graph.operators.append(operator)
        return results if isinstance(out, list) else results[0]

    def set_outputs(self, outputs):
        """Make `outputs`, a tensor or a list, the outputs of the subgraph, and return `self`."""
        outputs = outputs if isinstance(outputs, list) else [outputs]
        self.graph.outputs = [tensor.index for tensor in outputs]
        return self

    def add_signature(self, key, inputs, outputs):
        """Add a signature for this subgraph. `inputs` and `outputs` map its names to tensors."""
        inputs, outputs = (
            [schema.TensorMapT(name, tensor.index) for name, tensor in tensors.items()]
            for tensors in (inputs, outputs)
        )
        signature = schema.SignatureDefT(inputs, outputs, key, self.index)
        self.model.signatureDefs = [*(self.model.signatureDefs or []), signature]
        return self

    def load_predictor(
        self, target="numpy", input_shape=None, inputs=(), outputs=(), signature=None
    ):
        """Convert the model with these conversion options, and return a predictor on `target`."""
        with tempfile.TemporaryDirectory() as directory:
            source = Path(directory, "net.tflite")
            source.write_bytes(serialize_tflite(self.model))
            graph = import_model(source, IoOverrides(input_shape or {}, inputs, outputs, signature))
        return lite.load(bytes(serialize_model(optimize_graph(graph))), target)

    def make_reference(self, **options):
        """Return a `LiteRtReference` for the model, constructed with `options`."""
        return LiteRtReference(serialize_tflite(self.model), **options)

    def assert_matches_litert(self, target, run_count=1, max_quantized_error=1, **options):
        """Assert that `run_count` runs on `target` match LiteRT, and return the predictor.

        Every run has the same inputs, and the state that the previous run left.
        """
        predictor, reference = self.load_predictor(target), self.make_reference(**options)
        for _ in range(run_count):
            _assert_outputs_match(
                predictor,
                predictor.run(self.input_arrays),
                reference.run(self.input_arrays),
                max_quantized_error,
            )
        return predictor


def _assert_outputs_match(predictor, results, expected, max_quantized_error=1):
    """Assert that `results` match `expected` in type, shape and value.

    Quantized values may differ by `max_quantized_error`, and floats by 1e-4 of their range. Plain
    integers must be equal.
    """
    for spec, result, expected_array in zip(predictor.outputs, results, expected, strict=True):
        assert (result.dtype, result.shape) == (expected_array.dtype, expected_array.shape)
        if result.dtype.kind == "f":
            assert_close([result], [expected_array])
        else:
            tolerance = max_quantized_error if spec.quantization else 0
            np.testing.assert_allclose(
                result.astype(int), expected_array.astype(int), rtol=0, atol=tolerance
            )
