"""Define an operator, then convert and run a model that uses it: `python custom_operator.py`."""

import tempfile
from pathlib import Path

import numpy as np
import onnx.parser

import lite
from lite_converter import convert


# The name is the ONNX node's domain and type, and the fields are its attributes.
@lite.operator("example.SoftThreshold")
class SoftThreshold(lite.Operator):
    level: float = 1.0

    def infer_meta(self, ctx: lite.InferMetaContext) -> None:
        ctx.require(self.level >= 0, f"level must be nonnegative, got {self.level}")
        ctx.output(0).share_meta(ctx.input(0))

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x - np.clip(x, -self.level, self.level)


MODEL = """
<ir_version: 9, opset_import: ["": 17, "example": 1]>
denoise (float[1, 4] x) => (float[1, 4] y) {
    doubled = Add(x, x)
    y = example.SoftThreshold<level = 0.5>(doubled)
}
"""

with tempfile.TemporaryDirectory() as directory:
    source_path, output_path = Path(directory, "denoise.onnx"), Path(directory, "denoise.lite")
    onnx.save(onnx.parser.parse_model(MODEL), source_path)
    convert(source_path, output_path)
    predictor = lite.load(output_path)  # Any program that loads it must declare the operator first.

print(predictor.run([[-1.0, 0.1, 0.25, 1.5]])[0].tolist())
for node in predictor.placement:
    print(node.op, "runs on", node.target, node.reason and f"({node.reason})")
