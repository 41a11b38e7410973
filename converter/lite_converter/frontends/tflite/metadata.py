"""Labels and pixel normalization from the metadata of the TFLite Support library.

The metadata is a second flatbuffer inside the model. Its associated files are in a ZIP archive that
is appended to the model.
"""

import io
import zipfile
import zlib
from collections.abc import Sequence

from flatbuffers import number_types
from flatbuffers.table import Table

from lite.errors import MalformedModelError, UnsupportedError
from lite.inputs.labels import LABELS_KEY
from lite.inputs.preprocessing import Normalization
from lite_converter.building.resource_budget import charge_budget
from lite_converter.frontends.common.error_context import translate_decode_errors
from lite_converter.frontends.common.ultralytics import parse_literal, read_ultralytics_metadata
from lite_converter.frontends.tflite.reader import Model, decode_string

# Field indices in the tables of the metadata schema.
_SUBGRAPHS, _INPUTS, _OUTPUTS, _PROCESS_UNITS, _FILES = 3, 2, 3, 4, 6
_UNIT_KIND, _UNIT_OPTIONS, _MEAN, _STD, _FILE_NAME, _FILE_KIND = 0, 1, 0, 1, 0, 2
_NORMALIZATION_UNIT_KIND, _LABEL_KINDS = 1, (2, 3)
_STREAMING_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ULTRALYTICS_FILES = ("metadata.json", "temp_meta.txt", "meta.txt")
MAX_LABEL_BYTES = 4 << 20


class _FlatbufferTable:
    """The table that the offset at `reference_offset` points to, read by field index."""

    def __init__(self, contents: bytes, reference_offset: int = 0) -> None:
        self._table = Table(contents, Table(contents, 0).Indirect(reference_offset))

    def _get_field_offset(self, field_index: int) -> int:
        return self._table.Offset(4 + 2 * field_index)

    def read_uint8(self, field_index: int) -> int:
        return self._table.GetSlot(4 + 2 * field_index, 0, number_types.Uint8Flags)

    def read_string(self, field_index: int) -> str:
        offset = self._get_field_offset(field_index)
        return decode_string(self._table.String(self._table.Pos + offset)) if offset else ""

    def read_floats(self, field_index: int) -> list[float]:
        """Return at most 4 elements of a float vector, enough to detect more than 3 channels."""
        offset = self._get_field_offset(field_index)
        flags = number_types.Float32Flags
        return self._table.GetVectorAsNumpy(flags, offset)[:4].tolist() if offset else []

    def read_table(self, field_index: int) -> _FlatbufferTable:
        return _FlatbufferTable(
            self._table.Bytes, self._table.Pos + self._get_field_offset(field_index)
        )

    def read_tables(self, field_index: int) -> list[_FlatbufferTable]:
        """Return the elements of a vector of tables, or an empty list if the field is absent."""
        if not (offset := self._get_field_offset(field_index)):
            return []
        start, count = self._table.Vector(offset), self._table.VectorLen(offset)
        charge_budget(count)
        return [_FlatbufferTable(self._table.Bytes, start + 4 * index) for index in range(count)]


def read_embedded_metadata(
    model: Model, inputs: Sequence[str], outputs: Sequence[str]
) -> dict[str, str]:
    """Return the metadata entries for the tensors `inputs` and `outputs` of the first subgraph."""
    entries = model.metadata_buffers
    subgraph = model.subgraphs[0]
    for name in _ULTRALYTICS_FILES:
        fields = parse_literal(_read_archived_text(name, model.contents))
        if not isinstance(fields, dict):
            continue
        has_input = {*inputs} <= {subgraph.names[index] for index in subgraph.inputs}
        has_outputs = {*outputs} == {subgraph.names[index] for index in subgraph.outputs}
        is_nhwc = any(
            subgraph.tensors[index].shape[-1:] in ((1,), (3,)) for index in subgraph.inputs
        )
        if ultralytics_metadata := read_ultralytics_metadata(
            fields, has_input, has_outputs, "nhwc" if is_nhwc else "nchw"
        ):
            return ultralytics_metadata
    if b"TFLITE_METADATA" not in entries:
        return {}
    with translate_decode_errors("the metadata", IndexError, TypeError, ValueError):
        root = _FlatbufferTable(bytes(model.get_buffer(entries[b"TFLITE_METADATA"])))
        normalization, label_file = _read_tensor_metadata(root, model, inputs, outputs)
    lines = _read_archived_text(label_file, model.contents).rstrip().splitlines()
    return normalization | ({LABELS_KEY: "\n".join(map(str.strip, lines))} if lines else {})


def _read_tensor_metadata(
    root: _FlatbufferTable, model: Model, inputs: Sequence[str], outputs: Sequence[str]
) -> tuple[dict[str, str], str | None]:
    """Return the normalization of `inputs`, and the name of the label file of `outputs`."""
    subgraph = model.subgraphs[0]
    normalization: dict[str, str] = {}
    files: list[_FlatbufferTable] = []
    for subgraph_metadata in root.read_tables(_SUBGRAPHS)[:1]:
        for index, tensor in zip(
            subgraph.inputs, subgraph_metadata.read_tables(_INPUTS), strict=False
        ):
            if subgraph.names[index] in inputs:
                normalization = _read_normalization(tensor) | normalization
        for index, tensor in zip(
            subgraph.outputs, subgraph_metadata.read_tables(_OUTPUTS), strict=False
        ):
            if subgraph.names[index] in outputs:
                files += [
                    file
                    for file in tensor.read_tables(_FILES)
                    if file.read_uint8(_FILE_KIND) in _LABEL_KINDS
                ]
    return normalization, files[0].read_string(_FILE_NAME) if files else None


def _read_normalization(tensor: _FlatbufferTable) -> dict[str, str]:
    """Return the normalization of `tensor`, rescaled from pixels in [0, 255] to [0, 1]."""
    for unit in tensor.read_tables(_PROCESS_UNITS):
        if unit.read_uint8(_UNIT_KIND) == _NORMALIZATION_UNIT_KIND:
            mean, std = map(unit.read_table(_UNIT_OPTIONS).read_floats, (_MEAN, _STD))
            if {len(mean), len(std)} <= {1, 3} and all(std):
                scaled = (tuple(x / 255 for x in values) for values in (mean, std))
                return Normalization(*scaled).to_metadata()
    return {}


def _read_archived_text(name: str | None, contents: bytes) -> str:
    """Return the file `name` in the archive appended to `contents`, or "" if it is absent.

    Tools that rewrite a model drop the archive, but keep the metadata that refers to it.
    """
    try:
        if name is None or not zipfile.is_zipfile(io.BytesIO(contents)):
            return ""
        with zipfile.ZipFile(io.BytesIO(contents)) as archive:
            if name not in archive.namelist():
                return ""
            # For other methods, zipfile decompresses the whole member regardless of the read size.
            method = archive.getinfo(name).compress_type
            if method not in _STREAMING_COMPRESSION_METHODS:
                raise zipfile.BadZipFile(
                    f"{name!r} is neither stored nor deflated: its method is {method}"
                )
            with archive.open(name) as stream:
                file_contents = stream.read(MAX_LABEL_BYTES + 1)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise MalformedModelError(f"the label archive is corrupt: {error}") from error
    if len(file_contents) > MAX_LABEL_BYTES:
        raise UnsupportedError(f"the labels in {name!r} take more than {MAX_LABEL_BYTES:,} bytes")
    return file_contents.decode("utf-8-sig", "replace")
