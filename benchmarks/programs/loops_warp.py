"""The loop forms as Warp kernels."""

import numpy as np
import warp as wp

Array = wp.array(dtype=float)


@wp.kernel
def invariant_load(v: Array, d: Array, out: Array) -> None:
    i = wp.tid()
    partial = float(0)
    for j in range(d.shape[0]):
        partial += v[i] * d[j]
    out[i] = partial


@wp.kernel
def in_place(v: Array, d: Array, out: Array) -> None:
    i = wp.tid()
    out[i] = 0.0
    for j in range(d.shape[0]):
        out[i] += v[i] * d[j]


@wp.kernel
def by_hand(v: Array, d: Array, out: Array) -> None:
    i = wp.tid()
    factor = v[i]
    partial = float(0)
    for j in range(d.shape[0]):
        partial += factor * d[j]
    out[i] = partial


@wp.kernel
def nest(v: Array, d: Array, out: Array) -> None:
    i = wp.tid()
    out[i] = v[i]
    for j in range(8):
        out[i] -= float(j)
        for k in range(1, 4):
            # Warp's % truncates.
            out[i] = out[i] - float(k) * wp.floor(out[i] / float(k))


def prepare(form: str, v: np.ndarray, d: np.ndarray, out: np.ndarray) -> tuple:
    kernel, arrays = globals()[form], [wp.array(array) for array in (v, d, out)]
    return lambda: wp.launch(kernel, dim=len(v), inputs=arrays), arrays[2].numpy
