"""The reader of ProgramDesc, Paddle's protobuf format, with the subset of its schema in use."""

import reprlib
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from lite.errors import MalformedModelError
from lite_converter.frontends.paddle.program import Operation, Program, Variable

# Each field is its number, its type and its name. Enumerations are read as plain integers.
_SCHEMA = {
    "ProgramDesc": "1 Block[] blocks, 4 Version version",
    "Version": "1 int64 number",
    "Block": "3 Var[] vars, 4 Op[] ops",
    "Op": "1 Slot[] inputs, 2 Slot[] outputs, 3 string type, 4 Attr[] attrs",
    "Slot": "1 string name, 2 string[] variables",
    "Attr": "1 string name, 3 int32 i, 4 float f, 5 string s, 6 int32[] ints, 7 float[] floats,"
    "8 string[] strings, 10 bool b, 11 bool[] bools, 12 int32 block, 13 int64 l,"
    "14 int32[] blocks, 15 int64[] longs, 16 double[] doubles, 17 string variable,"
    "18 string[] variables, 19 double d, 20 Scalar scalar, 21 Scalar[] scalars",
    "Scalar": "2 bool b, 3 int64 i, 4 double d",
    "Var": "1 string name, 2 VarType type, 3 bool persistable",
    "VarType": "1 int32 kind, 3 DenseTensor dense",
    "DenseTensor": "1 TensorDesc tensor, 2 int32 lod_level",
    "TensorDesc": "1 int32 element, 2 int64[] dims",
}
_DENSE_TENSOR = 7
_MAJOR_VERSION_FACTOR = 1_000_000


def _build_message_classes() -> dict[str, Any]:
    """Return a protobuf message class for each entry of `_SCHEMA`."""
    file = descriptor_pb2.FileDescriptorProto(name="paddle")
    descriptor_class = descriptor_pb2.FieldDescriptorProto
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for number, kind, name in map(str.split, fields.split(",")):
            item = kind.removesuffix("[]")
            field = message.field.add(name=name, number=int(number))
            field.label = (
                descriptor_class.LABEL_OPTIONAL if item == kind else descriptor_class.LABEL_REPEATED
            )
            if item in _SCHEMA:
                field.type, field.type_name = descriptor_class.TYPE_MESSAGE, f".{item}"
            else:
                field.type = descriptor_class.Type.Value(f"TYPE_{item.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


MESSAGES = _build_message_classes()


def parse_message(message_name: str, contents: bytes) -> Any:
    """Parse `contents` as the protobuf message `message_name`."""
    try:
        return MESSAGES[message_name].FromString(contents)
    except DecodeError as error:
        raise MalformedModelError(f"the {message_name} message is corrupt or truncated") from error


def read_program_desc(contents: bytes) -> Program:
    """Decode the ProgramDesc in `contents`, and return the program of its first block."""
    message = parse_message("ProgramDesc", contents)
    blocks = message.blocks
    # The blocks are reversed so that the main block's declaration of a name takes precedence.
    tensors = [
        var for block in blocks[::-1] for var in block.vars if var.type.kind == _DENSE_TENSOR
    ]
    operations = [_decode_operation(op) for block in blocks[:1] for op in block.ops]

    return Program(
        {_check_text(var.name): _decode_variable(var.type.dense) for var in tensors},
        sorted({var.name for var in tensors if var.persistable}),
        _get_io_names(operations, "feed"),
        _get_io_names(operations, "fetch"),
        [op for op in operations if op.kind not in ("feed", "fetch")],
        message.version.number // _MAJOR_VERSION_FACTOR,
    )


def _get_io_names(operations: list[Operation], kind: str) -> list[str]:
    """Return the variables of the `feed` or the `fetch` operators, in the order of `col`."""
    columns = []
    for op in (op for op in operations if op.kind == kind):
        names = op.outputs.get("Out") if kind == "feed" else op.inputs.get("X")
        if not names:
            raise MalformedModelError(f"a {kind} operator names no variable")
        if not isinstance(column := op.attributes.get("col", 0), int):
            raise MalformedModelError(
                f"col of the {kind} of {names[0]!r} must be an integer, got {reprlib.repr(column)}"
            )
        columns.append((column, names[0]))
    return [name for _, name in sorted(columns, key=lambda pair: pair[0])]


def _check_text(text: str | bytes) -> str:
    """Return `text` unless it is bytes, which protobuf returns for a field with invalid UTF-8."""
    if isinstance(text, bytes):
        raise MalformedModelError(f"the string {reprlib.repr(text)} is not UTF-8")
    return text


def _decode_variable(dense: Any) -> Variable:
    return Variable(dense.tensor.element, tuple(dense.tensor.dims), dense.lod_level)


def _decode_operation(op: Any) -> Operation:
    """Convert the message `op`. An attribute that refers to variables becomes an input slot."""
    inputs, outputs = (
        {_check_text(x.name): list(map(_check_text, x.variables)) for x in slots if x.variables}
        for slots in (op.inputs, op.outputs)
    )
    attributes = {}
    for attribute in op.attrs:
        if names := [*filter(None, [attribute.variable]), *attribute.variables]:
            inputs[_check_text(attribute.name)] = list(map(_check_text, names))
        else:
            attributes[_check_text(attribute.name)] = _decode_attribute(attribute)
    return Operation(_check_text(op.type), inputs, outputs, attributes)


def _decode_attribute(item: Any) -> Any:
    """Return the value of `item`: an `Attr` or `Scalar` message, or one of their fields.

    A message has one field set besides its name, or none if the value is an empty list.
    """
    if isinstance(item, str | bytes):
        return _check_text(item)
    if isinstance(item, int | float):
        return item
    if not hasattr(item, "ListFields"):
        return tuple(map(_decode_attribute, item))
    return next(
        (_decode_attribute(x) for field, x in item.ListFields() if field.name != "name"), ()
    )
