"""Choosing a factorization for a matrix on the device.

The device's libraries get the regular cases. A matrix on which they stumble goes to the CPU, which
names the row at fault or pins the free unknowns, so that both targets behave alike.
"""

from __future__ import annotations

import functools
import importlib
import warnings
from math import sqrt
from typing import Any

import cupy
import cupyx
import cupyx.scipy.linalg
import numpy as np

from sparsefield.callers import warn
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import parallel
from sparsefield.linalg.csr.device_algebra import Multiplier
from sparsefield.linalg.csr.device_search import position_of, row_of
from sparsefield.linalg.csr.storage import Csr
from sparsefield.linalg.direct.host_direct import HostDirect, is_dense
from sparsefield.linalg.direct.probes import probes
from sparsefield.linalg.direct.symmetric import STABLE
from sparsefield.linalg.direct.symmetry import TOLERANCE, check_symmetric
from sparsefield.runtime.device_routine import device_routine

DENSE_SIDE = 4096
# A matrix this many times eps from a singular one, or closer, is left to the CPU's finer tests.
DOUBTFUL = 8
SCALING_ROUNDS = 6


class DeviceDirect:
    def __init__(self, solver_type: str, ordering: str) -> None:
        self._solver_type = solver_type
        self._host = HostDirect(solver_type, ordering)
        self._cudss: Any = None

    def analyse(self, a: Csr) -> None:
        """cuDSS plans with the first values that it gets, and a dense factorization needs no plan."""
        if not _goes_dense(a) and not has_cudss():
            self._host.analyse(a.moved(on_device=False))

    def factorize(self, a: Csr) -> tuple[Any, list[int]]:
        factor: Any = None
        if _goes_dense(a):
            factor = _dense_factor(a, self._solver_type)
        elif has_cudss():
            factor = self._sparse_factor(a)
        else:
            _say_cpu_is_used()
        if factor is not None and _is_sound(factor, a):
            return factor, []
        factor, pinned = self._host.factorize(a.moved(on_device=False))
        return _ThroughHost(factor), pinned

    def _sparse_factor(self, a: Csr) -> Any:
        from sparsefield.linalg.direct.cudss import CudssFactor, CudssPlan

        if len(a.data) == 0 or not cupy.isfinite(a.data).all():
            return None
        if self._solver_type != "LU" and not _is_symmetric(a):
            matrix = a.to_scipy()
            check_symmetric(matrix, matrix.diagonal())
        if self._cudss is None or not self._cudss.is_planned_for(a):
            self._cudss = CudssPlan(a, self._solver_type)
        factor = CudssFactor(self._cudss, a)
        return factor if factor.is_regular else None


@func
def _entry(indptr: Any, indices: Any, data: Any, row: int, column: int) -> Any:
    position = position_of(indptr, indices, row, column)
    return data[position] if position >= 0 else data.dtype(0)


@device_routine
def _compare_triangles(indptr: Any, indices: Any, data: Any, found: Any) -> None:
    """Sets `found[0]` if two mirrored entries differ, and `found[1]` if one above the diagonal is not 0."""
    for k in parallel(len(data)):
        i, j = row_of(indptr, k), indices[k]
        mirrored = _entry(indptr, indices, data, j, i)
        upper = data[k] if j > i else mirrored
        scale = sqrt(abs(_entry(indptr, indices, data, i, i))) * sqrt(
            abs(_entry(indptr, indices, data, j, j))
        )
        if abs(data[k] - mirrored) > TOLERANCE * max(scale, abs(upper)):
            found[0] = 1
        if j > i and data[k] != 0:
            found[1] = 1


def _is_symmetric(a: Csr) -> bool:
    """As `check_symmetric` has it. Only a matrix that fails goes to the host, for the message."""
    found = cupy.zeros(2, np.int32)
    _compare_triangles(a.indptr, a.indices, a.data, found)
    return not found.get().all()


def _goes_dense(a: Csr) -> bool:
    return a.shape[0] <= DENSE_SIDE or is_dense(a)


@functools.cache
def has_cudss() -> bool:
    """nvmath can be installed without cuDSS, and looks for it only at the first call."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        importlib.import_module("nvmath.sparse.advanced")
        load_nvidia_dynamic_lib("cudss")
    except (ImportError, OSError, RuntimeError):
        return False
    return True


@functools.cache
def _say_cpu_is_used() -> None:
    warn(
        f"systems of more than {DENSE_SIDE} unknowns are factorized on the CPU; "
        'to keep them on the GPU, pip install "sparsefield[cudss13]" (or cudss12), or use sf.linalg.cg'
    )


def _dense_factor(a: Csr, solver_type: str) -> Any:
    n = a.shape[0]
    dense = cupy.zeros((n, n), a.data.dtype)
    if len(a.data):
        rows = cupy.searchsorted(a.indptr, cupy.arange(len(a.data), dtype=np.int32), side="right") - 1
        dense[rows, a.indices] = a.data
    if solver_type != "LU":
        scale = cupy.sqrt(abs(dense.diagonal()))
        if not (abs(dense - dense.T) <= TOLERANCE * scale[:, None] * scale).all():
            return None
    try:
        with cupyx.errstate(linalg="raise"):
            return _DenseCholesky(dense) if solver_type != "LU" else _DenseLU(dense)
    except np.linalg.LinAlgError:
        return None


def _is_sound(factor: Any, a: Csr) -> bool:
    """Whether two steps of inverse iteration have a small backward error, and find A far from singular."""
    eps = float(np.finfo(a.data.dtype).eps)
    magnitudes = Multiplier(Csr(a.shape, a.indptr, a.indices, abs(a.data)))
    z = cupy.asarray(probes(a.shape[:1], a.data.dtype))
    weights = magnitudes(cupy.ones_like(z))
    first = factor.solve(weights * z)
    b = weights * (first / abs(first).max())
    x = factor.solve(b)
    gain = abs(x).max()
    error = (abs(Multiplier(a)(x) - b) / weights).max() / gain
    # Triangles that differ by little more than rounding show in the error times the gain.
    return bool((error <= STABLE * eps) & (gain * cupy.maximum(error, eps) * DOUBTFUL < 1))


class _DenseCholesky:
    def __init__(self, dense: Any) -> None:
        # Column-major Lᵀ, which cuBLAS takes without a copy.
        self._upper = cupy.linalg.cholesky(dense).T

    def solve(self, b: Any) -> Any:
        y = cupyx.scipy.linalg.solve_triangular(self._upper, b, trans="T")
        return cupy.ascontiguousarray(cupyx.scipy.linalg.solve_triangular(self._upper, y, overwrite_b=True))


class _DenseLU:
    def __init__(self, dense: Any) -> None:
        # Ruiz's scaling, as on the CPU, so that the units of the rows do not choose the pivots.
        self._rows, self._columns = (cupy.ones(len(dense), dense.dtype) for _ in range(2))
        for _ in range(SCALING_ROUNDS):
            sizes = abs(dense)
            rows, columns = 1 / cupy.sqrt(sizes.max(axis=1)), 1 / cupy.sqrt(sizes.max(axis=0))
            dense *= rows[:, None]
            dense *= columns
            self._rows *= rows
            self._columns *= columns
        self._scaled = dense
        with warnings.catch_warnings():
            # CuPy warns of a zero pivot, which `_is_sound` finds too.
            warnings.simplefilter("ignore", RuntimeWarning)
            self._factor = cupyx.scipy.linalg.lu_factor(dense, check_finite=False)

    def solve(self, b: Any, transposed: bool = False) -> Any:
        before, after = (self._columns, self._rows) if transposed else (self._rows, self._columns)
        solve = functools.partial(cupyx.scipy.linalg.lu_solve, self._factor, check_finite=False)
        x = solve(b := (b.T * before).T, int(transposed))
        # After one step of refinement each equation holds by itself, and not only all in norm.
        x = x + solve(b - (self._scaled.T if transposed else self._scaled) @ x, int(transposed))
        return cupy.ascontiguousarray((x.T * after).T)


class _ThroughHost:
    def __init__(self, factor: Any) -> None:
        self._factor = factor

    def solve(self, b: Any, transposed: bool = False) -> Any:
        return cupy.asarray(self._factor.solve(b.get(), True) if transposed else self._factor.solve(b.get()))

    def solve_transposed(self, b: Any) -> Any:
        return cupy.asarray(getattr(self._factor, "solve_transposed", self._factor.solve)(b.get()))
