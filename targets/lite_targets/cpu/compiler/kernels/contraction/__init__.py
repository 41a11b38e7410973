"""Kernels that sum products over a reduction axis: convolutions and matrix products.

A tile is the block of outputs whose accumulators are in registers: several pixels by one panel of
output channels. A segment is a range of the reduction axis that is contiguous in the source. A part
is the `Dot.width` elements of a segment that one dot product instruction consumes.
"""
