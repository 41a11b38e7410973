"""Comparison of each TFLite operator with LiteRT's reference kernel."""

import numpy as np
import pytest

from support.cases.tflite_operators import FAMILIES, add_image_input
from support.cases.tflite_rare_operators import RARE_FAMILIES
from support.harness.litert import OPTIMIZED_KERNELS
from support.models.tflite_builder import TensorType, TfliteBuilder


@pytest.mark.parametrize("family", FAMILIES)
def test_operator_family_matches_litert(family, target):
    builder = TfliteBuilder()
    builder.set_outputs(family(builder)).assert_matches_litert(target)


@pytest.mark.parametrize("family", RARE_FAMILIES)
def test_rare_operator_family_matches_litert(family, target):
    """LiteRT has only optimized kernels for most of these. Later runs exercise the state."""
    builder = TfliteBuilder()
    builder.set_outputs(family(builder)).assert_matches_litert(
        target, run_count=4, resolver=OPTIMIZED_KERNELS
    )


def test_local_response_norm_matches_optimized_kernel(target):
    """LiteRT's reference kernel omits the last channel of the window, so it is not the oracle."""
    builder = TfliteBuilder()
    options = {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.75}
    builder.set_outputs(
        builder.add_op("LOCAL_RESPONSE_NORMALIZATION", add_image_input(builder, 6), **options)
    )
    builder.assert_matches_litert(target, resolver=OPTIMIZED_KERNELS)


@pytest.mark.parametrize("unset_field", ["builtinCode", "deprecatedBuiltinCode"])
def test_operator_code_is_maximum_of_both_fields(unset_field):
    builder = TfliteBuilder()
    builder.set_outputs(
        builder.add_op(
            "MUL",
            builder.add_random_input(4),
            builder.add_random_input(4),
            fusedActivationFunction=0,
        )
    )
    setattr(builder.model.operatorCodes[0], unset_field, 0)
    (result,) = builder.assert_matches_litert("numpy").run(builder.input_arrays)
    np.testing.assert_array_equal(result, builder.input_arrays[0] * builder.input_arrays[1])


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
def test_floor_div_does_not_overflow_near_type_limits(dtype, target):
    builder, limit = TfliteBuilder(), np.iinfo(dtype).max
    x, y = np.array([-limit, limit, -limit, 5], dtype), np.array([100, -100, -3, -2], dtype)
    builder.set_outputs(
        builder.add_op(
            "FLOOR_DIV", builder.add_input(x), builder.add_input(y), out=TensorType(dtype)
        )
    )
    np.testing.assert_array_equal(
        builder.load_predictor(target).run(builder.input_arrays)[0], x // y
    )
