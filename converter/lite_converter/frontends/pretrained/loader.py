"""Opening a checkpoint, and building its graph with the architecture that it names."""

from pathlib import Path

from lite.errors import InputError
from lite.ir.graph import Graph
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.frontends.pretrained.gguf_file import GgufCheckpoint
from lite_converter.frontends.pretrained.huggingface import HuggingFaceCheckpoint
from lite_converter.frontends.pretrained.model_builder import ARCHITECTURES, ModelBuilder


class CheckpointModel:
    """The Hugging Face directory or GGUF file at `path`."""

    def __init__(self, path: Path) -> None:
        self._checkpoint = HuggingFaceCheckpoint(path) if path.is_dir() else GgufCheckpoint(path)
        self.files = self._checkpoint.files

    def load_graph(self, overrides: IoOverrides) -> Graph:
        """Return the model's graph, in which the layers with a matrix are deferred."""
        if overrides.shapes or overrides.inputs or overrides.outputs:
            raise InputError(
                "--input-shape, --inputs and --outputs do not apply to a Hugging Face or GGUF model"
            )
        checkpoint, config = self._checkpoint, self._checkpoint.config
        config.get_value("model_type", str)
        build_graph = ARCHITECTURES[config.get_choice("model_type", *sorted(ARCHITECTURES))]
        graph = build_graph(ModelBuilder(checkpoint, overrides))
        checkpoint.reject_unused_tensors()
        graph.metadata = checkpoint.read_text_metadata() | graph.metadata
        return graph
