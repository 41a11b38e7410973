"""The ONNX frontend. Importing it imports every submodule, which registers the lowerings."""

from lite.system.discovery import import_submodules
from lite_converter.frontends.onnx.importer import import_proto
from lite_converter.frontends.onnx.loader import OnnxModel

__all__ = ["OnnxModel", "import_proto"]

import_submodules(__name__)
