"""Where sparsefield meets Numba's stock context: its objects in `numba.njit`, and the exported pipeline."""
