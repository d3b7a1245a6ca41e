"""A kernel so small that launching it is the whole cost."""

import numpy as np
import warp as wp


@wp.kernel
def multiply(a: wp.array(dtype=float), factor: float, x: wp.array(dtype=float)) -> None:
    i = wp.tid()
    x[i] = a[i] * factor


def prepare(values: np.ndarray) -> tuple:
    a, x = wp.array(values), wp.zeros(len(values), dtype=float)
    return lambda factor: wp.launch(multiply, dim=len(a), inputs=[a, factor, x]), lambda i: x.numpy()[i]
