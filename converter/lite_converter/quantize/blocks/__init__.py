"""Quantizing the matrices of dense layers and embeddings in blocks, for `BlockDense`."""
