"""Recognizing training checkpoints, which hold code, and naming the command that exports them."""

import shlex
import zipfile
import zlib
from pathlib import Path

from lite.errors import UnsupportedError
from lite_converter.frontends.common.error_context import translate_decode_errors

_ZIP_MAGIC, _HDF5_MAGIC = b"PK\x03\x04", b"\x89HDF"
_LEGACY_TORCH_MAGIC = b"\x80\x02\x8a\x0a\x6c\xfc"
_MAX_SCANNED_BYTES = 1 << 20
_KERAS_SCRIPT = (
    "import sys, keras; model = keras.saving.load_model(sys.argv[1], compile=False); "
    "model(model.inputs); model.export(sys.argv[2], format='onnx')"
)
_TORCH_HINT = (
    "a PyTorch checkpoint is a pickle, which could run code. Create the model in Python, and call\n"
    '  lite_converter.convert(model, "model.lite", example_inputs=(x,))\n'
    "or save a file for `lite convert`:\n"
    '  torch.export.save(torch.export.export(model.eval(), (x,)), "model.pt2")'
)


def reject_checkpoint(path: Path, header: bytes) -> None:
    """Raise `UnsupportedError` if `path`, which starts with `header`, is PyTorch's or Keras'.

    A pickle is only searched for the names of modules.
    """
    names, pickle_bytes = [], b""
    if header.startswith(_ZIP_MAGIC):
        errors = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)
        with translate_decode_errors("the ZIP archive", *errors), zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            for name in [name for name in names if name.partition("/")[2] == "data.pkl"][:1]:
                with archive.open(name) as member:
                    pickle_bytes = member.read(_MAX_SCANNED_BYTES)
    source, onnx = (
        shlex.quote(f"./{x}" if str(x).startswith("-") else str(x))
        for x in (path, path.with_suffix(".onnx"))
    )
    if b"ultralytics." in pickle_bytes:
        kind, command = "an Ultralytics", f"yolo export model={source} format=onnx"
    elif b"models.yolo" in pickle_bytes:
        kind, command = "a YOLOv5", f"python export.py --weights {source} --include onnx"
    elif pickle_bytes or header.startswith(_LEGACY_TORCH_MAGIC):
        raise UnsupportedError(_TORCH_HINT)
    elif "config.json" in names or header.startswith(_HDF5_MAGIC):
        kind, command = "a Keras", f'python -c "{_KERAS_SCRIPT}" {source} {onnx}'
    else:
        return
    raise UnsupportedError(
        f"{kind} checkpoint can contain code, so it is not loaded. Export it where it was trained, "
        f"and convert {onnx}:\n  {command}"
    )
