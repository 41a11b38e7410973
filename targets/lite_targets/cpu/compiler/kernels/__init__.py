"""The kernel families. Each is written once, against the `Isa` interface.

Kernels address the last three axes of a tensor as an image of rows, pixels and channels. Methods
named `emit_*_loop` are generators: a Python `for` over one runs its body once for each copy of the
loop body that is emitted, not once for each iteration at run time.
"""
