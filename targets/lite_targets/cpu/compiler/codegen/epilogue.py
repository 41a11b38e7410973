"""The cpu target's epilogue: fused elementwise nodes, lookup tables, quantization and the store."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, INT32, UINT8, Array, DType
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.elementwise import (
    Clip,
    Convert,
    Divide,
    Elementwise,
    ElementwiseExpression,
    Erf,
    Exp,
    Sigmoid,
    Tanh,
)
from lite.ops.functions import Function, Power, Remainder
from lite_targets.codegen.epilogue import EpilogueEmitter, ScaledValue
from lite_targets.cpu.compiler.codegen.fixed_point_sum import FixedPointSum
from lite_targets.cpu.compiler.codegen.lanes import Lanes, Tile
from lite_targets.cpu.compiler.codegen.legalization import (
    QuantizationExpander,
    has_outer_quantization,
)
from lite_targets.cpu.compiler.codegen.lookup_tables import Lookup
from lite_targets.cpu.compiler.codegen.quantized_storage import (
    convert_signedness,
    emit_convert_signedness,
    get_zero_points,
)
from lite_targets.cpu.compiler.codegen.values import Reg, emit_max, emit_min
from lite_targets.cpu.compiler.planning.precision import NATIVE_FLOAT16_OPS
from lite_targets.cpu.compiler.planning.views import View

_UINT8_MIN, _UINT8_MAX = np.array([[0], [255]], UINT8)


class StoredValue(NamedTuple):
    """Elements in their storage type. Its signedness may differ from that of the graph's dtype."""

    reg: Reg
    order: Array | None = None
    """The lane that each element belongs to, if narrowing has permuted them."""


RegisterValue: TypeAlias = Reg | StoredValue | ScaledValue[Reg]
"""A bare `Reg` is the real value, not yet quantized. An 8-bit `ScaledValue` has uint8 limits."""


def emit_dequantize(tile: Tile, lanes: Lanes, value: Value, reg: Reg) -> Reg:
    """Convert `reg`, which contains stored elements of `value`, to real values."""
    if not value.quantization:
        return reg
    centered = emit_subtract_zero_point(tile, lanes, value, reg).astype(FLOAT32)
    return centered * load_scale(tile, lanes, value)


def emit_subtract_zero_point(tile: Tile, lanes: Lanes, value: Value, quantized: Reg) -> Reg:
    """Return `quantized` minus the zero points of `value`, as int32."""
    zero_points, widened = get_zero_points(value, quantized.dtype), quantized.astype(INT32)
    if tile.emit.isa.has_widening_subtract and quantized.dtype.itemsize == 1:
        zero_points = zero_points.astype(quantized.dtype)
    if not zero_points.any():
        return widened
    return widened - tile.load_per_channel(zero_points, lanes).astype(INT32)


def load_scale(tile: Tile, lanes: Lanes, value: Value) -> Reg:
    """Load the quantization scale of `value` for `lanes`."""
    assert value.quantization
    return tile.load_per_channel(value.quantization.scale, lanes)


@dataclass(frozen=True)
class Epilogue:
    """`nodes` compute `result` from `operands` and from the kernel's result `seed`, if any."""

    seed: Value | None
    nodes: Sequence[Node | Lookup | FixedPointSum]
    operands: Mapping[Value, View]
    result: Value
    destination: View

    def __post_init__(self) -> None:
        """Replace quantization along a leading axis by nodes. `seed` must have none."""
        nodes = [node for node in self.nodes if isinstance(node, Node)]
        if not any(has_outer_quantization(x) for n in nodes for x in (*n.inputs, n.output)):
            return
        expander = QuantizationExpander()
        expanded = [
            part
            for node in self.nodes
            for part in (expander.expand_node(node) if isinstance(node, Node) else [node])
        ]
        operands = {expander.aliases.get(x, x): view for x, view in self.operands.items()}
        for constant in expander.constants:
            view = View.from_constant(constant.get_real_data())
            operands[constant] = view.broadcast_to(self.destination.shape)
        result = expander.aliases.get(self.result, self.result)
        for name, value in (("nodes", expanded), ("operands", operands), ("result", result)):
            object.__setattr__(self, name, value)

    @property
    def views(self) -> list[View]:
        return [self.destination, *self.operands.values()]

    @property
    def has_polynomial(self) -> bool:
        """Whether a node evaluates a function whose temporaries take several registers."""
        ops = (node.op for node in self.nodes if isinstance(node, Node))
        return any(isinstance(op, Erf | Exp | Sigmoid | Tanh) for op in ops)

    def replace_views(self, views: Sequence[View]) -> Epilogue:
        """Return a copy with `views`, which are in the order of `self.views`."""
        operands = dict(zip(self.operands, views[1:], strict=True))
        return dataclasses.replace(self, operands=operands, destination=views[0])

    def emit_vector(self, tile: Tile, lanes: Lanes, computed: RegisterValue | None = None) -> None:
        """Evaluate `nodes` for `lanes` and store the result. `computed` is the value of `seed`."""
        emitter, dtype = _VectorEmitter(tile, lanes, self.operands), self.destination.dtype
        if self.seed is not None and computed is not None:
            emitter.set_value(self.seed, computed)
        for node in self.nodes:
            if isinstance(node, Lookup):
                emitter.emit_lookup(node, dtype if node.output is self.result else UINT8)
            elif isinstance(node, FixedPointSum):
                a, b = (emitter.emit_stored(value, UINT8).reg for value in node.sources)
                emitter.set_value(node.output, StoredValue(node.emit_result(a, b)))
            elif _is_redundant_clip(node):
                emitter.emit_node(dataclasses.replace(node, op=Convert()))
            else:
                emitter.emit_node(node)
        reg, order = emitter.emit_stored(self.result, dtype)
        tile.cursors[self.destination].store(lanes if order is None else lanes[order], reg)


class _VectorEmitter(EpilogueEmitter[Reg]):
    """Emits an epilogue for `lanes` of `tile`. Limits are uint8 for every 8-bit value."""

    def __init__(self, tile: Tile, lanes: Lanes, views: Mapping[Value, View]) -> None:
        self._tile, self._lanes, self._views, self._isa = tile, lanes, views, tile.emit.isa
        self._stored: dict[Value, StoredValue] = {}
        super().__init__(self._isa)

    def load_real(self, value: Value) -> Reg:
        reg, order = self._load_stored(value)
        if order is not None:
            reg = reg.shuffle(np.argsort(order)[: len(self._lanes)])
        return reg if reg.is_float else emit_dequantize(self._tile, self._lanes, value, reg)

    def load_per_channel(self, constants: Array) -> Reg:
        return self._tile.load_per_channel(constants, self._lanes)

    def get_zero_points(self, value: Value) -> Array:
        return get_zero_points(value, UINT8)

    def get_type_limits(self, value: Value) -> tuple[Array, Array]:
        limits = np.iinfo(UINT8 if value.dtype.itemsize == 1 else value.dtype)
        return np.array([limits.min], limits.dtype), np.array([limits.max], limits.dtype)

    def emit_clamp(self, x: Reg, low: Reg, high: Reg, is_finite: bool) -> Reg:
        return (self._isa.clamp_non_nan if is_finite else self._isa.clamp)(x, low, high)

    def emit_expression(self, node: Node, operands: list[Reg]) -> Reg:
        """Widen float16 that has no instructions. Only float32 arithmetic may be inexact."""
        assert isinstance(node.op, ElementwiseExpression)
        op, emit = node.op.specialize(node), self._tile.emit
        if _has_data_dependent_control(node):
            operands = [self._lanes.fill_dead_lanes(x) for x in operands]
        was_exact = emit.is_exact
        emit.is_exact |= not (isinstance(op, Elementwise) and operands[0].dtype == FLOAT32)
        is_native = self._isa.has_float16_arithmetic and isinstance(op, NATIVE_FLOAT16_OPS)
        if operands[0].dtype == FLOAT16 and not (op.takes_float16 or is_native):
            widened = [x.astype(FLOAT32) if x.dtype == FLOAT16 else x for x in operands]
            result = op.evaluate_expression(self.math, *widened).astype(node.output.real_dtype)
        elif isinstance(op, Divide) and node.inputs[1].is_constant and not emit.is_exact:
            result = operands[0] * (1.0 / operands[1])  # The division is off the critical path.
        else:
            result = op.evaluate_expression(self.math, *operands)
        emit.is_exact = was_exact
        return result

    def set_value(self, value: Value, computed: RegisterValue) -> None:
        """Record that `value` is in registers, as `computed`."""
        if isinstance(computed, StoredValue):
            self._stored[value] = computed
        else:
            self.results[value] = computed

    def emit_lookup(self, lookup: Lookup, dtype: DType) -> None:
        """Apply `lookup`, with results of `dtype`. One without a table is the identity."""
        reg, order = self.emit_stored(lookup.source, dtype if lookup.table is None else UINT8)
        if lookup.table is not None:
            entries = convert_signedness(lookup.table, UINT8, dtype).astype(dtype)
            table = self._isa.pack_lookup_table(entries)
            reg = self._isa.emit_lookup(reg, reg.emit.add_constant_table(table)).view(dtype)
        self._stored[lookup.output] = StoredValue(reg, order)

    def emit_stored(self, value: Value, dtype: DType) -> StoredValue:
        """Return `value` in its storage type, which is `dtype` if `value` is quantized."""
        if value not in self.results:
            reg, order = self._load_stored(value)
            return StoredValue(
                emit_convert_signedness(reg, dtype) if value.quantization else reg, order
            )
        if value.quantization:
            return self._emit_quantize(value, dtype)
        result = self.results[value]
        assert isinstance(result, Reg)
        return StoredValue(result)

    def _load_stored(self, value: Value) -> StoredValue:
        if value not in self._stored:
            cursor = self._tile.cursors[self._views[value]]
            self._stored[value] = StoredValue(cursor.load(self._lanes))
        return self._stored[value]

    def _emit_quantize(self, value: Value, dtype: DType) -> StoredValue:
        """Narrow `value` to `dtype` with saturation, then apply any tighter limits to the bytes."""
        if dtype.itemsize > 1:
            rounded = self.emit_rounded(value).astype(INT32)
            widened = rounded + self.load_per_channel(get_zero_points(value, dtype))
            return StoredValue(widened.astype(dtype))
        scaled, zero_points = self.emit_scaled(value), get_zero_points(value, dtype)
        quantized, order = self._isa.quantize(
            scaled.vector, scaled.max_abs, zero_points, dtype, self.load_per_channel
        )
        for limit, type_limit, emit_limit in (
            (scaled.low, _UINT8_MIN, emit_max),
            (scaled.high, _UINT8_MAX, emit_min),
        ):
            if (limit != type_limit).any():
                limits = convert_signedness(limit, UINT8, dtype).astype(dtype)
                limit_vector = self._tile.load_per_channel(limits, self._lanes[order])
                quantized = emit_limit(quantized, limit_vector)
        return StoredValue(quantized, order)


def _has_data_dependent_control(node: Node) -> bool:
    """Return whether any lane of the operands of `node` can decide a branch, or be a divisor."""
    is_integer_division = isinstance(node.op, Divide) and node.output.real_dtype.kind != "f"
    return is_integer_division or isinstance(node.op, Function | Power | Remainder)


def _is_redundant_clip(node: Node) -> bool:
    """Return whether `node` is a clip to limits at which quantization saturates anyway."""
    if not isinstance(node.op, Clip) or not node.output.quantization:
        return False
    type_limits, shape = np.iinfo(node.output.dtype), (1,) * node.output.rank
    low, high = (
        node.output.quantize(np.full(shape, x, FLOAT32)) for x in (node.op.low, node.op.high)
    )
    return bool((low == type_limits.min).all() and (high == type_limits.max).all())
