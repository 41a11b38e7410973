"""A fuzzer for the `.lite` reader and verifier, and for executing the files that they accept."""

from random import Random

from fuzzing.mutation import mutate_bytes
from fuzzing.parsers.lite_file.execution import run_input
from fuzzing.parsers.lite_file.graph_mutation import mutate_graph
from fuzzing.parsers.lite_file.seeds import generate_seeds
from lite.format import container

__all__ = ["generate_seeds", "mutate_input", "run_input"]

SAMPLE_RUN_COUNT = 300
# Graph mutants often pass verification, and compiling one costs as much as rejecting 100 files.
_GRAPH_MUTATION_PROBABILITY = 0.5


def mutate_input(data: bytes, random: Random) -> bytes:
    """Mutate the graph or the bytes of `data`, nearly always recomputing the checksum."""
    if random.random() < _GRAPH_MUTATION_PROBABILITY and (mutant := mutate_graph(data, random)):
        return mutant
    if random.random() < 0.02:
        return mutate_bytes(data, random)
    end = min(4 + int.from_bytes(data[:4], "little"), len(data) - 4)
    description = data[:end]
    for _ in range(random.randint(1, 4)):
        description = mutate_bytes(description, random)
    return b"".join(container.append_crc([description, data[end:-4]]))
