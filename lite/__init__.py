"""Run neural networks on small Linux boards: `lite.load(path).run(x)`.

A compiled model starts quickly because it imports only the modules that it uses. So these modules
import others within functions, or for annotations only. `tests/runtime/test_startup.py` lists them.
"""

import importlib
from typing import TYPE_CHECKING

from lite.errors import (
    FileError,
    InputError,
    LiteError,
    MalformedModelError,
    MemoryLimitError,
    MissingArgumentError,
    OutOfRangeError,
    StateError,
    UnsupportedError,
)
from lite.ir.quantization import Quantization
from lite.ir.spec import TensorSpec
from lite.runtime.executable import Executable
from lite.runtime.loader import load, load_compiled
from lite.runtime.predictor import Predictor
from lite.version import __version__

__all__ = [
    "DDimLite",
    "Executable",
    "FileError",
    "InferMetaContext",
    "InputError",
    "LiteError",
    "MalformedModelError",
    "MemoryLimitError",
    "MissingArgumentError",
    "Operator",
    "OutOfRangeError",
    "Predictor",
    "Quantization",
    "Scalar",
    "StateError",
    "Target",
    "TensorLite",
    "TensorSpec",
    "UnsupportedError",
    "__version__",
    "load",
    "load_compiled",
    "operator",
]

_LAZY_EXPORTS = {
    "DDimLite": "tensor.dims",
    "InferMetaContext": "ir.meta",
    "Operator": "ir.operator",
    "Scalar": "ir.attributes",
    "Target": "target",
    "TensorLite": "tensor.tensor",
    "operator": "ir.registry",
}
_EXTENSION_MODULES = ("partition", "steps", "target")

if TYPE_CHECKING:
    from lite.ir.attributes import Scalar
    from lite.ir.meta import InferMetaContext
    from lite.ir.operator import Operator
    from lite.ir.registry import operator
    from lite.target import Target
    from lite.tensor.dims import DDimLite
    from lite.tensor.tensor import TensorLite
else:

    def __getattr__(name: str) -> object:
        if name in _EXTENSION_MODULES:
            return importlib.import_module(f"lite.{name}")
        if name not in _LAZY_EXPORTS:
            raise AttributeError(f"module 'lite' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"lite.{_LAZY_EXPORTS[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
