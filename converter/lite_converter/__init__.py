"""The converter: `convert` turns an ONNX, TFLite or Paddle model into a `.lite` file."""

import platform
import sys

from lite.errors import UnsupportedError

# The runtime is in the same wheel and supports older Python versions, which cannot parse the
# modules imported below.
if sys.version_info[:2] < (3, 14):
    raise UnsupportedError(
        f"converting a model needs Python 3.14 or later, and this is {platform.python_version()}"
    )

from lite_converter.pipeline import Conversion, convert

__all__ = ["Conversion", "convert"]
