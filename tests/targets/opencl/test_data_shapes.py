"""The OpenCL target on models whose shapes depend on data."""

from support.models.onnx_models import assert_close, load_onnx, run_onnx_runtime
from support.models.row_selector import list_row_selector_inputs, make_row_selector


def test_partitions_run_with_dimensions_from_data():
    model = make_row_selector()
    predictor = load_onnx(model, "opencl")
    layers = [node for node in predictor.placement if node.op == "dense"]
    assert [node.target for node in layers] == ["opencl"] * 2
    for x, mask in list_row_selector_inputs():
        assert_close(predictor.run([x, mask]), run_onnx_runtime(model, {"x": x, "mask": mask}))
