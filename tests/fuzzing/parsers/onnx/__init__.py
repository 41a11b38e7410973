"""A fuzzer for the ONNX frontend, including external data."""

from random import Random
from typing import Any

import numpy as np
import onnx

from fuzzing.frontends import choose_input_or_seed, convert_files, mutate_model
from fuzzing.mutation import mutate_integer
from fuzzing.parsers.onnx.seeds import EXTERNAL_FILES, generate_seeds
from fuzzing.tree_mutation import convert_to_tree, mutate_tree
from lite_converter.frontends.onnx.context import LOWERINGS
from lite_converter.frontends.onnx.functions import is_function

__all__ = ["generate_seeds", "mutate_input", "run_input"]

_FUNCTIONS = {schema.name for schema in onnx.defs.get_all_schemas() if is_function(schema)}
_CANDIDATES: dict[str, Any] = {
    "op_type": sorted({*LOWERINGS, *_FUNCTIONS}),
    "version": range(6, 26),
    "elem_type": range(1, 17),
    "dim[]": [{"dim_param": "n"}, {"dim_param": "m"}, {}, {"dim_value": 0}, {"dim_value": 1}],
}


def _mutate_structure(data: bytes, random: Random) -> bytes:
    """Mutate an attribute, an initializer, an operand or any field of the model `data`."""
    model, selector = onnx.ModelProto.FromString(data), random.random()
    if selector < 0.12:
        _add_attribute(random.choice(model.graph.node), random)
    elif selector < 0.24:
        _mutate_initializer(random.choice(model.graph.initializer), random)
    elif selector < 0.44:
        _replace_operand(model.graph, random)
    else:
        mutate_tree(tree := convert_to_tree(model), random, _CANDIDATES)
        model = onnx.ModelProto(**tree)
    return model.SerializeToString()


def _add_attribute(node: onnx.NodeProto, random: Random) -> None:
    """Add to `node` an attribute that its schema declares, usually with the declared type."""
    schema: Any = onnx.defs.get_schema(node.op_type)
    name, attribute_schema = random.choice(sorted(schema.attributes.items()))
    integers = [mutate_integer(1, random) for _ in range(random.randint(1, 4))]
    values_by_type: dict[str, Any] = {
        "INT": integers[0],
        "INTS": integers,
        "FLOAT": integers[0] / 4,
    }
    value = values_by_type.get(
        attribute_schema.type.name if random.random() < 0.9 else "", "SAME_LOWER"
    )
    node.attribute.append(onnx.helper.make_attribute(name, value))


def _mutate_initializer(tensor: onnx.TensorProto, random: Random) -> None:
    """Change the shape or type of `tensor`, and resize its data to match."""
    array = onnx.numpy_helper.to_array(tensor)
    shape = [random.choice([size, size, 0, 1, size + 1]) for size in array.shape]
    shape = random.choice([shape, shape, shape[1:], [1, *shape]])
    dtype = random.choice([array.dtype] * 5 + list("?bBiqefd"))
    tensor.CopyFrom(
        onnx.numpy_helper.from_array(np.resize(array, shape).astype(dtype), tensor.name)
    )


def _replace_operand(graph: onnx.GraphProto, random: Random) -> None:
    """Replace an operand in `graph` with a constant, an input or a dynamic shape's value."""
    helper, name = onnx.helper, f"operand{random.getrandbits(24)}"
    node = random.choice(graph.node)
    index = random.randrange(len(node.input) + (random.random() < 0.2))
    node.input[index : index + 1] = [name]
    dtype = np.dtype(random.choice("fffqqqBb?ied"))
    element_type = helper.np_dtype_to_tensor_dtype(dtype)
    sizes = random.choices([0, 1, 1, 2, 2, 3, 4, 6], k=random.choice([0, 0, 1, 1, 1, 2, 3, 4, 5]))
    dims: list[Any] = [random.choice([size, size, "n", "m"]) for size in sizes]
    kind = random.choice(["constant", "input", "shape"])
    if kind == "constant":
        array = np.resize(random.choices(range(-2, 5), k=6), sizes).astype(dtype)
        graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    elif kind == "input":
        graph.input.append(helper.make_tensor_value_info(name, element_type, dims))
    else:
        graph.input.append(
            helper.make_tensor_value_info(f"{name}_source", element_type, dims or ["n"])
        )
        op_type = "Shape" if dims else "Size"
        graph.node.add(op_type=op_type, input=[f"{name}_source"], output=[f"{name}_shape"])
        graph.node.append(helper.make_node("Cast", [f"{name}_shape"], [name], to=element_type))


def mutate_input(data: bytes, random: Random) -> bytes:
    return mutate_model(
        choose_input_or_seed(data, random, generate_seeds), random, _mutate_structure
    )


def run_input(data: bytes) -> None:
    convert_files({"m.onnx": data, **EXTERNAL_FILES})
