"""The vector operations that Krylov methods need, on the CPU and on the device."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sparsefield.dtypes import f64, i64
from sparsefield.linalg.csr.chunks import chunk_count
from sparsefield.runtime.routine import parallel, routine

BLOCK = 2048  # a dot product is summed by blocks, so that the thread count does not change its bits
ITERATIONS_A_WAIT = 16


class HostScalars:
    """Scalars as Python floats, looked at after every iteration."""

    def ratio(self, a: float, b: float) -> float:
        """a / b, or 0 where a method that has converged exactly would divide by zero."""
        return a / b if b else 0.0

    def root(self, a: float) -> float:
        return math.sqrt(a) if a >= 0 else math.nan

    def step_size(self, a: float) -> float:
        return a

    def iterate(self, squares: Iterator[float], goal: float, limit: int) -> tuple[int, float]:
        """Take up to `limit` iterations, until one yields `goal` or less. Returns how many, and the last."""
        for taken, square in enumerate(squares, 1):
            if taken == limit or not goal < square < math.inf:
                break
        return taken, square


class DeviceScalars:
    """Scalars as 0-d arrays of `xp`, which is CuPy, looked at once in ITERATIONS_A_WAIT.

    The device itself notes convergence, after which steps have size 0. So the answer and the count
    are those of a run that stopped at once.
    """

    def __init__(self, xp: Any) -> None:
        self._xp = xp
        self._going = xp.ones((), bool)

    def ratio(self, a: Any, b: Any) -> Any:
        return a / self._xp.where(b == 0, np.inf, b)

    def root(self, a: Any) -> Any:
        return self._xp.sqrt(a)

    def step_size(self, a: Any) -> Any:
        return self._xp.where(self._going, a, 0.0)

    def iterate(self, squares: Iterator[Any], goal: float, limit: int) -> tuple[int, float]:
        xp = self._xp
        self._going, taken, last = xp.ones((), bool), xp.zeros((), np.int64), xp.zeros((), np.float64)
        for launched, square in enumerate(itertools.islice(squares, limit), 1):
            taken = taken + self._going
            last = xp.where(self._going, square, last)
            self._going = (last > goal) & (last < np.inf)
            if launched % ITERATIONS_A_WAIT == 0 and not self._going:
                break
        return int(taken), float(last)


class Space:
    """Vectors of one length and dtype. Scalars are f64, kept as `scalars` says."""

    def __init__(self, scalars: HostScalars | DeviceScalars) -> None:
        self.ratio, self.root, self.iterate = scalars.ratio, scalars.root, scalars.iterate
        self._step_size = scalars.step_size

    def zeros(self) -> Any:
        raise NotImplementedError

    def dot(self, x: Any, y: Any) -> Any:
        raise NotImplementedError

    def combine(self, out: Any, a: Any, x: Any, b: Any, y: Any) -> None:
        """out = a x + b y. The vectors need not be distinct."""
        raise NotImplementedError

    def run(self, method: Any, A: Any, M: Any, x: Any, r: Any, goal: float, limit: int) -> tuple[int, float]:
        """Iterate a method of `krylov`; see `iterate`."""
        return self.iterate(method(self, A, M, x, r), goal, limit)

    def advance(self, x: Any, a: Any, p: Any) -> None:
        """x += a p for the solution, unless it has converged."""
        self.combine(x, 1.0, x, self._step_size(a), p)


class HostSpace(Space):
    """NumPy vectors, on our own threads: BLAS's would fight those of the matrix product."""

    def __init__(self, size: int, dtype: np.dtype) -> None:
        super().__init__(HostScalars())
        self._size, self._dtype = size, dtype
        self._chunks = chunk_count(size)
        self._sums = np.empty(-(-size // BLOCK))

    def zeros(self) -> np.ndarray:
        return np.zeros(self._size, self._dtype)

    def dot(self, x: np.ndarray, y: np.ndarray) -> float:
        return _dot(x, y, self._sums, self._chunks)

    def combine(self, out: np.ndarray, a: float, x: np.ndarray, b: float, y: np.ndarray) -> None:
        if out is x:
            _update(out, a, b, y, self._chunks)
        elif out is y:
            _update(out, b, a, x, self._chunks)
        else:
            np.multiply(x, a, out=out)
            if b:
                _update(out, 1.0, b, y, self._chunks)


@routine(reassociate=True)
def _dot(x: Any, y: Any, sums: Any, chunks: int) -> float:
    blocks = i64(len(sums))
    for t in parallel(chunks):
        for block in range(blocks * t // chunks, blocks * (t + 1) // chunks):
            part = 0.0
            for i in range(block * BLOCK, min((block + 1) * BLOCK, i64(len(x)))):
                part += f64(x[i]) * f64(y[i])
            sums[block] = part
    total = 0.0
    for block in range(blocks):
        total += sums[block]
    return total


@routine
def _update(x: Any, a: float, b: float, y: Any, chunks: int) -> None:
    """x = a x + b y."""
    size = i64(len(x))
    for t in parallel(chunks):
        for i in range(size * t // chunks, size * (t + 1) // chunks):
            x[i] = x.dtype(a) * x[i] + x.dtype(b) * y[i]


class DeviceSpace(Space):
    """Vectors of `xp`, which is CuPy. It uses only what NumPy has too, so that it can be tested there."""

    def __init__(self, xp: Any, size: int, dtype: np.dtype) -> None:
        super().__init__(DeviceScalars(xp))
        self._xp, self._size, self._dtype = xp, size, dtype

    def zeros(self) -> Any:
        return self._xp.zeros(self._size, self._dtype)

    def dot(self, x: Any, y: Any) -> Any:
        return self._xp.multiply(x, y, dtype=np.float64).sum()

    def combine(self, out: Any, a: Any, x: Any, b: Any, y: Any) -> None:
        self._xp.add(self._scaled(a, x), self._scaled(b, y), out=out)

    def _scaled(self, a: Any, x: Any) -> Any:
        if isinstance(a, float):
            return x if a == 1 else x * a
        return x * a.astype(self._dtype, copy=False)
