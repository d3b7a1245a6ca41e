"""A matrix's arrays, and who else holds them."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any, Literal, Self

from sparsefield.dtypes import DataType, as_dtype
from sparsefield.fields.recorded import recorded
from sparsefield.frontend.storage import Edition, MatrixOwner
from sparsefield.linalg.csr import host_algebra, storage
from sparsefield.linalg.csr.storage import Csr, device_is_current
from sparsefield.runtime import recording
from sparsefield.runtime.backend import join

# Who else holds a matrix's index arrays: nobody; a builder or other matrices, so that they are copied before
# anyone may edit them; or SciPy, which may edit them at any time.
Pattern = Literal["own", "borrowed", "shared"]


class StoredMatrix(MatrixOwner):
    # Set by Numba's types: it raises a fault that a `prange` left here.
    _raise_kept: Any = None

    @classmethod
    def _of(cls, csr: Csr, pattern: Pattern = "own") -> Self:
        matrix = cls.__new__(cls)
        matrix._adopt(csr, pattern)
        return matrix

    def _adopt(self, csr: Csr, pattern: Pattern = "own") -> None:
        if csr is not getattr(self, "_arrays", None):
            self._edition = Edition()
        self._arrays, self._pattern = csr, pattern
        self._may_have_slack = True
        self._multiplier: Any = None

    @property
    def _csr(self) -> Csr:
        """The arrays, cut to the entries in use: a device build leaves slack, as may SciPy in a view."""
        if self._raise_kept is not None:
            self._raise_kept()
        if recording.recorder is not None:
            recording.recorder.touch(self)
        csr = self._arrays
        join(csr.on_device)
        if self._may_have_slack:
            self._may_have_slack = not csr.on_device
            count = int(csr.indptr[-1])
            if count < len(csr.data):
                indices, data = csr.indices[:count], csr.data[:count]
                if csr.on_device:
                    indices, data = indices.copy(), data.copy()
                csr = self._arrays = Csr(csr.shape, csr.indptr, indices, data)
                self._edition, self._multiplier = Edition(), None
        return csr

    def _with_values(self, data: Any) -> Self:
        """A matrix of the same pattern. On the CPU the two share it, unless SciPy may be editing it."""
        csr = self._csr
        if csr.on_device or self._pattern == "shared":
            return self._of(csr.with_values(data))
        self._pattern = "borrowed"
        return self._of(csr._replace(data=data), "borrowed")

    @classmethod
    def from_scipy(cls, matrix: Any, dtype: Any = None) -> Self:
        """Any SciPy sparse matrix. On the CPU, sorted CSR with int32 indices is shared, not copied."""
        return cls._of(storage.from_scipy(matrix, dtype).moved(device_is_current()), "shared")

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, columns)."""
        return self._arrays.shape

    @property
    def n(self) -> int:
        """The number of rows."""
        return self.shape[0]

    @property
    def m(self) -> int:
        """The number of columns."""
        return self.shape[1]

    @property
    def dtype(self) -> DataType:
        """f32 or f64."""
        return as_dtype(self._arrays.data.dtype)

    @property
    @recorded("show")
    def nnz(self) -> int:
        """The number of stored entries, which includes those that summed to zero."""
        return len(self._csr.data)


def algebra(on_device: bool) -> ModuleType:
    """The module that does arithmetic on one side."""
    if on_device:
        from sparsefield.linalg.csr import device_algebra

        return device_algebra
    return host_algebra


def is_sparse(thing: object) -> bool:
    """Whether this is a `SparseMatrix` or a SciPy matrix."""
    scipy_sparse = sys.modules.get("scipy.sparse")
    return isinstance(thing, StoredMatrix) or bool(scipy_sparse and scipy_sparse.issparse(thing))


def as_csr(matrix: Any) -> Csr:
    """The arrays of a `SparseMatrix` or a SciPy matrix."""
    if isinstance(matrix, StoredMatrix):
        return matrix._csr
    return storage.from_scipy(matrix).moved(device_is_current())
