"""The `.lite` and `.litex` files. Each function imports modules that `litex` does not need."""

from __future__ import annotations

from typing import TYPE_CHECKING, BinaryIO

from lite.dtypes import Array
from lite.system.files import ModelSource

if TYPE_CHECKING:
    from lite.ir.graph import Graph

__all__ = ["ModelSource", "parse_model", "read_model", "serialize_model", "write_model"]


def parse_model(blob: Array) -> Graph:
    """Return the verified graph in `blob`, the bytes of a `.lite` file, without copying weights."""
    from lite.format.container import LITE, check_integrity
    from lite.format.reader import read_graphs
    from lite.ir.verifier import verify_graph

    check_integrity(blob, LITE)
    graph = read_graphs(blob, LITE)[0]
    verify_graph(graph)
    return graph


def read_model(source: ModelSource) -> Graph:
    """Return the verified graph in `source`, a `.lite` path or buffer."""
    from lite.format.container import read_source

    return parse_model(read_source(source))


def write_model(graph: Graph, stream: BinaryIO) -> int:
    """Verify `graph`, write its `.lite` file without copying weights, and return the byte count."""
    from lite.format.container import LITE
    from lite.format.writer import encode_graphs
    from lite.ir.verifier import verify_graph

    verify_graph(graph)
    return sum(map(stream.write, encode_graphs([graph], LITE)))


def serialize_model(graph: Graph) -> bytearray:
    """Verify `graph`, and return the bytes of its `.lite` file."""
    from lite.format.container import LITE
    from lite.format.writer import write_graphs
    from lite.ir.verifier import verify_graph

    verify_graph(graph)
    return write_graphs([graph], LITE)
