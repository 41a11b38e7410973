"""The FPGA target on models whose shapes depend on data."""

import lite
from lite_targets.fpga import FpgaTarget, SoftwareDevice
from support.models.onnx_models import assert_identical
from support.models.quantizer_models import convert_onnx
from support.models.row_selector import list_row_selector_inputs, make_row_selector


def test_layers_run_with_dimensions_from_data(tmp_path):
    samples = list_row_selector_inputs()
    options = {"quantize": "int8", "calibration": samples, "min_snr": 0}
    _, path = convert_onnx(make_row_selector(), tmp_path, **options)
    predictor, reference = lite.load(path, FpgaTarget(SoftwareDevice())), lite.load(path, "numpy")
    assert "fpga" in {node.target for node in predictor.placement}
    for inputs in samples:
        assert_identical(predictor.run(inputs), reference.run(inputs))
