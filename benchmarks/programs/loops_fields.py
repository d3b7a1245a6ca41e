"""`out[i] = sum(v[i] * d[j] for j)` in several forms, and a loop nest that updates one cell."""

import numpy as np

import sparsefield as sf

Array = sf.types.ndarray()


@sf.kernel
def invariant_load(v: Array, d: Array, out: Array):
    for i in range(v.shape[0]):
        partial = 0.0
        for j in range(d.shape[0]):
            partial += v[i] * d[j]
        out[i] = partial


@sf.kernel
def in_place(v: Array, d: Array, out: Array):
    for i in range(v.shape[0]):
        out[i] = 0.0
        for j in range(d.shape[0]):
            out[i] += v[i] * d[j]


@sf.kernel
def by_hand(v: Array, d: Array, out: Array):
    for i in range(v.shape[0]):
        factor = v[i]
        partial = 0.0
        for j in range(d.shape[0]):
            partial += factor * d[j]
        out[i] = partial


@sf.kernel
def nest(v: Array, d: Array, out: Array):
    for i in range(v.shape[0]):
        out[i] = v[i]
        for j in range(8):
            out[i] -= j
            for k in range(1, 4):
                out[i] %= k


@sf.kernel
def assign(source: Array, target: sf.template()):
    for i in range(source.shape[0]):
        target[i] = source[i]


@sf.kernel
def in_sparse_field(v: sf.template(), d: Array, out: sf.template()):
    for i in v:
        out[i] = 0.0
        for j in range(d.shape[0]):
            out[i] += v[i] * d[j]


def prepare(form: str, v: np.ndarray, d: np.ndarray, out: np.ndarray) -> tuple:
    """A function that runs the named form, and a function that returns its output."""
    if form != "in_sparse_field":
        kernel = globals()[form]
        return lambda: kernel(v, d, out), out.copy
    factors, sums = sf.field(sf.f32), sf.field(sf.f32)
    sf.root.pointer(sf.i, len(v) // 64).dense(sf.i, 64).place(factors, sums)
    assign(v, factors)
    return lambda: in_sparse_field(factors, d, sums), sums.to_numpy
