"""A kernel so small that calling it is the whole cost."""

import numpy as np

import sparsefield as sf


def prepare(a: np.ndarray) -> tuple:
    """A function that sets `x = a * factor`, and a function that reads one cell of `x`."""
    x = sf.field(sf.f32, shape=len(a))

    @sf.kernel
    def multiply(a: sf.types.ndarray(), factor: sf.f32):
        for i in x:
            x[i] = a[i] * factor

    return lambda factor: multiply(a, factor), lambda i: x[i]
