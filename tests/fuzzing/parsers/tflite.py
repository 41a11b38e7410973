"""A fuzzer for the TFLite frontend, including its metadata reader."""

import copy
from collections.abc import Iterator
from random import Random
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from fuzzing.frontends import choose_input_or_seed, convert_files, mutate_model
from fuzzing.mutation import mutate_float, mutate_integer
from fuzzing.tree_mutation import mutate_tree
from lite_converter.frontends.tflite.context import LOWERINGS
from support.cases.tflite_operators import FAMILIES
from support.cases.tflite_rare_operators import RARE_FAMILIES
from support.cases.tflite_scales import TYPES, build_attention_mask, build_unequal_scales
from support.harness.litert import serialize_tflite
from support.models import tflite_models as models
from support.models.tflite_builder import TensorType, TfliteBuilder

_BUILTIN_CODES = [code for name, code in vars(schema.BuiltinOperator).items() if name in LOWERINGS]
_CANDIDATES = {"builtinCode": _BUILTIN_CODES, "type": list(range(19))}
_DTYPES = {
    getattr(schema.TensorType, name.upper()): np.dtype(name)
    for name in ("bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32")
}


def generate_seeds() -> Iterator[bytes]:
    """Yield a model per output of the operator test cases, and models of special features."""
    families = [
        (builder := TfliteBuilder()).set_outputs(family(builder)[:24]) for family in FAMILIES
    ]
    quantized = (
        *map(models.build_quantized_operators, models.QUANTIZATION_SCHEMES),
        *map(build_unequal_scales, TYPES),
    )
    for builder in (*families, *quantized):
        yield from (
            serialize_tflite(_extract_subgraph(builder.model, output))
            for output in builder.graph.outputs
        )
    for family in RARE_FAMILIES:
        yield serialize_tflite((builder := TfliteBuilder()).set_outputs(family(builder)).model)
    for builder in (
        models.build_lstm({"peepholes": True}, {"fusedActivationFunction": models.TANH}),
        models.build_recurrent_cells(),
        models.build_bidirectional_lstm(merged=True),
        models.build_delay_line(TensorType(np.int8, 0.1, -3)),
        *map(models.build_counted_loop, (False, True)),
        *(models.build_conditional(True, is_fed) for is_fed in (False, True)),
        models.build_composite(),
        models.build_audio_convolution(1),
        build_attention_mask(),
        *(
            models.build_detection_postprocess(regular, 0.25, 1, np.uint8)
            for regular in (False, True)
        ),
        models.build_nms(0.5),
        models.build_mediapipe_transposed_conv(1, (1, 8, 15, 2)),
        models.build_int4_layer(),
        *map(models.build_sparse_product, (None, (2, 3))),
    ):
        yield serialize_tflite(builder.model)
    yield models.make_labeled_classifier(b"red\ngreen\nblue\n")


def _extract_subgraph(full_model: Any, output: int) -> Any:
    """Return a copy of `full_model` with only what the tensor `output` depends on."""
    model, graph = copy.copy(full_model), copy.copy(full_model.subgraphs[0])
    live_tensors, operators = {output}, list[Any]()
    for operator in reversed(graph.operators):
        if live_tensors & set(operator.outputs):
            live_tensors |= {*operator.inputs, *operator.outputs} - {-1}
            operators.insert(0, copy.copy(operator))
    index_map = {old: new for new, old in enumerate(sorted(live_tensors))} | {-1: -1}
    graph.tensors = [copy.copy(graph.tensors[old]) for old in sorted(live_tensors)]
    graph.inputs = [index_map[old] for old in graph.inputs if old in live_tensors]
    graph.operators, graph.outputs, model.subgraphs = operators, [index_map[output]], [graph]
    model.buffers = [full_model.buffers[tensor.buffer] for tensor in graph.tensors]
    model.operatorCodes = [full_model.operatorCodes[operator.opcodeIndex] for operator in operators]
    for index, tensor in enumerate(graph.tensors):
        tensor.buffer = index
    for index, operator in enumerate(operators):
        operator.opcodeIndex = index
        operator.inputs = [index_map[old] for old in operator.inputs]
        operator.outputs = [index_map[old] for old in operator.outputs]
    return model


def _replace_operand(model: Any, random: Random) -> None:
    """Mutate the shape, type or elements of an operand in `model`, and update its buffer.

    A file in which only one of those fields changes is rejected before it reaches a lowering.
    """
    graph = random.choice(model.subgraphs)
    tensor = graph.tensors[random.choice(random.choice(graph.operators).inputs)]
    buffer, shape = model.buffers[tensor.buffer].data, list(tensor.shape or ())
    elements = np.frombuffer(b"" if buffer is None else bytes(buffer), _DTYPES[tensor.type])
    axis, size = random.randint(0, len(shape)), random.choice([0, 1, 1, 2, 3])
    match random.choice(["insert", "delete", "resize", "truncate", "type", "element"]):
        case "insert":
            shape.insert(axis, size)
        case "delete":
            del shape[axis - 1]
        case "resize":
            shape[axis - 1] = size
        case "truncate":
            del shape[axis:]
        case "type":
            tensor.type = random.choice(list(_DTYPES))
        case _:
            mutate_number = mutate_float if elements.dtype.kind == "f" else mutate_integer
            elements, index = elements.copy(), random.randrange(len(elements))
            elements[index] = mutate_number(elements[index].item(), random)
    tensor.shape = shape
    if elements.size:
        resized = np.resize(elements, shape).astype(_DTYPES[tensor.type])
        tensor.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT(np.frombuffer(resized.tobytes(), np.uint8)))


def _mutate_structure(data: bytes, random: Random) -> bytes:
    """Mutate an operand or a field of the model `data`, and keep its appended ZIP archive."""
    model = schema.ModelT.InitFromPackedBuf(data)
    for graph in model.subgraphs:
        for table in (graph, *graph.operators, *graph.tensors):
            arrays = {name: x for name, x in vars(table).items() if isinstance(x, np.ndarray)}
            vars(table).update({name: x.tolist() for name, x in arrays.items()})
    if random.random() < 0.4:
        _replace_operand(model, random)
    else:
        mutate_tree(model, random, _CANDIDATES)
    for code in model.operatorCodes:
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    _, zip_signature, archive = data.partition(b"PK\3\4")
    return serialize_tflite(model) + zip_signature + archive


def mutate_input(data: bytes, random: Random) -> bytes:
    return mutate_model(
        choose_input_or_seed(data, random, generate_seeds), random, _mutate_structure
    )


def run_input(data: bytes) -> None:
    convert_files({"m.tflite": data})
