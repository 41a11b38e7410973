"""The TFLite frontend. Importing this package registers all of its lowerings."""

from lite.system.discovery import import_submodules
from lite_converter.frontends.tflite.loader import TfliteModel

__all__ = ["TfliteModel"]

import_submodules(__name__)
