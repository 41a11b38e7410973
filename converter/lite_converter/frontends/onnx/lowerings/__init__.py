"""The lowerings of ONNX operators, each registered with `context.lowers`."""
