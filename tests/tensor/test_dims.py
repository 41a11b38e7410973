import pytest

from lite import DDimLite, InputError


def test_production_is_one_without_dimensions():
    assert DDimLite().production() == 1
    assert DDimLite([2, 3, 4]).production() == 24


@pytest.mark.parametrize(
    ("start", "end", "count"),
    [(1, 3, 12), (-5, 2, 6), (1, 99, 12), (2, 2, 1), (2, 1, 1), (0, -1, 1)],
)
def test_count_clamps_range(start, end, count):
    assert DDimLite([2, 3, 4]).count(start, end) == count


def test_slice_and_flatten_2d_return_dims():
    dims = DDimLite([2, 3, 4, 5])
    assert dims.slice(1, 3) == DDimLite([3, 4])
    assert [dims.flatten_2d(column) for column in (0, 2, 4)] == [(1, 120), (6, 20), (120, 1)]


def test_dims_print_in_braces():
    assert (str(DDimLite([1, 3, 224])), str(DDimLite())) == ("{1,3,224}", "{}")


def test_dims_are_immutable_and_slotted():
    dims = DDimLite([1, 2])
    with pytest.raises(TypeError):
        dims[0] = 5
    assert not hasattr(dims, "__dict__")


@pytest.mark.parametrize("dims", [[-1], [1.5], 3])
def test_dims_reject_invalid_shape(dims):
    with pytest.raises(InputError):
        DDimLite(dims)
