import pytest

from lite import InputError
from lite.inputs.preprocessing import Normalization


@pytest.mark.parametrize(
    "stored",
    ["", "[" * 10**5, '{"mean": 1}', '{"mean": [NaN], "std": [1]}', f'{{"mean": [{10**400}]}}'],
    ids=["empty", "deep", "no list", "NaN", "huge"],
)
def test_normalization_rejects_malformed_metadata(stored):
    with pytest.raises(InputError, match="stored normalization"):
        Normalization.from_metadata({"normalization": stored})
