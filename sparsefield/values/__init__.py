"""Scalars, vectors, matrices and structs, in Python and in kernels."""
