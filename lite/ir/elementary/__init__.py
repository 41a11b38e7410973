"""Elementary functions of float32 and float64, as expressions on the primitives of `Math`.

They are accurate to a few units in the last place over the whole range of their type, and handle
zeros, infinities and NaN as C does.
"""
