"""Reading an ONNX file and its external data."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message

from lite.errors import MalformedModelError
from lite.ir.graph import Graph
from lite.system.files import open_for_read
from lite_converter.building.resource_budget import charge_budget
from lite_converter.frontends.common.error_context import add_node_context, translate_decode_errors
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.frontends.common.paths import resolve_sibling_path
from lite_converter.frontends.onnx.importer import import_proto
from lite_converter.frontends.onnx.metadata import read_metadata

_UNUSED_STRING_FIELDS = ("doc_string", "metadata_props", "producer_name", "producer_version")


class OnnxModel:
    """A parsed ONNX file. `files` lists it and its external data files, which are not yet read."""

    def __init__(self, path: Path) -> None:
        with open_for_read(path) as stream:
            try:
                self._model = model = onnx.ModelProto.FromString(stream.read())
            except DecodeError:
                model = onnx.ModelProto()
        if not model.graph.output:
            raise MalformedModelError(
                "the file is not an ONNX, TFLite or Paddle model, or it is truncated"
            )
        _check_strings(model)
        nodes = [*model.graph.node, *(node for f in model.functions for node in f.node)]
        self._external_tensors = []
        for tensor in (*model.graph.initializer, *_iterate_attribute_tensors(nodes)):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                with add_node_context(f"the external data of {tensor.name!r}"):
                    entries = {entry.key: entry.value for entry in tensor.external_data}
                    if "location" not in entries:
                        raise MalformedModelError(
                            f"the key 'location' is missing, got {list(entries)}"
                        )
                    file = resolve_sibling_path(path, entries["location"])
                    if not os.path.isfile(file):  # noqa: PTH113
                        raise MalformedModelError(f"{entries['location']!r} is missing")
                self._external_tensors.append((tensor, file, entries))
        self.files = list(dict.fromkeys([path, *(file for _, file, _ in self._external_tensors)]))

    def load_graph(self, overrides: IoOverrides) -> Graph:
        """Load the external data, and return the graph with `overrides` applied."""
        for tensor, file, entries in self._external_tensors:
            with (
                add_node_context(f"the external data of {tensor.name!r}"),
                open_for_read(file) as stream,
            ):
                with translate_decode_errors("its offset or length", ValueError):
                    offset, length = (int(entries.get(key, 0)) for key in ("offset", "length"))
                size = stream.seek(0, os.SEEK_END)
                length = length or size - offset
                if not 0 <= offset <= offset + length <= size:
                    raise MalformedModelError(
                        f"{entries['location']!r} is too short: expected {length} bytes at "
                        f"offset {offset}, but its size is {size}"
                    )
                charge_budget(memory=length)
                stream.seek(offset)
                tensor.raw_data, tensor.data_location = stream.read(length), tensor.DEFAULT
        graph = import_proto(self._model, overrides)
        graph.metadata.update(read_metadata(self._model, graph))
        return graph


def _check_strings(message: Message) -> None:
    """Raise if a string in `message` is not UTF-8, for which protobuf returns bytes."""
    for field, value in message.ListFields():
        if (
            field.type in (field.TYPE_STRING, field.TYPE_MESSAGE)
            and field.name not in _UNUSED_STRING_FIELDS
        ):
            for item in [value] if isinstance(value, str | bytes | Message) else value:
                if isinstance(item, bytes):
                    raise MalformedModelError(f"{field.full_name} is not UTF-8: {item[:40]!r}")
                if isinstance(item, Message):
                    _check_strings(item)


def _iterate_attribute_tensors(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    """Yield the tensor attributes of `nodes`, and the tensors of their subgraphs."""
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from attribute.g.initializer
            yield from _iterate_attribute_tensors(attribute.g.node)
