"""Rewriting a classifier so that its outputs are numeric tensors.

`ZipMap` becomes the identity, and a string label becomes the index of its class.
"""

import copy
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from lite_converter.frontends.onnx.ml_operands import ML_DOMAIN
from lite_converter.frontends.onnx.order import iterate_input_names, sort_nodes

_INTEGER_LABEL_ATTRIBUTES = {
    "LinearClassifier": "classlabels_ints",
    "SVMClassifier": "classlabels_ints",
    "TreeEnsembleClassifier": "classlabels_int64s",
}
_SELECTING_OPERATORS = {
    "ArrayFeatureExtractor", "Flatten", "Gather", "Identity", "Reshape", "Squeeze", "Unsqueeze",
}  # fmt: skip


def replace_class_labels(model: onnx.ModelProto) -> tuple[onnx.ModelProto, list[str]]:
    """Return `model` or its rewritten copy, and the names of its classes if it has any.

    Strings are replaced only if they are one list of labels, from which the model only selects.
    """
    if not any(node.domain == ML_DOMAIN for node in model.graph.node):
        return model, []
    sources = dict(_iterate_string_sources(model.graph))
    is_one_list = len(set(sources.values())) == 1
    label_tensors = _find_selections(model.graph, set(sources)) if is_one_list else set()
    has_maps = any(map(_is_zip_map, model.graph.node))
    if not label_tensors and not has_maps:
        return model, []
    model = copy.deepcopy(model)
    names = _replace_maps(model.graph)
    if label_tensors:
        names = list(next(iter(sources.values())))
        _replace_strings(model.graph, label_tensors, len(names))
    if not any(x.domain in ("", "ai.onnx") for x in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", 13))  # For `Identity`.
    return model, [" ".join(name.decode(errors="replace").splitlines()) for name in names]


def _is_zip_map(node: onnx.NodeProto) -> bool:
    return (node.domain, node.op_type) == (ML_DOMAIN, "ZipMap")


def _is_string_cast(node: onnx.NodeProto) -> bool:
    return node.op_type == "Cast" and any(
        x.i == TensorProto.STRING for x in node.attribute if x.name == "to"
    )


def _is_classifier(node: onnx.NodeProto) -> bool:
    return (
        node.domain == ML_DOMAIN and node.op_type in _INTEGER_LABEL_ATTRIBUTES and bool(node.output)
    )


def _iterate_string_sources(graph: onnx.GraphProto) -> Iterator[tuple[str, tuple[bytes, ...]]]:
    """Yield each string vector and each classifier's string output, with its possible values."""
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.STRING and tensor.dims == [len(tensor.string_data)]:
            yield tensor.name, tuple(tensor.string_data)
    for node in filter(_is_classifier, graph.node):
        for attribute in node.attribute:
            if attribute.name == "classlabels_strings" and attribute.strings:
                yield node.output[0], tuple(attribute.strings)


def _find_selections(graph: onnx.GraphProto, sources: set[str]) -> set[str]:
    """Return `sources` and the tensors selected from them, or nothing if one has another use."""
    tensors = set(sources)
    for node in sort_nodes(graph.node, {x.name for x in (*graph.initializer, *graph.input)}):
        if tensors.isdisjoint(iterate_input_names(node)):
            continue
        is_selection = node.op_type in _SELECTING_OPERATORS or _is_string_cast(node)
        if not is_selection or not tensors.isdisjoint(node.input[1:]):
            return set()
        tensors.update(node.output)
    return tensors


def _make_identity(node: onnx.NodeProto) -> None:
    node.domain, node.op_type = "", "Identity"
    del node.attribute[:]


def _clear_types(graph: onnx.GraphProto, names: set[str]) -> None:
    """Remove the declared types of the tensors `names`."""
    for info in (*graph.output, *graph.value_info):
        if info.name in names:
            info.ClearField("type")


def _replace_maps(graph: onnx.GraphProto) -> list[bytes]:
    """Replace each `ZipMap` in `graph` by the identity. Return their keys, unless indices."""
    key_lists, outputs = set(), set()
    for node in filter(_is_zip_map, graph.node):
        key_lists.add(
            tuple(key for x in node.attribute for key in (*x.strings, *(b"%d" % i for i in x.ints)))
        )
        outputs.update(node.output)
        _make_identity(node)
    _clear_types(graph, outputs)
    keys = list(key_lists.pop()) if len(key_lists) == 1 else []
    return [] if keys == [b"%d" % index for index in range(len(keys))] else keys


def _replace_strings(graph: onnx.GraphProto, label_tensors: set[str], class_count: int) -> None:
    """Make the `label_tensors` of `graph` contain indices of `class_count` classes."""
    indices = np.arange(class_count, dtype=np.int64)
    for tensor in graph.initializer:
        if tensor.name in label_tensors:
            tensor.CopyFrom(numpy_helper.from_array(indices, tensor.name))
    for node in graph.node:
        if label_tensors.isdisjoint(node.output):
            continue
        if _is_string_cast(node):
            _make_identity(node)
        for attribute in node.attribute if _is_classifier(node) else ():
            if attribute.name == "classlabels_strings":
                name = _INTEGER_LABEL_ATTRIBUTES[node.op_type]
                attribute.CopyFrom(helper.make_attribute(name, indices.tolist()))
    _clear_types(graph, label_tensors)
