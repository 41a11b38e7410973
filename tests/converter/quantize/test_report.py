"""The HTML report, as Chromium renders it."""

import os
import re
import subprocess
from html import escape

from support.harness.requirements import require_program
from support.models.onnx_models import make_random_array
from support.models.quantizer_models import convert_onnx, make_ill_conditioned_mlp

HTML_LAYER_NAME = "</title><script>document.body.id='ran'</script><img src=x>&é"


def test_report_shows_every_layer_and_escapes_names(tmp_path):
    browser, report_path = require_program("chromium"), tmp_path / "report.html"
    options = {
        "quantize": "int8",
        "calibration": make_random_array((40, 32)),
        "report": report_path,
    }
    result, _ = convert_onnx(
        make_ill_conditioned_mlp(HTML_LAYER_NAME), tmp_path, "<b>model", **options
    )
    css_classes = [
        "fallback" if layer.fallback_reason else "quantized" for layer in result.quantization.layers
    ]
    flags = ["--headless", "--disable-background-networking", "--dump-dom"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium's sandbox does not support running as root.
    command = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", report_path.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout
    assert not {"script", "img", "b", "link"} & set(re.findall(r"<(\w+)", dom))
    assert re.findall(r'<rect class="(\w+)"', dom) == css_classes
    row = re.search(r'<tr id="layers-3">.*', dom)[0]
    assert escape(HTML_LAYER_NAME, quote=False) in row and ": needed for the accuracy budget" in row
    assert all(link.startswith("#") for link in re.findall(r'href="([^"]*)"', dom))
