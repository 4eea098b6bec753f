"""Numba kernels for what NumPy cannot do, and the compiler that caches them on disk."""
