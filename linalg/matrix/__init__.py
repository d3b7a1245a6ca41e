"""The sparse matrix that users hold. Pickles name this module."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from sparsefield import door
from sparsefield.dtypes import f64
from sparsefield.errors import ArgumentValueError
from sparsefield.fields.recorded import recorded
from sparsefield.linalg.assembly.in_place import KernelMatrix, captured
from sparsefield.linalg.csr import matrix_market, storage
from sparsefield.linalg.csr.storage import Csr, array_module, device_is_current, float_type, move
from sparsefield.linalg.matrix.arithmetic import Arithmetic
from sparsefield.linalg.matrix.base import algebra, as_csr, is_sparse
from sparsefield.linalg.matrix.entries import Indexing
from sparsefield.linalg.matrix.formats import Formats
from sparsefield.linalg.operands import plain_array
from sparsefield.values.spelling import also_named

__all__ = ["SparseMatrix", "algebra", "as_csr", "check_storage_format", "is_sparse", "mmread"]

PICKLE_VERSION = 1
PRINTED_SIDE = 20


class SparseMatrix(Arithmetic, Formats, Indexing):
    """A matrix in compressed sparse rows, on the CPU or on the device.

    `SparseMatrix(n, m)` is all zeros. Most come from `SparseMatrixBuilder.build` or `from_scipy`.
    In a kernel it offers `A[i, j]`, `+=` on stored entries, `add_block`, `row` and `fill`.
    """

    def __init__(
        self, n: int, m: int | None = None, *, dtype: Any = None, storage_format: str = "col_major"
    ) -> None:
        check_storage_format(storage_format)
        xp = array_module(device_is_current())
        self._adopt(storage.empty(storage.checked_shape(n, m), float_type(dtype).dtype, xp))

    @recorded("show")
    def _parts(self) -> tuple[Any, ...]:
        csr = self._csr
        if array_module(csr.on_device) is not array_module(device_is_current()):
            raise ValueError(
                "this matrix was made under another arch; use SparseMatrix.from_scipy(A.to_scipy())"
            )
        return csr.indptr, csr.indices, csr.data, self.m

    _assembled = staticmethod(KernelMatrix)

    def _in_kernel(self) -> KernelMatrix:
        return captured(self)

    @also_named(ndarray="triplets")
    @recorded("opaque")
    def build_from_ndarray(self, triplets: Any) -> None:
        """Replace the entries by the sum of `triplets`, an array of (row, column, value)."""
        from sparsefield.linalg.assembly.builder import SparseMatrixBuilder

        array = move(plain_array(triplets, "triplets"), on_device=False)
        if array.size % 3:
            raise ArgumentValueError(f"triplets has {array.size} values, which is not three for each entry")
        table = array.reshape(-1, 3)
        if not (table[:, :2] % 1 == 0).all():
            raise ValueError(
                "the first two values of each triplet, its row and column, must be whole numbers"
            )
        builder = SparseMatrixBuilder(self.n, self.m, len(table), self.dtype)
        builder.add_triplets(table[:, 0].astype(np.int64), table[:, 1].astype(np.int64), table[:, 2])
        self._adopt(builder.build()._csr)

    @property
    def _numba_type_(self) -> Any:
        return door.compiler().numba_type(self)

    def __repr__(self) -> str:
        place = "CUDA" if self._arrays.on_device else "the CPU"
        return f"<SparseMatrix {self.n} x {self.m}, {self.dtype}, {self.nnz} stored entries, on {place}>"

    @recorded("show")
    def __str__(self) -> str:
        """A small matrix in full; a large one's `repr`."""
        if not self.n * self.m or max(self.shape) > PRINTED_SIDE:
            return repr(self)
        cells = [[f"{value:.4g}" for value in row] for row in self.to_numpy()]
        width = max(len(cell) for row in cells for cell in row)
        return "\n".join(f"[{', '.join(cell.rjust(width) for cell in row)}]" for row in cells)

    def __getstate__(self) -> dict[str, Any]:
        return {"version": PICKLE_VERSION, **self._csr.moved(on_device=False)._asdict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > PICKLE_VERSION:
            raise ValueError(
                f"this SparseMatrix was pickled in format version {state['version']}, and this sparsefield "
                f"reads up to version {PICKLE_VERSION}; upgrade sparsefield"
            )
        stored = Csr(tuple(state["shape"]), state["indptr"], state["indices"], state["data"])
        self._adopt(storage.from_scipy(stored.to_scipy()).moved(device_is_current()), "borrowed")


def mmread(filename: str | os.PathLike[str], dtype: Any = f64) -> SparseMatrix:
    """Read a real, integer or pattern Matrix Market file, which may be named .gz or .bz2."""
    return SparseMatrix.from_scipy(matrix_market.read(filename), dtype)


def check_storage_format(name: str) -> None:
    """Taichi's two names are accepted; storage is by rows for both."""
    if name not in ("col_major", "row_major"):
        raise ValueError(f'storage_format is "col_major" or "row_major", not {name!r}')
