"""Lifting the loop nests of a plain Numba function into regions, so that our passes can work on them."""
