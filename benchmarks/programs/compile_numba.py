"""How generated kernels are spelt and called in Numba. They are serial, which compiles fastest."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from benchmarks.generated import PYTHON

SPELLING = replace(
    PYTHON,
    prelude=f"import numba\n{PYTHON.prelude}",
    kernel=f"@numba.njit\n{PYTHON.kernel}",
    func=f"@numba.njit\n{PYTHON.func}",
)


def prepare(kernel: Callable, x: np.ndarray) -> tuple:
    y = np.zeros_like(x)
    return lambda: kernel(x, y), y.copy
