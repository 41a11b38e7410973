"""Filling the halo around an image, so that windowed kernels need no boundary checks.

A buffer with a halo has fill pixels on both sides of each row, and may have one fill row above the
image, and one below unless it is a ring buffer. The loop nest is images, rows of the work range,
vectors. The first thread also fills the top row, and the last thread the bottom row. If all
channels have the same fill value, a border is stored as one byte range; otherwise pixel by pixel.
"""

from typing import Any

import numpy as np

from lite.dtypes import UINT8
from lite.ir.extent import Dim
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder
from lite_targets.cpu.compiler.codegen.values import Pointer
from lite_targets.cpu.compiler.kernels.stage import emit_work_bound
from lite_targets.cpu.compiler.planning.views import Buffer
from lite_targets.cpu.runtime.frame import FRACTION_ONE


def compile_halo_fill(module_builder: ModuleBuilder, buffer: Buffer) -> tuple[Any, int]:
    """Add a function that fills the halo of `buffer`; return it and its constant pool offset.

    The function takes the frame, the constant pool, the address of the first image pixel, and both
    bounds of the work range.
    """
    assert buffer.halo
    emitter = Emitter(module_builder, "halo", 3, 2)
    emitter.set_context(*emitter.pointers[:2])
    left, right, fill, has_rows = buffer.halo
    image_count, height, width, _ = buffer.shape
    strides = buffer.make_view().strides
    image_stride, pitch, pixel_stride, _ = map(emitter.load_dim, strides)
    fill_bytes = np.frombuffer(fill, UINT8)
    vector_bytes = 4 * module_builder.isa.lanes
    is_uniform = (fill_bytes.view(buffer.dtype) == fill_bytes.view(buffer.dtype)[:1]).all()
    pattern = emitter.add_constant_table(
        np.resize(fill_bytes, vector_bytes) if is_uniform else fill_bytes
    )

    def emit_fill(start: Pointer, pixel_count: Dim) -> None:
        if is_uniform:
            vector = pattern.load(UINT8, vector_bytes)
            for offset, size in emitter.emit_tile_loop(
                emitter.load_dim(pixel_count * strides[2]), 4 * vector_bytes
            ):
                for vector_offset in range(0, size, vector_bytes):
                    (start + offset + vector_offset).store(
                        vector.extract_lanes(0, min(vector_bytes, size - vector_offset))
                    )
            return
        for x in emitter.emit_loop(0, emitter.load_dim(pixel_count)):
            for offset, size in emitter.emit_tile_loop(fill_bytes.size, vector_bytes):
                (start.add_offset(x, pixel_stride) + offset).store(
                    (pattern + offset).load(UINT8, size)
                )

    # Each thread fills the rows that it will read, which avoids cache line transfers between cores.
    begin, end = emitter.indices
    row_count = buffer.ring_rows or emitter.load_dim(height)
    for image in emitter.emit_loop(0, 1 if buffer.ring_rows else emitter.load_dim(image_count)):
        first_row = (
            emitter.pointers[2]
            .add_offset(image, image_stride)
            .add_offset(emitter.load_dim(-left), pixel_stride)
        )
        if has_rows:
            with emitter.emit_if(begin <= 0):
                emit_fill(first_row.add_offset(-1, pitch), left + width + right)
        for y in emitter.emit_loop(
            emit_work_bound(emitter, row_count, begin), emit_work_bound(emitter, row_count, end)
        ):
            row = first_row.add_offset(y, pitch)
            emit_fill(row, left)
            emit_fill(row.add_offset(emitter.load_dim(left + width), pixel_stride), right)
        if has_rows and not buffer.ring_rows:
            with emitter.emit_if((begin < end) & (end >= FRACTION_ONE)):
                emit_fill(first_row.add_offset(row_count, pitch), left + width + right)
    return emitter.finish_function(), module_builder.constants.extend(emitter.constant_pool)
