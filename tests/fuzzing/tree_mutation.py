"""Structure-aware mutation of a model that is a tree of dicts, lists and plain objects."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

import numpy as np

from fuzzing.mutation import mutate_bytes, mutate_float, mutate_integer

type _Locations = defaultdict[str, list[tuple[Any, Any]]]
"""The container and the key of each value in a tree, grouped by field name."""

_SPECIAL_STRINGS = ["", "..", "../x", "/x", "a/b", "\0", "\x1b[2J", "x" * 300]


def mutate_tree(root: Any, random: Random, candidates: Mapping[str, Sequence[Any]]) -> None:
    """Mutate one value under `root` in place.

    A field is chosen with a weight of the square root of its number of occurrences, which favors
    rare fields. `candidates` has replacement values by field name, such as operator types.
    """
    locations: _Locations = defaultdict(list)
    _collect_locations(root, "", locations)
    field = random.choices(list(locations), [len(x) ** 0.5 for x in locations.values()])[0]
    (container, key), (donor, donor_key) = random.choices(locations[field], k=2)
    value, selector = container[key], random.random()
    if field in candidates and selector < 0.6:
        container[key] = random.choice(candidates[field])
    elif selector > 0.97 and isinstance(container, dict):
        del container[key]
    elif selector > 0.8 or hasattr(value, "__dict__") or isinstance(value, dict):
        container[key] = copy.deepcopy(donor[donor_key])
    elif isinstance(value, str):
        values = (x[index] for group in locations.values() for x, index in group)
        strings = [text for text in values if isinstance(text, str)]
        container[key] = random.choice(strings if random.random() < 0.8 else _SPECIAL_STRINGS)
    else:
        container[key] = _mutate_value(value, random)


def _collect_locations(node: Any, field: str, locations: _Locations) -> None:
    """Add every value under `node`, which is stored in `field`, to `locations`."""
    node = getattr(node, "__dict__", node)
    if isinstance(node, dict):
        children = [(name, name) for name in node if node[name] is not None]
    else:
        children = [(i, f"{field}[]") for i in range(len(node))] if isinstance(node, list) else []
    for key, name in children:
        locations[name].append((node, key))
        _collect_locations(node[key], name, locations)


def _mutate_value(value: Any, random: Random) -> Any:
    """Return a mutant of `value`, which is a scalar, an array or a list."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return mutate_integer(value, random)
    if isinstance(value, float):
        return mutate_float(value, random)
    if isinstance(value, bytes):
        return mutate_bytes(value, random)
    if isinstance(value, np.ndarray):
        return np.frombuffer(mutate_bytes(value.tobytes(), random), value.dtype)
    items = list(value) or [random.randint(-1, 3)]
    index, item = random.randrange(len(items)), copy.deepcopy(random.choice(items))
    shuffled = random.sample(items, len(items))
    return random.choice([[], items[:index] + items[index + 1 :], [*items, item], shuffled])


def convert_to_tree(message: Any) -> Any:
    """Return the protobuf `message` as the nested keyword arguments that construct it."""
    if isinstance(message, int | float | str | bytes):
        return message
    if hasattr(message, "ListFields"):
        return {field.name: convert_to_tree(value) for field, value in message.ListFields()}
    return [convert_to_tree(item) for item in message]
