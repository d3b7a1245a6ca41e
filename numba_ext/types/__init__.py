"""Our objects as Numba types, and calls between kernels and what Numba compiles.

Each operation on such an object is written once, as statements (`registry`). Stock Numba lowers it as a
region of its own (`calling`); the exported pipeline writes it into the region of a whole loop nest.
"""
