"""Our objects as Numba types, and calls from kernels to what Numba compiles."""
