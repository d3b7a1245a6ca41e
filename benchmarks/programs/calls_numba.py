"""A function so small that calling it is the whole cost. Nobody would make it parallel."""

import numba
import numpy as np


@numba.njit
def multiply(a: np.ndarray, factor: float, x: np.ndarray) -> None:
    for i in range(len(x)):
        x[i] = a[i] * factor


def prepare(a: np.ndarray) -> tuple:
    x = np.zeros_like(a)
    return lambda factor: multiply(a, factor, x), lambda i: x[i]
