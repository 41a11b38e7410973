"""`FrozenRecord` behaves as a frozen dataclass does."""

import copy
import dataclasses
import pickle

import pytest

from lite.records import FrozenRecord


class Point(FrozenRecord):
    x: int
    y: int = 2


class LabeledPoint(Point):
    label: str = ""


def test_record_compares_and_copies_by_field_values():
    point = LabeledPoint(1, label="a")
    assert repr(point) == "LabeledPoint(x=1, y=2, label='a')"
    assert (
        len({point, LabeledPoint(*point), copy.copy(point), pickle.loads(pickle.dumps(point))}) == 1
    )
    assert Point(1) != Point(1, 3) and Point(1) != LabeledPoint(1) and Point(1) != (1, 2)


def test_dataclasses_functions_accept_record():
    assert dataclasses.asdict(Point(1)) == {"x": 1, "y": 2}
    assert dataclasses.replace(LabeledPoint(1), label="a") == LabeledPoint(1).replace(label="a")


@pytest.mark.parametrize(
    ("values", "keywords"), [((), {}), ((1, 2, 3), {}), ((1,), {"x": 1}), ((1,), {"z": 1})]
)
def test_record_rejects_wrong_arguments(values, keywords):
    with pytest.raises(TypeError, match=r"Point has the fields \('x', 'y'\)"):
        Point(*values, **keywords)


def test_record_is_immutable():
    with pytest.raises(AttributeError, match="cannot modify the field 'x'"):
        Point(1).x = 3
