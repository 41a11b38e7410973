"""A fuzzer for the Paddle frontend, on `.pdmodel` files."""

from collections.abc import Iterator
from random import Random
from typing import Any

from fuzzing.frontends import choose_input_or_seed
from fuzzing.paddle_models import (
    SEPARATOR,
    convert_paddle_model,
    load_recordings,
    mutate_paddle_model,
    read_sweep_seeds,
    split_weight_records,
)
from fuzzing.tree_mutation import convert_to_tree, mutate_tree
from lite_converter.frontends.paddle.context import LOWERINGS
from lite_converter.frontends.paddle.proto import MESSAGES, read_program_desc

_PROGRAM = MESSAGES["ProgramDesc"]
_CANDIDATES = {
    "type": sorted(op_type for op_type in LOWERINGS if "." not in op_type),
    "element": range(23),
}


def generate_seeds() -> Iterator[bytes]:
    """Yield single-operator models, and the subgraph of each output of the recorded models."""
    yield from read_sweep_seeds("paddle2", "m.pdmodel")
    for contents, weights in load_recordings("program_desc", "m.pdmodel"):
        block = convert_to_tree(_PROGRAM.FromString(contents).blocks[0])
        weight_records = split_weight_records(read_program_desc(contents).parameters, weights)
        for fetch in (op for op in block["ops"] if op["type"] == "fetch"):
            live_names, ops = _get_variable_names(fetch["inputs"]), [fetch]
            for op in reversed(block["ops"]):
                if live_names & _get_variable_names(op["outputs"]):
                    live_names |= _get_variable_names(op.get("inputs", ())) | _get_variable_names(
                        op["outputs"]
                    )
                    attributes = [x for x in op.get("attrs", ()) if not x["name"].startswith("op_")]
                    ops.insert(0, op | {"attrs": attributes})
            variables = [variable for variable in block["vars"] if variable["name"] in live_names]
            program = _PROGRAM(blocks=[{"vars": variables, "ops": ops}]).SerializeToString()
            records = [record for name, record in weight_records.items() if name in live_names]
            yield program + SEPARATOR + b"".join(records)


def _get_variable_names(slots: Any) -> set[str]:
    """Return the names of the variables in an operator's input or output `slots`."""
    return {name for slot in slots for name in slot.get("variables", ())}


def _mutate_structure(data: bytes, random: Random) -> bytes:
    """Mutate one field of the serialized ProgramDesc `data`."""
    mutate_tree(tree := convert_to_tree(_PROGRAM.FromString(data)), random, _CANDIDATES)
    return _PROGRAM(**tree).SerializeToString()


def mutate_input(data: bytes, random: Random) -> bytes:
    return mutate_paddle_model(
        choose_input_or_seed(data, random, generate_seeds), random, _mutate_structure
    )


def run_input(data: bytes) -> None:
    convert_paddle_model(data, "m.pdmodel")
