"""The seeds of the `.lite` fuzzer: small models that together use every operator."""

import functools
from collections.abc import Iterator

from fuzzing.parsers.lite_file.seed_models import build_seed_models
from lite.format import container, serialize_model
from lite.format.reader import read_graphs
from lite.ir.graph import Graph
from support.cases import data_shapes, indexing
from support.cases.golden import load_golden_files

_INDEXING_SEED_COUNT = 2


@functools.cache
def generate_seeds() -> list[bytes]:
    """Return the golden files, and models for what those have few or no examples of."""
    files = [golden.contents for golden in load_golden_files().values()]
    return files + [bytes(serialize_model(graph)) for graph in _generate_graphs()]


def parse_graph(data: bytes) -> Graph:
    """Return the graph in the file `data`, without verifying it."""
    return read_graphs(container.read_source(data), container.LITE)[0]


def _generate_graphs() -> Iterator[Graph]:
    yield from build_seed_models()
    for name in data_shapes.CASES:
        yield data_shapes.build_case(name)[0]
    for index, family in enumerate(indexing.FAMILIES * _INDEXING_SEED_COUNT):
        seed = 2 * index + index // len(indexing.FAMILIES)
        yield indexing.make_indexing_case(seed, [family])[0]
