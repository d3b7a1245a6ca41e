"""The loop forms on plain arrays. They stay undecorated, so that each case chooses its `njit` options."""

from typing import Any

import numba
import numpy as np


def invariant_load(v: np.ndarray, d: np.ndarray, out: np.ndarray) -> None:
    for i in numba.prange(len(v)):
        partial = np.float32(0)
        for j in range(len(d)):
            partial += v[i] * d[j]
        out[i] = partial


def in_place(v: np.ndarray, d: np.ndarray, out: np.ndarray) -> None:
    for i in numba.prange(len(v)):
        out[i] = 0
        for j in range(len(d)):
            out[i] += v[i] * d[j]


def by_hand(v: np.ndarray, d: np.ndarray, out: np.ndarray) -> None:
    for i in numba.prange(len(v)):
        factor, partial = v[i], np.float32(0)
        for j in range(len(d)):
            partial += factor * d[j]
        out[i] = partial


def nest(v: np.ndarray, d: np.ndarray, out: np.ndarray) -> None:
    for i in numba.prange(len(v)):
        out[i] = v[i]
        for j in range(8):
            out[i] -= np.float32(j)
            for k in range(1, 4):
                out[i] %= np.float32(k)


def prepare(form: str, v: np.ndarray, d: np.ndarray, out: np.ndarray, **options: Any) -> tuple:
    function = numba.njit(**{"parallel": True, "fastmath": True, **options})(globals()[form])
    return lambda: function(v, d, out), out.copy
