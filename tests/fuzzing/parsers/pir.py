"""A fuzzer for the Paddle frontend, on the JSON files of Paddle 3."""

import json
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
from fuzzing.tree_mutation import mutate_tree
from lite_converter.frontends.paddle.context import LOWERINGS
from lite_converter.frontends.paddle.pir import read_pir

_OP_TYPES = sorted(op_type.replace("pd_op.", "1.") for op_type in LOWERINGS if "." in op_type)
# JSON has no schema, so any field can have a value of any type.
_MISTYPED_VALUES: list[Any] = [None, True, -1, 1.5, float("nan"), 10**30, "text", [], [[]], {}]


def generate_seeds() -> Iterator[bytes]:
    """Yield single-operator models, and the subgraph of each output of the recorded models."""
    yield from read_sweep_seeds("pir", "m.json")
    for contents, weights in load_recordings("pir", "m.json"):
        root = json.loads(contents)
        weight_records = split_weight_records(read_pir(contents).parameters, weights)
        block = root["program"]["regions"][0]["blocks"][0]
        all_ops = block["ops"]
        for fetch in (op for op in all_ops if op["#"] == "1.fetch"):
            live_ids, block["ops"] = _get_value_ids(fetch["I"]), [fetch]
            for op in reversed(all_ops):
                if live_ids & _get_value_ids(op.get("O", ())):
                    live_ids |= _get_value_ids(op.get("I", ()))
                    block["ops"].insert(0, op)
            program = json.dumps(root).encode()
            parameters = read_pir(program).parameters
            yield program + SEPARATOR + b"".join(weight_records[name] for name in parameters)


def _get_value_ids(values: Any) -> set[int]:
    """Return the IDs in `values`, which is one operand or a list of operands."""
    return {value["%"] for value in ([values] if isinstance(values, dict) else values)}


def _mutate_structure(data: bytes, random: Random) -> bytes:
    """Mutate an operator type, a field's type or an attribute of the JSON program `data`."""
    root, selector = json.loads(data), random.random()
    ops = root["program"]["regions"][0]["blocks"][0]["ops"]
    if selector < 0.08:
        random.choice(ops)["#"] = random.choice(_OP_TYPES)
    elif selector < 0.25:
        fields = ["D", "D[]", "D[][]", "%", "N", "A[]"]
        mutate_tree(root, random, dict.fromkeys(fields, _MISTYPED_VALUES))
    else:
        mutate_tree(random.choice([ops, random.choice(ops)["A"]]), random, {})
    return json.dumps(root).encode()


def mutate_input(data: bytes, random: Random) -> bytes:
    return mutate_paddle_model(
        choose_input_or_seed(data, random, generate_seeds), random, _mutate_structure
    )


def run_input(data: bytes) -> None:
    convert_paddle_model(data, "m.json")
