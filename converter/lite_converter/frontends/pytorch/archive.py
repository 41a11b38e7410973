"""Reducing an untrusted `.pt2` archive to data, before PyTorch reads it.

`torch.export.load` unpickles sample inputs, tensor subclasses, custom objects and the members of
older formats, and loads AOTInductor's shared libraries. It also evaluates symbolic expressions and
guard code, imports the modules that a pytree specification names, and pastes names into Python
source. So PyTorch gets a new archive, with only the raw tensors and a graph whose every string has
been validated, replaced or removed.
"""

import ast
import io
import json
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

from lite.errors import MalformedModelError, UnsupportedError
from lite.system.files import open_for_read
from lite_converter.building.resource_budget import charge_budget
from lite_converter.frontends.common.error_context import translate_decode_errors

_GRAPH_MEMBER = "models/model.json"
_HEADER_MEMBERS = ("archive_format", "archive_version", "byteorder", ".data/version")
_TENSOR_INDEXES = {
    "data/weights/model_weights_config.json": re.compile(r"weight_[0-9]+"),
    "data/constants/model_constants_config.json": re.compile(r"tensor_[0-9]+"),
}
_DECODE_ERRORS = (
    zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, SyntaxError, ValueError, LookupError,
    TypeError, AttributeError,
)  # fmt: skip

_IDENTIFIER = re.compile(r"\w*", re.ASCII)
_ATTRIBUTE_PATH = re.compile(r"[\w .+-]*")
_ATTRIBUTE_PATH_FIELDS = ("parameter_name", "buffer_name", "tensor_constant_name")
_OPERATOR = re.compile(
    r"""torch\.ops\.(aten|prims|torchvision)\.(?!(from_file|save|_print|warn)\.)\w+\.\w+
    | torch\.ops\.higher_order\.(cond|while_loop|scan|wrap_with_set_grad_enabled|wrap_with_autocast)
    | torch\._?sym_[a-z]+ | math\.(trunc|ceil|floor)
    | _operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|[lr]shift|and_|or_
        |eq|ne|[lg][te])""",
    re.ASCII | re.VERBOSE,
)
_EXPRESSION_NAMES = re.compile(
    r"""Symbol|Integer|Float|Rational|Add|Mul|Pow|Max|Min|Abs|And|Or|Not|true|false|Identity|Where
    | Equality|Unequality|(Strict)?(Less|Greater)Than|(Floor|Clean|Ceil|FloatTrue|IntTrue)Div
    | (Python)?Mod|ModularIndexing|(Ceil|Floor|Trunc|Round)ToInt|(Trunc)?ToFloat|RoundDecimal
    | [LR]Shift|PowByNatural|FloatPow|Piecewise|ExprCondPair""",
    re.VERBOSE,
)
# SymPy evaluates a string argument too, so it may only be a symbol's name or a number.
_EXPRESSION_STRING = re.compile(r"[a-z]{1,3}[0-9]+|-?[0-9.]+(e[-+]?[0-9]+)?")
_EXPRESSION_SYNTAX = (ast.Expression, ast.Call, ast.keyword, ast.Load, ast.UnaryOp, ast.USub)
_REMOVED_FIELDS: dict[str, Any] = {
    "metadata": {}, "treespec_namedtuple_fields": {}, "guards_code": [], "torch_version": "",
}  # fmt: skip
_LEAF: dict[str, Any] = {"type": None, "context": None, "children_spec": []}


def read_archive(path: Path) -> io.BytesIO:
    """Return an archive for `torch.export.load` with the graph and the tensors of `path`."""
    result = io.BytesIO()
    with (
        open_for_read(path) as stream,
        translate_decode_errors("the .pt2 archive", *_DECODE_ERRORS),
        zipfile.ZipFile(stream) as source,
        zipfile.ZipFile(result, "w") as destination,
    ):
        members = {info.filename.partition("/")[2]: info for info in source.infolist()}

        def read_member(name: str) -> bytes:
            if name not in members:
                raise UnsupportedError(
                    f"the archive has no member {name}: save the model with torch.export.save of "
                    "PyTorch 2.9 or later. Older and AOTInductor archives contain pickles or code"
                )
            charge_budget(memory=members[name].file_size)
            return source.read(members[name])

        def write_member(name: str, contents: bytes | str) -> None:
            destination.writestr(f"model/{name}", contents)

        write_member(_GRAPH_MEMBER, json.dumps(_sanitize(json.loads(read_member(_GRAPH_MEMBER)))))
        write_member("data/sample_inputs/model.pt", b"")
        for name in _HEADER_MEMBERS:
            write_member(name, read_member(name))
        for index_name, file_pattern in _TENSOR_INDEXES.items():
            entries = json.loads(read_member(index_name))["config"]
            for name, entry in entries.items():
                _check_text("tensor name", name, _ATTRIBUTE_PATH)
                if entry["use_pickle"] or not file_pattern.fullmatch(entry["path_name"]):
                    raise UnsupportedError(
                        f"{name!r} is stored as a pickle, which could run code. If you trust the "
                        "file, load it in Python and pass it to lite_converter.convert"
                    )
            entries = {name: _sanitize(entry) for name, entry in entries.items()}
            write_member(index_name, json.dumps({"config": entries}))
            directory = index_name.rpartition("/")[0]
            for name in {f"{directory}/{entry['path_name']}" for entry in entries.values()}:
                write_member(name, read_member(name))
    result.seek(0)
    return result


def _sanitize(value: Any, field: str = "") -> Any:
    """Return the JSON `value` of `field`, with no string that PyTorch could run as code."""
    if field in ("device", "as_device"):
        return {"type": "cpu", "index": None}
    if field == "module_call_graph":
        return [{"fqn": "", "signature": _flatten_signature(value[0]["signature"])}]
    if field == "range_constraints":  # The keys are only compared with printed expressions.
        return {key: _sanitize(bounds) for key, bounds in value.items()}
    if isinstance(value, list):
        return [_sanitize(item, field) for item in value]
    if isinstance(value, dict):
        # A key of `tensor_values` is a tensor's name, which may equal the name of a field.
        is_table = field.endswith("_values")
        return {
            _check_text("name", key, _IDENTIFIER): (
                _REMOVED_FIELDS[key]
                if key in _REMOVED_FIELDS and not is_table
                else _sanitize(item, "" if is_table else key)
            )
            for key, item in value.items()
        }
    if not isinstance(value, str):
        return value
    if field == "expr_str":
        return _check_expression(value)
    if field in ("target", "as_operator"):
        if not _OPERATOR.fullmatch(value):
            raise UnsupportedError(f"the operator {value[:80]!r} is not supported in a .pt2 file")
        return value
    if field == "as_string":  # A mode, an einsum equation, or the message of an assertion.
        return re.sub(r"[^\w .,>-]", " ", value)
    if field in ("as_float", "as_floats") and value == "-Infinity":
        return value
    return _check_text(
        field, value, _ATTRIBUTE_PATH if field in _ATTRIBUTE_PATH_FIELDS else _IDENTIFIER
    )


def _check_text(description: str, text: str, pattern: re.Pattern[str]) -> str:
    if not pattern.fullmatch(text):
        raise MalformedModelError(f"the {description} {text[:80]!r} has invalid characters")
    return text


def _check_expression(text: str) -> str:
    """Return `text` if it only applies SymPy's arithmetic constructors to symbols and numbers."""
    tree = ast.parse(text, mode="eval")
    for node in ast.walk(tree):
        match node:
            case ast.Name(name) if _EXPRESSION_NAMES.fullmatch(name):
                pass
            case ast.Constant(str(string)) if _EXPRESSION_STRING.fullmatch(string):
                pass
            case ast.Constant(int()):
                pass
            case _ if not isinstance(node, _EXPRESSION_SYNTAX):
                raise MalformedModelError(f"the size {text[:80]!r} is not an arithmetic expression")
    return ast.unparse(tree)


def _flatten_signature(signature: dict[str, Any]) -> dict[str, Any]:
    """Return `signature` with flat inputs and outputs. Only the keys of a flat result are kept."""
    inputs, outputs = (json.loads(signature[key])[1] for key in ("in_spec", "out_spec"))
    keys = json.loads(outputs["context"]) if isinstance(outputs["context"], str) else None
    output_leaves = _list_leaves(outputs)
    if not (
        isinstance(keys, list)
        and len(keys) == len(output_leaves)
        and all(isinstance(key, str) and _IDENTIFIER.fullmatch(key) for key in keys)
    ):
        keys = None
    arguments = [_build_pytree(_list_leaves(inputs)), _build_pytree([], [])]
    return {
        "inputs": [],
        "outputs": [],
        "in_spec": json.dumps([1, _build_pytree(arguments)]),
        "out_spec": json.dumps([1, _build_pytree(output_leaves, keys)]),
    }


def _list_leaves(pytree: dict[str, Any]) -> list[Any]:
    if pytree["type"] is None:
        return [_LEAF]
    return [leaf for child in pytree["children_spec"] for leaf in _list_leaves(child)]


def _build_pytree(children: list[Any], keys: list[str] | None = None) -> dict[str, Any]:
    """Return the specification of a tuple of `children`, or of a dictionary if there are `keys`."""
    container = "builtins.tuple" if keys is None else "builtins.dict"
    return {"type": container, "context": json.dumps(keys), "children_spec": children}
