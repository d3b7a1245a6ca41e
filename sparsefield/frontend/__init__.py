"""From a Python function to a typed program. Nothing here imports Numba."""
