"""The PyTorch frontend: PyTorch's own exporter translates a model to ONNX, which is imported."""

from lite_converter.frontends.pytorch.loader import PytorchModel

__all__ = ["PytorchModel"]
