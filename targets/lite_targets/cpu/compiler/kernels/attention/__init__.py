"""The kernels of attention, its cache and rotary embeddings."""
