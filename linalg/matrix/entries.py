"""Reading and writing a matrix's entries from Python."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from sparsefield.fields.recorded import recorded
from sparsefield.linalg.csr import storage
from sparsefield.linalg.csr.storage import Csr, array_module, move
from sparsefield.linalg.matrix.base import StoredMatrix, is_sparse
from sparsefield.values.scalar import tracing


class Indexing(StoredMatrix):
    # Without this, Python would iterate by indexing.
    __iter__ = None

    @recorded("fill_matrix")
    def fill(self, value: float) -> None:
        """Set every stored entry. The pattern stays."""
        if tracing():
            raise TypeError("a kernel can fill a SparseMatrix only if it is passed as an argument")
        self._csr.data.fill(float(value))

    def _find(self, index: Any) -> tuple[int, int, int, bool]:
        """The row, the column, where that entry is or would be stored, and whether it is."""
        try:
            row, col = map(operator.index, index)
        except (TypeError, ValueError):
            raise TypeError(f"index one entry by two integers, not {index!r}") from None
        if not (-self.n <= row < self.n and -self.m <= col < self.m):
            raise IndexError(f"[{row}, {col}] is outside a matrix of shape {self.shape}")
        row, col, csr = row % self.n, col % self.m, self._csr
        start, stop = csr.indptr[row : row + 2].tolist()
        columns = move(csr.indices[start:stop], on_device=False)
        offset = int(columns.searchsorted(np.int32(col)))
        return row, col, start + offset, offset < len(columns) and columns[offset] == col

    @recorded("move_entries")
    def __getitem__(self, index: Any) -> Any:
        """An entry; or, for slices, index arrays and masks, a copy of what SciPy's matrix would give.

        That is a `SparseMatrix` if it has two axes, and otherwise a NumPy array.
        """
        if not (isinstance(index, tuple) and len(index) == 2 and all(map(np.isscalar, index))):
            return self._selected(index)
        _, _, position, stored = self._find(index)
        return float(self._csr.data[position]) if stored else 0.0

    def _selected(self, index: Any) -> Any:
        part = self._csr.to_scipy()[index]
        if not is_sparse(part):
            return part
        return self.from_scipy(part.copy()) if part.ndim == 2 else part.toarray()

    @recorded("set_entry")
    def __setitem__(self, index: tuple[int, int], value: float) -> None:
        """Overwrite an entry. Storing a new one copies the matrix: use a builder for many."""
        row, col, position, stored = self._find(index)
        csr, value = self._csr, float(value)
        if stored:
            csr.data[position] = value
            return
        storage.check_entry_count(len(csr.data) + 1)
        xp = array_module(csr.on_device)
        indptr = csr.indptr.copy()
        indptr[row + 1 :] += 1
        indices, data = (
            xp.concatenate([old[:position], xp.full(1, new, old.dtype), old[position:]])
            for old, new in ((csr.indices, col), (csr.data, value))
        )
        self._adopt(Csr(csr.shape, indptr, indices, data))
