"""Short uses of the public interface. Whichever routines they reach, with whichever arguments, are kept.

No routine is named here, so this follows the package as it changes. A test says when some are not reached.
"""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import sparsefield as sf
from sparsefield.dtypes import DataType, f32, f64
from sparsefield.runtime import prebuilt

# Past the sizes at which dense solvers and serial forms give way.
_SIDE = 72


@sf.kernel
def _fill(A: Any, count: int, side: int, size: int, drift: float) -> None:
    """A Laplacian on a grid, with `size` coupled unknowns at each point. `drift` makes it unsymmetric."""
    for point in range(count):
        for a, b, way in sf.ndrange(size, size, 3):
            other, weight = point + (0 if way == 0 else 1 if way == 1 else side), 1.0 if a == b else 0.1
            if way == 0:
                A[point * size + a, point * size + b] += 4.5 * weight
            elif other < count:
                A[point * size + a, other * size + b] -= weight + drift
                A[other * size + a, point * size + b] -= weight


def _assembled(dtype: DataType, size: int = 1, drift: float = 0.0, times: int = 1) -> sf.linalg.SparseMatrix:
    side = _SIDE // size
    builder = sf.linalg.SparseMatrixBuilder(side * side * size, dtype=dtype)
    for _ in range(times):
        _fill(builder, side * side, side, size, drift)
        matrix = builder.build()
    return matrix


@sf.kernel
def _springs(A: Any, count: int, reach: int, size: Any) -> None:
    """A chain of blocks, of which the last few join points that are `reach` apart."""
    for point in range(count):
        other = (point + (reach if point > count - 32 else 1)) % count
        block = sf.Matrix.one(float, len(size), len(size))
        A.add_block(point * len(size), point * len(size), block)
        A.add_block(point * len(size), other * len(size), block)


def _changing_patterns(dtype: DataType) -> None:
    count = _SIDE * _SIDE
    for size in (1, 2, 3):
        builder = sf.linalg.SparseMatrixBuilder(count * size, dtype=dtype)
        for reach in (1, 1, 1, 2, 3):
            _springs(builder, count, reach, (0,) * size)
            builder.build()


def _matrices(dtype: DataType) -> None:
    A = _assembled(dtype, times=3)
    b = np.ones(A.n, dtype)
    _ = A + A, A * A, A @ A, A.T, A.diagonal(), b @ A, A @ np.ones((A.n, 8), dtype)
    # As from finite elements: long stretches in one row, and many triplets for each entry.
    builder, rows = sf.linalg.SparseMatrixBuilder(A.n, dtype=dtype), np.arange(A.n)[:, None]
    builder.add_triplets(rows, (rows + np.arange(64) % 4) % A.n, 1.0)
    builder.build()
    for size in (2, 3):
        blocked = _assembled(dtype, size, times=3)
        sf.linalg.cg(blocked, np.ones(blocked.n, dtype))
    for method, preconditioner in [
        ("cg", "jacobi"),
        ("cg", "ichol"),
        ("bicgstab", "ilu"),
        ("minres", None),
        ("gmres", None),
    ]:
        getattr(sf.linalg, method)(A, b, M=preconditioner)
    sf.linalg.SparseCG(A, b).solve()
    sf.linalg.cg(A, b, M="amg")


def _factors(dtype: DataType) -> None:
    A, _ = sf.linalg.dirichlet(_assembled(dtype), np.ones(_SIDE**2, dtype), [0], 1.0)
    saddle = sf.linalg.bmat([[A, A], [A, None]])
    for kind, matrix in [("LLT", A), ("LDLT", A), ("LDLT", saddle), ("LU", _assembled(dtype, drift=0.3))]:
        solver = sf.linalg.SparseSolver(dtype, kind)
        solver.compute(matrix)
        _ = matrix @ solver.solve(np.ones(matrix.n, dtype))


def _drawing() -> None:
    gui, points = sf.GUI(res=64, show_gui=False), np.full((8, 2), 0.5)
    for dtype in (np.uint8, np.float32, np.float64):
        for channels in (1, 2, 3, 4):
            gui.set_image(np.zeros((64, 64, channels), dtype))
    gui.clear()
    gui.circle((0.5, 0.5))
    gui.circles(points)
    gui.circles(points, np.ones(8), np.arange(8))
    gui.lines(points, points)
    gui.triangles(points, points, points)
    gui.get_image()
    gui._frame.rows()
    with tempfile.TemporaryDirectory() as folder:
        for axes in (2, 3):
            sf.tools.write_vtk(np.zeros((8,) * axes), Path(folder, "cells"))


@sf.kernel
def _scatter(totals: Any, places: Any) -> None:
    for n in places:
        totals[places[n]] += 1.0


def _launches() -> None:
    totals, places = np.zeros(1 << 16), np.arange(1 << 16)
    for count in [len(places), *[1] * 1100]:
        _scatter(totals, places[:count])


@sf.kernel
def _spread(grid: Any, lists: Any) -> None:
    for n in range(1 << 12):
        lists[n % 8].append(n)
        for a, b in sf.static(sf.ndrange(3, 3)):
            grid[n % 61 + a, n % 59 + b] += 1.0
    for n in range(1 << 12):
        grid[n % 61, n % 59] += 1.0


def _sparse_kernels() -> None:
    grid, lists = sf.field(f32), sf.field(sf.i32)
    sf.root.pointer(sf.ij, 8).dense(sf.ij, 8).place(grid)
    sf.root.dense(sf.i, 8).dynamic(sf.j, 512).place(lists)
    _spread(grid, lists)


def _drawing_and_launches() -> None:
    _drawing()
    _launches()
    _sparse_kernels()


def _linalg(dtype: DataType) -> None:
    _matrices(dtype)
    _changing_patterns(dtype)
    _factors(dtype)


REHEARSALS: dict[str, Callable[[], None]] = {
    "f64": partial(_linalg, f64),
    "f32": partial(_linalg, f32),
    "others": _drawing_and_launches,
}


def rehearse(name: str, target: str) -> prebuilt.Table:
    """What one rehearsal compiles, in a process that has compiled nothing yet."""
    prebuilt.making = {}
    warnings.simplefilter("ignore")
    for threads in (4, 1):
        sf.init(sf.cpu, offline_cache=False, instruction_set=target, cpu_max_num_threads=threads)
        REHEARSALS[name]()
    return prebuilt.making
