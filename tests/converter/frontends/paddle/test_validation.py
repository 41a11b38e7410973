"""A malformed program raises an error that names the cause."""

import functools
import json
import operator

import pytest

import lite
from lite_converter import convert
from support.models.paddle_files import make_op, read_sweep, save_model

OPS = ("program", "regions", 0, "blocks", 0, "ops")
SCALAR_PARAMETER = {"#": "p", "A": [0, 0, 0, "w"], "O": {"%": 1, "TT": {"#": "0.t_f32"}}}


@pytest.mark.parametrize(
    ("operation", "error_message"),
    [
        (make_op("softmax", "X=x", axis="last"), "axis must be integers, got 'last'"),
        (make_op("softmax", "X=x", axis=[0, 1]), r"axis must be of length 1, got \(0, 1\)"),
        (make_op("softmax", "X=x", axis=2), r"axis must be in \[-2, 2\) for rank 2, got 2"),
        (make_op("leaky_relu", "X=x", alpha=[0.1]), "alpha must be a number"),
        (make_op("gelu", "X=x", approximate="yes"), "approximate must be a boolean"),
        (make_op("cast", "X=x"), "out_dtype must be an element type"),
        (make_op("transpose2", "X=x"), "is missing"),
        (make_op("sum", ""), "the input X is missing"),
        (make_op("pixel_shuffle", "X=x"), "the input X must have 4 axes"),
        (make_op("group_norm", "X=x", "Y=y", groups=0), "groups must be at least 1, got 0"),
        (make_op("pad", "X=x", paddings=[1, 1]), "paddings must be of length 4"),
        (make_op("reshape2", "X=x Shape=x"), "Shape must be integers"),
        (make_op("fill_constant", "", shape=[1], str_value="one"), "str_value must be a number"),
        (make_op("relu", "X=x", "Out=y,z"), "the output Out must have 1 variables, got 2"),
        (make_op("fetch", "", "Out=fetch"), "a fetch operator names no variable"),
    ],
)
def test_program_desc_error_names_cause(operation, error_message, tmp_path):
    with pytest.raises(lite.MalformedModelError, match=error_message):
        convert(save_model(tmp_path, [operation], {"x": (2, 3)}), tmp_path / "m.lite")


def test_program_desc_rejects_invalid_utf8(tmp_path):
    path = save_model(tmp_path, [make_op("relu", "X=x")], {"x": (2, 3)})
    path.write_bytes(path.read_bytes().replace(b"relu", b"re\xff\xff"))
    with pytest.raises(lite.MalformedModelError, match=r"UTF-8|corrupt"):
        convert(path, tmp_path / "m.lite")


@pytest.mark.parametrize(
    ("path", "value", "error_message"),
    [
        (("program",), [], "'program/regions/0/blocks/0/ops' is missing"),
        ((*OPS, 1), 3, "the field '#' is missing in 3"),
        ((*OPS, 1, "I"), {}, "'I' must be an array"),
        ((*OPS, 1, "I", 0, "%"), 99, "%99 is used before it is defined"),
        ((*OPS, 1, "I", 0, "%"), 2**70, "does not fit 64 bits"),
        ((*OPS, 0, "O", 0, "TT", "D", 1), [1.5], "must be an integer, got 1.5"),
        ((*OPS, 0), SCALAR_PARAMETER, "the parameter 'w' is not a dense tensor"),
    ],
)
def test_pir_error_names_cause(path, value, error_message, tmp_path):
    root = json.loads(read_sweep("pir")["relu-0"]["m.json"])
    functools.reduce(operator.getitem, path[:-1], root)[path[-1]] = value
    (tmp_path / "m.json").write_text(json.dumps(root))
    with pytest.raises(lite.MalformedModelError, match=error_message):
        convert(tmp_path / "m.json", tmp_path / "m.lite")
