"""The entry point of the TFLite frontend, which reads a file and passes it to the importer."""

from pathlib import Path

from lite.ir.graph import Graph
from lite.system.files import open_for_read
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.frontends.tflite.importer import import_graph
from lite_converter.frontends.tflite.reader import Model


class TfliteModel:
    """The TFLite model at `path`. A single file contains its graph, weights and metadata."""

    def __init__(self, path: Path) -> None:
        self.files = [path]

    def load_graph(self, overrides: IoOverrides) -> Graph:
        """Decode the file, and return the graph of the inputs and outputs in `overrides`."""
        with open_for_read(self.files[0]) as stream:
            model = Model.from_bytes(stream.read())
        return import_graph(model, overrides)
