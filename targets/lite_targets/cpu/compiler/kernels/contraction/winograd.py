"""Winograd convolution of dense 3x3 layers, with 1/4 or 4/9 of the multiplications at stride 1.

The output is divided into square patches, which are processed in chunks. For each chunk, the inputs
of every patch are transformed. Then, for each channel block, each position of the transformed patch
is an independent matrix product over the input channels, and the products of each patch are
transformed back and passed to the epilogue.

The scratch memory has four regions: transformed inputs by position, patch and channel; products by
patch, position and channel, which the input transform also uses as a temporary; any weights that
the kernel transforms; and the (y, x) origin of each patch.
"""

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, INT16
from lite.ir.extent import Extent, product, round_up
from lite.system.memory import ALIGNMENT
from lite_targets.cpu.compiler.codegen.lanes import ChannelBlock, Cursor, Lanes, Tile
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, concat_vectors, emit_min
from lite_targets.cpu.compiler.kernels.contraction.direct import Contraction
from lite_targets.cpu.compiler.kernels.contraction.panel import Panel
from lite_targets.cpu.compiler.kernels.contraction.reduction_loop import ReductionLoop
from lite_targets.cpu.compiler.kernels.contraction.tiling import choose_tiling
from lite_targets.cpu.compiler.kernels.contraction.winograd_fallback import DirectFallback
from lite_targets.cpu.compiler.kernels.contraction.winograd_transforms import (
    FLOAT_TRANSFORMS,
    INTEGER_TRANSFORMS,
    STRIDED_TRANSFORMS,
    Transform,
)
from lite_targets.cpu.compiler.kernels.contraction.winograd_weights import (
    ComputedWeights,
    StoredWeights,
)
from lite_targets.cpu.compiler.kernels.layer import Layer
from lite_targets.cpu.compiler.kernels.stage import Stage, StageCall
from lite_targets.cpu.compiler.planning.views import View, estimate_dim
from lite_targets.cpu.compiler.planning.weight_budget import WeightBudget

_MIN_CHUNK_PATCHES = 48  # Per chunk, to amortize loading weights that exceed the cache.
# In units of `Dot.cycles`: transforming one vector at one position, and loading one uncached byte.
_INPUT_COST, _OUTPUT_COST, _FETCH_COST = 8.0, 6.0, 0.25
_MAX_COST_RATIO = 0.85  # Relative to the direct kernel; the margin covers errors of the cost model.
# Up to this many pixels for each position of a patch, loading the larger weights costs too much.
_MAX_DIRECT_PIXELS_PER_POSITION = 0.7


def is_applicable(layer: Layer) -> bool:
    """Return whether `layer` is an ungrouped, undilated 3x3 convolution with a transform."""
    is_plain = layer.groups == 1 and {*layer.window.dilations} == {1}
    return is_plain and layer.weights.shape[1:3] == (3, 3) and bool(_list_transforms(layer))


def _list_transforms(layer: Layer) -> list[Transform]:
    float_transforms = [*FLOAT_TRANSFORMS, *STRIDED_TRANSFORMS]
    transforms = [*INTEGER_TRANSFORMS] if layer.is_integer else float_transforms
    matching = [x for x in transforms if {*layer.window.strides} == {x.stride}]
    # Larger transforms would amplify the rounding errors of float16 too much.
    return [x for x in matching if x.size == 2 or layer.weights.dtype != FLOAT16]


def select_fastest_stage(direct: Contraction, budget: WeightBudget) -> Stage:
    """Return `direct`, or a faster Winograd stage whose values stay in range, within `budget`."""
    best, extra_bytes = None, 0
    best_cost = _MAX_COST_RATIO * (direct.tiling.cost + _FETCH_COST * direct.weight_bytes)
    for transform in _list_transforms(direct.layer):
        element_bytes = 2 if direct.is_exact else direct.layer.weights.itemsize
        growth = direct.layer.weights.size // 9 * transform.weight_span**2 * element_bytes
        is_stored = growth <= budget.spare_bytes
        stage = Winograd(direct, transform, StoredWeights if is_stored else ComputedWeights)
        if stage.cost < best_cost and stage.is_in_range():
            best, best_cost, extra_bytes = stage, stage.cost, growth * is_stored
    budget.spare_bytes -= extra_bytes
    is_dynamic = isinstance(product(direct.destination.shape[-3:-1]), Extent)
    if best and is_dynamic and direct.weight_bytes <= budget.spare_bytes:
        budget.spare_bytes -= direct.weight_bytes
        best.has_direct_branch = True
    return best or direct


class Winograd(Stage):
    """The 3x3 convolution of `direct`, with `transform`. `cost` is in `Tiling.cost` units."""

    name = "winograd"
    source: View
    scratch: View
    has_direct_branch = False
    """Whether the direct kernel computes an image whose dynamic size is very small."""

    def __init__(
        self, direct: Contraction, transform: Transform, weights_type: type[StoredWeights]
    ) -> None:
        isa, layer = direct.isa, direct.layer
        super().__init__(direct.epilogue, direct.source, layer.window)
        self.direct = direct
        self.is_exact = layer.is_integer
        self.isa = isa
        self.layer = layer
        self.transform = transform
        self.tile_rows = transform.size
        self.dtype = INT16 if self.is_exact else layer.weights.dtype
        self.dot = isa.select_int16_dot() if self.is_exact else layer.select_dot(isa)
        self.channels, *_, depth = layer.weights.shape
        self.reduction = ReductionLoop(self.dot, depth)
        self.position_count = transform.span**2
        self.vector_bytes = self.dot.accumulator_bytes
        self.patch_bytes = round_up(depth * self.dtype.itemsize, self.vector_bytes)
        vector_count = -(-self.channels // isa.lanes)
        self.weights = weights_type(layer, self.reduction, transform)
        self.weight_bytes = self.weights.count_stored_bytes(vector_count)

        height, width = map(estimate_dim, self.destination.shape[-3:-1])
        patch_count = -(-height // self.tile_rows) * -(-width // self.tile_rows)
        tiling = choose_tiling(self.dot, (1, patch_count), self.channels, self.reduction.part_count)
        tile_count = -(-patch_count // tiling.pixels)
        self.tile_patches = -(-patch_count // tile_count)
        self.panel_vectors = tiling.vectors
        is_cached = self.weight_bytes <= isa.cpu.l2_bytes / 3
        is_reusable = is_cached and weights_type is StoredWeights
        l1_patches = isa.cpu.l1_bytes // (2 * self.position_count * self.patch_bytes)
        target_patches = max(l1_patches, 1) if is_reusable else _MIN_CHUNK_PATCHES
        chunk_tiles = -(-target_patches // self.tile_patches)
        chunk_count = -(-tile_count // chunk_tiles)
        self.chunk_patches = -(-tile_count // chunk_count) * self.tile_patches

        # A stride of an odd number of cache lines avoids cache set conflicts between positions.
        self.position_bytes = (
            round_up(self.chunk_patches * self.patch_bytes, 2 * ALIGNMENT) + ALIGNMENT
        )
        self.panel_bytes = self.panel_vectors * self.vector_bytes
        self._region_sizes = [
            self.position_count * self.position_bytes,
            self.position_count * max(self.chunk_patches * self.panel_bytes, self.patch_bytes),
            self.weights.count_scratch_bytes(self.panel_vectors),
            self.chunk_patches * 2 * isa.cpu.index_dtype.itemsize,
        ]
        self.scratch = View.from_scratch_size(sum(self._region_sizes))

        transform_cost = (
            _INPUT_COST * self.patch_bytes / self.vector_bytes + _OUTPUT_COST * vector_count
        )
        self.cost = (
            self.position_count
            * (tiling.cost + patch_count * transform_cost)
            * tile_count
            * self.tile_patches
            / patch_count
        )
        self.cost += _FETCH_COST * self.weight_bytes * (1 if is_cached else chunk_count)
        weight_count = transform.weight_span**2
        position_vectors = self.reduction.count_weight_bytes(vector_count) / self.vector_bytes
        self.cost += self.weights.vector_cost * position_vectors * weight_count * chunk_count
        self.work_per_element = self.cost / (height * width * vector_count or 1)

    def is_in_range(self) -> bool:
        """Return whether the transformed weights fit their type and no int32 sum can overflow."""
        weights = self.layer.weights
        if not self.is_exact:
            return float(np.abs(weights).max()) < (2.0**10 if self.dtype == FLOAT16 else 2.0**100)
        max_abs = 255 * np.abs(weights).sum((1, 2, 3), np.int64).max()
        gain = np.abs(self.transform.weight_matrix).sum(1).max() ** 2
        return bool(max_abs < 2**31 >> self.transform.lost_bits) and bool(
            gain * np.abs(weights).max() < 2**15 - 1
            or np.abs(self.transform.transform_weights(weights)).max() < 2**15 - 1
        )

    def emit_body(self, call: StageCall) -> None:
        pixel_count = product(self.destination.shape[-3:-1])
        if not self.has_direct_branch:
            self._emit_patches(call, has_padded_tiles=not isinstance(pixel_count, Extent))
            return

        def emit_kernel(is_large: bool) -> None:
            if is_large:
                self._emit_patches(call, has_padded_tiles=False)
            else:
                self.direct.emit_body(call.replace_stage(self.direct))

        max_direct_pixels = int(_MAX_DIRECT_PIXELS_PER_POSITION * self.position_count)
        call.emitter.branch_on_size(pixel_count, max_direct_pixels, emit_kernel)

    def _emit_patches(self, call: StageCall, has_padded_tiles: bool) -> None:
        """Emit the loops over the patches. The last tile is either padded or made smaller."""
        emitter = call.emitter
        size = self.tile_rows
        width = emitter.load_dim(self.destination.shape[-2])
        index_dtype = emitter.index_dtype
        start = call.get_row_pointer(self.scratch, 0)
        inputs, products, weights, origins = (
            start + sum(self._region_sizes[:index]) for index in range(4)
        )
        total_patches = (
            (call.end_row - call.first_row + (size - 1)) // size * ((width + (size - 1)) // size)
        )
        origin = [call.first_row, emitter.make_index(0)]
        fallback = DirectFallback(self.layer, self.reduction, size, self._emit_epilogue)
        for chunk_start in emitter.emit_loop(0, total_patches, self.chunk_patches, origin):
            patch_count = emit_min(total_patches - chunk_start, self.chunk_patches)
            multiple = self.tile_patches if has_padded_tiles else 1
            padded_count = (patch_count + (multiple - 1)) // multiple * multiple
            for patch in emitter.emit_loop(0, padded_count, 1, origin):
                y, x = origin
                for index, coordinate in enumerate(origin):
                    origins.add_offset(2 * patch + index, index_dtype.itemsize).store(coordinate)
                self._transform_inputs(
                    call, y, x, products, inputs.add_offset(patch, self.patch_bytes)
                )
                has_more = x + size < width
                origin[:] = has_more.select(y, y + size), has_more.select(x + size, 0)
            for block in call.emit_channel_loop(self.channels, self.panel_vectors * self.isa.lanes):
                self._multiply_positions(
                    block, weights, patch_count, has_padded_tiles, inputs, products
                )
                for patch in emitter.emit_loop(0, patch_count):
                    y, x = (
                        origins.add_offset(2 * patch + i, index_dtype.itemsize).load(index_dtype)
                        for i in (0, 1)
                    )
                    patch_products = products.add_offset(
                        patch, self.position_count * self.panel_bytes
                    )
                    checksum = self._transform_products(call, block, y, x, patch_products)
                    if not self.is_exact:
                        with emitter.emit_if(
                            (checksum - checksum).astype(FLOAT32).has_nan(), is_rare=True
                        ):
                            fallback.emit_patch(call, block, y, x, width)

    def _transform_inputs(
        self, call: StageCall, y: Reg, x: Reg, temporary: Pointer, destination: Pointer
    ) -> None:
        """Transform the input patch at (`y`, `x`) by columns into `temporary`, then by rows.

        Columns past the right edge of the padded image are clamped to the last one.
        """
        emitter = call.emitter
        span, stride = self.transform.span, self.transform.stride
        length = self.patch_bytes
        lanes = self.vector_bytes // self.dtype.itemsize
        source = call.make_source_cursor([y * stride + row for row in range(span)])
        last_column = (emitter.load_dim(self.destination.shape[-2]) - 1) * stride + 2
        for column in emitter.emit_loop(0, span):
            pixel = source.advance(emit_min(x * stride + column, last_column))
            for vector in emitter.emit_loop(0, length // self.vector_bytes):
                rows = pixel.advance(0, vector * lanes).rows
                signal = [row.load(self.source.dtype, lanes).astype(self.dtype) for row in rows]
                target = temporary.add_offset(column, length).add_offset(vector, self.vector_bytes)
                store_strided(self.transform.transform_inputs(signal), target, span * length)
        for row in emitter.emit_loop(0, span):
            for offset in emitter.emit_loop(0, length, self.vector_bytes):
                start = temporary.add_offset(row, span * length) + offset
                signal = [(start + index * length).load(self.dtype, lanes) for index in range(span)]
                target = destination.add_offset(row, span * self.position_bytes) + offset
                store_strided(self.transform.transform_inputs(signal), target, self.position_bytes)

    def _multiply_positions(
        self,
        block: ChannelBlock,
        weight_scratch: Pointer,
        patch_count: Reg,
        has_padded_tiles: bool,
        inputs: Pointer,
        destination: Pointer,
    ) -> None:
        """Multiply the transformed `inputs` of `patch_count` patches, by position."""
        emitter, panel = patch_count.emit, Panel(self.dot, block.size)
        patch_stride = self.position_count * self.panel_bytes
        zero = emitter.make_literal(0, self.dot.accumulator_dtype, self.isa.lanes)
        size = self.reduction.count_weight_bytes(panel.vector_count)
        pass_count = self.chunk_patches // self.tile_patches
        positions = self.weights.emit_position_loop(block, weight_scratch, pass_count)
        for position, weights, first_prefetcher in positions:
            tiles = (
                (
                    (x, self.tile_patches)
                    for x in emitter.emit_loop(0, patch_count, self.tile_patches)
                )
                if has_padded_tiles
                else emitter.emit_tile_loop(patch_count, self.tile_patches)
            )
            for patch, count in tiles:
                first = inputs.add_offset(position, self.position_bytes).add_offset(
                    patch, self.patch_bytes
                )
                sources = [first + pixel * self.patch_bytes for pixel in range(count)]
                accumulators = [zero] * panel.count_accumulators(count)
                prefetcher = first_prefetcher and first_prefetcher.advance_by(
                    patch // self.tile_patches, size
                )
                self.reduction.emit_loop(panel, sources, weights, accumulators, False, prefetcher)
                target = destination.add_offset(position, self.panel_bytes).add_offset(
                    patch, patch_stride
                )
                for vector in range(panel.vector_count):
                    column = accumulators[vector :: panel.vector_count][:count]
                    store_strided(column, target + vector * self.vector_bytes, patch_stride)

    def _transform_products(
        self, call: StageCall, block: ChannelBlock, y: Reg, x: Reg, products: Pointer
    ) -> Reg:
        """Transform a patch's `products` by columns in place, then by rows into the epilogue.

        Return a checksum that is finite only if all float outputs are. It sums their pairwise
        products, which takes one instruction per two outputs.
        """
        emitter = call.emitter
        transform = self.transform
        lanes, itemsize = self.isa.lanes, self.dot.accumulator_dtype.itemsize
        row_bytes, size = transform.span * self.panel_bytes, transform.size

        def transform_strided(start: Pointer, stride: int) -> list[Reg]:
            addresses = [start + index * stride for index in range(transform.span)]
            return transform.transform_outputs(
                [address.load(self.dot.accumulator_dtype, lanes) for address in addresses]
            )

        for column in emitter.emit_loop(0, row_bytes, self.panel_bytes):
            for channel in range(0, block.size, lanes):
                start = products + column + itemsize * channel
                store_strided(transform_strided(start, row_bytes), start, row_bytes)
        checksum = [emitter.make_literal(0, self.dot.accumulator_dtype, lanes)]
        for row in emitter.emit_loop(
            0, emit_min(call.end_row - y, size), 1, None if self.is_exact else checksum
        ):
            tile = self._split_pixels_into_rows(call.make_tile([y + row], block), x)
            for channel in range(0, block.size, lanes):
                grid = Lanes.from_grid(size, 1, lanes)
                packet = Lanes(grid.row, grid.pixel, grid.channel + channel, grid.live)
                packet = packet.mask_outside(1, block.size)
                pixels = transform_strided(
                    products.add_offset(row, row_bytes) + itemsize * channel, self.panel_bytes
                )
                if not self.is_exact:
                    for first, second in zip(pixels[::2], pixels[1::2], strict=True):
                        if self.dtype == FLOAT16:  # Products of ordinary outputs would overflow.
                            first, second = first + second, first.coerce_operand(0.0)
                        checksum[0] = first.call_intrinsic("fmuladd", second, checksum[0])
                self._emit_epilogue(tile, packet, transform.remove_scale(concat_vectors(pixels)))
        return checksum[0]

    def _emit_epilogue(self, tile: Tile, lanes: Lanes, accumulators: Reg) -> None:
        """Add the bias to `accumulators` and emit the epilogue for `lanes` of `tile`."""
        accumulators += tile.load_per_channel(self.layer.bias, lanes)
        self.epilogue.emit_vector(tile, lanes, self.layer.emit_result(tile, lanes, accumulators))

    def _split_pixels_into_rows(self, tile: Tile, x: Index) -> Tile:
        """Return `tile` with one cursor row per pixel of the patch row at `x`.

        Pixels past the right edge are clamped to the last pixel. Rows are stored in reverse order,
        so the last pixel overwrites them.
        """
        width, size = self.destination.shape[-2], self.tile_rows
        is_divisible = isinstance(width, int) and width % size == 0
        cursors = {}
        for view, cursor in tile.cursors.items():
            first = cursor.advance(x)
            max_step = tile.emit.load_dim(width - 1) - x
            steps = [
                step if is_divisible or not step else emit_min(max_step, step)
                for step in range(size)
            ]
            cursors[view] = Cursor(view, [first.advance(step).rows[0] for step in steps])
        return Tile(tile.emit, cursors, tile.block).defer_constant_loads()


def store_strided(values: list[Reg], start: Pointer, stride: int) -> None:
    """Store `values` from `start`, `stride` bytes apart."""
    for index, value in enumerate(values):
        (start + index * stride).store(value)
