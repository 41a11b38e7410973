"""Emitting LLVM IR: typed values, functions, epilogues, and the code that calls kernels."""
