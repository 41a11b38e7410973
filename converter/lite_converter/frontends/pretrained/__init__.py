"""The frontend for Hugging Face directories and GGUF files, which have weights but no graph.

Importing this package registers the architectures, which describe the graphs.
"""

from lite.system.discovery import import_submodules
from lite_converter.frontends.pretrained.loader import CheckpointModel

__all__ = ["CheckpointModel"]

import_submodules(__name__)
