"""The frequencies of rotary position embeddings, with the scalings that extend a context."""

import math
from dataclasses import dataclass

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite.ir.value import Value
from lite.ops.functions import Function
from lite_converter.building.builder import Builder
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.pretrained.config import Config


@dataclass(frozen=True, eq=False)
class RotaryEmbedding:
    """The angle per position of each pair of channels, and a gain on the rotated channels."""

    frequencies: Array
    gain: float = 1.0

    @staticmethod
    def from_config(parameters: Config, head_size: int) -> RotaryEmbedding:
        """Return the embedding that `parameters`, a `rope_parameters` section, describe."""
        parameters.get_choice("partial_rotary_factor", 1)
        base = parameters.get_number("rope_theta")
        parameters.require(base > 1, "rope_theta", "above 1")
        frequencies = 1 / base ** (np.arange(0, head_size, 2, dtype=FLOAT32) / head_size)
        type_key = "rope_type" if "rope_type" in parameters else "type"
        kind = parameters.get_choice(type_key, "default", "linear", "llama3", "yarn")
        if kind == "default":
            return RotaryEmbedding(frequencies)
        factor, gain = parameters.get_number("factor"), 1.0
        # Each pair's frequency is a blend of the original one and that divided by `factor`.
        scaled_fractions: Array | float = 1.0
        if kind == "llama3":
            scaled_fractions = _compute_llama3_fractions(parameters, frequencies)
        elif kind == "yarn":
            scaled_fractions = _compute_yarn_fractions(parameters, base, len(frequencies))
            gain = parameters.get_number("attention_factor", 1 + 0.1 * math.log(max(factor, 1)))
        multipliers = 1 - scaled_fractions + scaled_fractions / factor
        return RotaryEmbedding((frequencies * multipliers).astype(FLOAT32), gain)

    def build_tables(self, b: Builder, positions: Value) -> tuple[Value, Value]:
        """Return the cosines and the sines that `Rotary` takes, for `positions` of `[1, count]`."""
        column = Expression(b, b.reshape(b.cast(positions, FLOAT32), (*positions.shape, 1)))
        angles = column * b.add_constant(self.frequencies)
        cosines, sines = (angles.apply_op(Function(name)) * self.gain for name in ("cos", "sin"))
        return cosines.value, sines.value


def _compute_llama3_fractions(parameters: Config, frequencies: Array) -> Array:
    """Return a ramp over the number of rotations that a pair makes in the original context."""
    low, high = (parameters.get_number(f"{end}_freq_factor") for end in ("low", "high"))
    parameters.require(low < high, "high_freq_factor", f"above low_freq_factor ({low})")
    rotations = frequencies * parameters.get_size("original_max_position_embeddings") / math.tau
    return np.interp(rotations, (low, high), (1, 0))


def _compute_yarn_fractions(parameters: Config, base: float, pair_count: int) -> Array:
    """Return a ramp over the pairs that make from `beta_fast` to `beta_slow` rotations."""
    parameters.get_choice("mscale", None)
    parameters.get_choice("truncate", True)
    original_length = parameters.get_size("original_max_position_embeddings")
    first, last = (
        pair_count
        * math.log(original_length / math.tau / parameters.get_number(key, default), base)
        for key, default in (("beta_fast", 32.0), ("beta_slow", 1.0))
    )
    start, end = max(math.floor(first), 0), min(math.ceil(last), 2 * pair_count - 1)
    return np.clip((np.arange(pair_count) - start) / (end - start or 1e-3), 0, 1)


def get_rope_parameters(config: Config, default_base: float) -> Config:
    """Return the rotary settings of `config`, which older files have under other keys."""
    section = config.get_section("rope_scaling" if "rope_scaling" in config else "rope_parameters")
    return section.with_defaults(
        rope_theta=config.get_number("rope_theta", default_base),
        partial_rotary_factor=config.values.get("partial_rotary_factor"),
        original_max_position_embeddings=config.values.get("max_position_embeddings"),
    )
