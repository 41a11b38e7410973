"""LiteRT as a test oracle, and parsing and serialization of TFLite files with its schema."""

import flatbuffers
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from lite_converter.check.frameworks import read_litert_tensor

# The optimized builtin kernels, and those kernels with the XNNPACK delegate.
OPTIMIZED_KERNELS = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
XNNPACK = OpResolverType.BUILTIN


def parse_tflite(path):
    """Return the mutable schema object of the TFLite file at `path`."""
    return schema.ModelT.InitFromPackedBuf(path.read_bytes())


def serialize_tflite(model):
    """Return the file contents for the schema object `model`."""
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class LiteRtReference:
    """A LiteRT interpreter for the model `contents`, with the kernels of `resolver`.

    Intermediate tensors are preserved, except with XNNPACK.
    """

    def __init__(self, contents, resolver=OpResolverType.BUILTIN_REF):
        self.interpreter = Interpreter(
            model_content=contents,
            experimental_op_resolver_type=resolver,
            experimental_preserve_all_tensors=resolver != XNNPACK,
            num_threads=1,
        )
        self.interpreter.allocate_tensors()

    def run(self, inputs):
        """Resize the model to the shapes of `inputs`, run it, and return its outputs."""
        interpreter = self.interpreter
        for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
            if tuple(detail["shape"]) != array.shape:
                interpreter.resize_tensor_input(detail["index"], array.shape)
        interpreter.allocate_tensors()
        for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        return [
            read_litert_tensor(interpreter, detail) for detail in interpreter.get_output_details()
        ]

    def get_tensor(self, index):
        """Return the value of tensor `index` after the last run."""
        return self.interpreter.get_tensor(index)
