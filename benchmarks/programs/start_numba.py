"""The smallest program, run as `start_numba.py warm|cold`."""

import sys

import numba


@numba.njit(cache=sys.argv[1] == "warm")
def greet() -> None:
    print(6 * 7)


greet()
