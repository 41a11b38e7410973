"""The word segmentation example."""

import runpy
import shutil
import sys
from itertools import pairwise

import numpy as np

from support.harness.requirements import require_corpus
from support.models.onnx_models import ROOT


def test_segment_matches_paddle_word_boundaries(tmp_path, monkeypatch, capsys):
    """The corpus has no dictionary, so this maps the recorded token IDs to ASCII letters."""
    expected = np.load(require_corpus("paddle/lac_seg.expected.npz"))
    letters = "abcdefghijklmnopqrs"
    shutil.copytree(require_corpus("paddle/lac_seg"), tmp_path / "model")
    (tmp_path / "conf").mkdir()
    entries = [*zip(expected["input_0"][:, 0], letters, strict=True), (8223, "OOV")]
    (tmp_path / "conf" / "word.dic").write_text("".join(f"{n}\t{c}\n" for n, c in entries))
    sentences = [letters[start:end] for start, end in pairwise(expected["lod"][0])]
    monkeypatch.setattr(sys, "argv", ["segment.py", str(tmp_path), *sentences])
    runpy.run_path(str(ROOT / "examples" / "sequences" / "segment.py"))
    assert capsys.readouterr().out == "abcd e f gh\ni\njklmnopqr s\n"
