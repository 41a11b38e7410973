"""Training checkpoints are rejected with the command that exports them."""

import zipfile
from pathlib import Path

import pytest

import lite
from lite_converter import convert


@pytest.mark.parametrize(
    ("file_name", "member", "contents", "command"),
    [
        ("my best.pt", "best/data.pkl", b"\x80\x02cultralytics.nn.tasks\nDetectionModel\n",
            "yolo export model='my best.pt' format=onnx"),
        ("v5.pt", "v5/data.pkl", b"\x80\x02cmodels.yolo\nModel\n",
            "python export.py --weights v5.pt --include onnx"),
        ("net.keras", "config.json", b"{}", "format='onnx')\" net.keras net.onnx"),
        ("net.h5", None, b"\x89HDF\r\n\x1a\n", "format='onnx')\" net.h5 net.onnx"),
    ],
)  # fmt: skip
def test_convert_names_export_command(tmp_path, monkeypatch, file_name, member, contents, command):
    monkeypatch.chdir(tmp_path)
    if member:
        with zipfile.ZipFile(file_name, "w") as archive:
            archive.writestr(member, contents)
    else:
        Path(file_name).write_bytes(contents)
    with pytest.raises(lite.UnsupportedError) as error:
        convert(file_name, "model.lite")
    assert str(error.value).endswith(command)


def test_convert_reports_truncated_checkpoint(tmp_path):
    (tmp_path / "best.pt").write_bytes(b"PK\x03\x04" + bytes(100))
    with pytest.raises(lite.MalformedModelError, match="ZIP archive is malformed or truncated"):
        convert(tmp_path / "best.pt", tmp_path / "model.lite")
