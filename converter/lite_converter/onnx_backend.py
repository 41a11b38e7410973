"""The ONNX backend interface, through which ONNX's test suite and tools run models on edgelite.

Usage: `outputs = lite_converter.onnx_backend.prepare(model, target="cpu").run(inputs)`.
"""

from typing import Any

import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

import lite
from lite.format import serialize_model
from lite_converter.building.resource_budget import limit_resources
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.frontends.onnx import import_proto
from lite_converter.passes import optimize_graph


class LiteRep(BackendRep):
    """A converted and loaded model."""

    def __init__(self, predictor: lite.Predictor) -> None:
        self.predictor = predictor

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Run the model on `inputs`, and return a tuple that can also be indexed by output name."""
        names = [spec.name for spec in self.predictor.outputs]
        return namedtupledict("Outputs", names)(*self.predictor.run(inputs))


class LiteBackend(Backend):
    """Converts ONNX models in memory, without the source check."""

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto, device: str = "CPU", target: str = "auto", **options: Any
    ) -> LiteRep:
        """Convert `model` and load it on `target`. Raise `LiteError` if it is unsupported."""
        if not cls.supports_device(device):
            raise lite.UnsupportedError(f"device must be 'CPU', got {device!r}")
        with limit_resources(model.ByteSize()):
            graph = import_proto(model, IoOverrides())
        return LiteRep(lite.load(serialize_model(optimize_graph(graph)), target))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """Run `node` on `inputs` as a single-node model."""
        helper, opset = onnx.helper, options.get("opset_version", onnx.defs.onnx_opset_version())
        arrays = dict(zip(filter(None, node.input), inputs, strict=True))
        input_infos = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        output_infos = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = helper.make_graph([node], node.op_type, input_infos, output_infos)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        return cls.prepare(model, device, **options).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


is_compatible = LiteBackend.is_compatible
prepare = LiteBackend.prepare
run_model = LiteBackend.run_model
run_node = LiteBackend.run_node
supports_device = LiteBackend.supports_device
