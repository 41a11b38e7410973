import pytest

import lite
from lite.inputs.labels import match_class_names, read_labels


def write_and_read_labels(contents, tmp_path):
    (tmp_path / "labels.txt").write_bytes(contents)
    return read_labels(tmp_path / "labels.txt")


@pytest.mark.parametrize(
    "text",
    [
        "cat\ncafé, crème\n",
        "\ufeffcat\r\ncafé, crème\r\n\r\n",
        "\ncat \rcafé, crème",
        "0  cat\n1  café, crème\n",
        "0:cat\n1: café, crème\n",
    ],
)
def test_read_labels_accepts_common_file_variants(text, tmp_path):
    assert write_and_read_labels(text.encode(), tmp_path) == ["cat", "café, crème"]


def test_read_labels_preserves_gaps_and_numeric_names(tmp_path):
    assert (
        write_and_read_labels(b"0 a\n2 b\n", tmp_path)
        == write_and_read_labels(b"a\n\nb\n", tmp_path)
        == ["a", "", "b"]
    )
    assert write_and_read_labels(b"20 mph\n30 mph\n", tmp_path) == ["20 mph", "30 mph"]


@pytest.mark.parametrize(
    "contents", [b"", "a\nb".encode("utf-16"), "a\nb".encode("utf-16-le"), b"caf\xe9"]
)
def test_read_labels_rejects_non_utf8_text(contents, tmp_path):
    with pytest.raises(lite.InputError, match="UTF-8"):
        write_and_read_labels(contents, tmp_path)


def test_match_class_names_drops_only_background_class():
    assert match_class_names(["background", "a", "b"], 2) == ["a", "b"]
    assert match_class_names(["c", "a", "b"], 2) is None
