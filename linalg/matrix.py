"""The sparse matrix that users hold."""

from __future__ import annotations

import numbers
import operator
import os
import sys
from typing import Any, Literal

import numpy as np

from sparsefield import door
from sparsefield.dtypes import DataType, as_dtype, f32, f64
from sparsefield.errors import ArgumentValueError
from sparsefield.fields.recorded import recorded
from sparsefield.frontend.storage import Edition, MatrixOwner
from sparsefield.linalg.assembly.in_place import KernelMatrix, captured
from sparsefield.linalg.csr import host_algebra, matrix_market
from sparsefield.linalg.csr import storage as storage
from sparsefield.linalg.csr.storage import Csr, array_module, device_is_current, float_type, move
from sparsefield.linalg.operands import as_operand, plain_array, shaped_like
from sparsefield.runtime.backend import join
from sparsefield.values.scalar import tracing
from sparsefield.values.spelling import also_named

PICKLE_VERSION = 1
PRINTED_SIDE = 20

# Who else holds a matrix's index arrays: nobody; a builder, so that they are copied before anyone may edit
# them; or SciPy, which may edit them at any time.
Pattern = Literal["own", "borrowed", "shared"]


class SparseMatrix(MatrixOwner):
    """A matrix in compressed sparse rows, on the CPU or on the device.

    `SparseMatrix(n, m)` is all zeros. Most come from `SparseMatrixBuilder.build` or `from_scipy`.
    In a kernel it offers `A[i, j]`, `+=` on stored entries, `add_block`, `row` and `fill`.
    """

    # NumPy leaves `array @ A` and `scalar * A` to us.
    __array_ufunc__ = None
    # Set by Numba's types: it raises a fault that a `prange` left here.
    _raise_kept: Any = None

    def __init__(
        self, n: int, m: int | None = None, *, dtype: Any = f32, storage_format: str = "col_major"
    ) -> None:
        check_storage_format(storage_format)
        xp = array_module(device_is_current())
        self._adopt(storage.empty(storage.checked_shape(n, m), float_type(dtype).dtype, xp))

    @classmethod
    def _of(cls, csr: Csr, pattern: Pattern = "own") -> SparseMatrix:
        matrix = cls.__new__(cls)
        matrix._adopt(csr, pattern)
        return matrix

    def _adopt(self, csr: Csr, pattern: Pattern = "own") -> None:
        if csr is not getattr(self, "_arrays", None):
            self._edition = Edition()
        self._arrays, self._pattern = csr, pattern
        self._may_have_slack = True
        self._multiplier: Any = None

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

    @property
    def _csr(self) -> Csr:
        """The arrays, cut to the entries in use: a device build leaves slack, as may SciPy in a view."""
        if self._raise_kept is not None:
            self._raise_kept()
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
    def nnz(self) -> int:
        """The number of stored entries, which includes those that summed to zero."""
        return len(self._csr.data)

    @classmethod
    def from_scipy(cls, matrix: Any, dtype: Any = None) -> SparseMatrix:
        """Any SciPy sparse matrix. On the CPU, sorted CSR with int32 indices is shared, not copied."""
        return cls._of(storage.from_scipy(matrix, dtype).moved(device_is_current()), "shared")

    def to_scipy(self) -> Any:
        """A `scipy.sparse.csr_array`. On the CPU it shares this matrix's memory."""
        csr = self._csr
        if not csr.on_device:
            self._adopt(csr.with_values(csr.data) if self._pattern == "borrowed" else csr, "shared")
        return self._csr.to_scipy()

    def tocsr(self, copy: bool = False) -> Any:
        """`to_scipy()`, under SciPy's name."""
        return self._csr.to_scipy().copy() if copy else self.to_scipy()

    def tocsc(self, copy: bool = False) -> Any:
        """A new `scipy.sparse.csc_array`."""
        return self._csr.to_scipy().tocsc()

    def tocoo(self, copy: bool = False) -> Any:
        """A new `scipy.sparse.coo_array`."""
        return self._csr.to_scipy().tocoo(copy=True)

    def tolil(self, copy: bool = False) -> Any:
        """A new `scipy.sparse.lil_array`."""
        return self._csr.to_scipy().tolil()

    def todok(self, copy: bool = False) -> Any:
        """A new `scipy.sparse.dok_array`."""
        return self._csr.to_scipy().todok()

    def todia(self, copy: bool = False) -> Any:
        """A new `scipy.sparse.dia_array`."""
        return self._csr.to_scipy().todia()

    def tobsr(self, blocksize: tuple[int, int] | None = None, copy: bool = False) -> Any:
        """A new `scipy.sparse.bsr_array`."""
        return self._csr.to_scipy().tobsr(blocksize, copy=True)

    def toarray(self) -> np.ndarray:
        """`to_numpy()`, under SciPy's name."""
        return self.to_numpy()

    todense = toarray

    def to_petsc(self) -> Any:
        """A copy as a sequential PETSc `Mat`. For one that is spread over ranks, see `build_petsc`."""
        from sparsefield.linalg import petsc

        return petsc.sequential(self._csr.moved(on_device=False))

    @classmethod
    def from_petsc(cls, matrix: Any) -> SparseMatrix:
        """A copy of a PETSc `Mat`. Each of its ranks must call this, and gets the whole."""
        from sparsefield.linalg import petsc

        return cls._of(storage.from_scipy(petsc.gathered(matrix)).moved(device_is_current()))

    def to_cupy(self) -> Any:
        """A `cupyx.scipy.sparse.csr_matrix`. On CUDA it shares this matrix's memory."""
        return algebra(on_device=True).to_cupy(self._csr.moved(on_device=True))

    def to_numpy(self) -> np.ndarray:
        """The matrix as a dense array."""
        csr = self._csr.moved(on_device=False)
        dense = np.zeros(self.shape, csr.data.dtype)
        dense[np.repeat(np.arange(self.n), np.diff(csr.indptr)), csr.indices] = csr.data
        return dense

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

    def mmwrite(self, filename: str | os.PathLike[str]) -> None:
        """Write a Matrix Market file that reads back exactly; compressed if named .gz or .bz2."""
        matrix_market.write(filename, self._csr)

    @recorded("fill")
    def fill(self, value: float) -> None:
        """Set every stored entry. The pattern stays."""
        if tracing():
            raise TypeError("a kernel can fill a SparseMatrix only if it is passed as an argument")
        self._csr.data.fill(float(value))

    @recorded("opaque")
    def sum(self, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
        """The sum of all entries, or a NumPy array of those of each column (axis 0) or row (axis 1)."""
        return self._csr.to_scipy().sum(axis, dtype, out)

    def dot(self, other: Any) -> Any:
        """`A @ other`."""
        return self @ other

    @recorded("copy")
    def copy(self) -> SparseMatrix:
        """A matrix whose entries can change without changing these."""
        return self._with_values(self._csr.data.copy())

    @recorded("copy")
    def astype(self, dtype: Any) -> SparseMatrix:
        """A copy that holds f32 or f64."""
        return self._with_values(self._csr.data.astype(float_type(dtype).dtype))

    def _with_values(self, data: Any) -> SparseMatrix:
        return self._of(self._csr.with_values(data))

    @recorded("transpose")
    def transpose(self) -> SparseMatrix:
        """The transpose, as a new matrix."""
        return self._of(algebra(self._arrays.on_device).transpose(self._csr))

    @property
    def T(self) -> SparseMatrix:
        """`transpose()`."""
        return self.transpose()

    @recorded("opaque")
    def diagonal(self) -> np.ndarray:
        """The main diagonal, as a NumPy array."""
        return move(algebra(self._arrays.on_device).diagonal(self._csr), on_device=False)

    def _combine(self, operation: str, other: Any, *more: int) -> SparseMatrix:
        """Apply a function of `algebra` in the wider dtype, on the device if either matrix is there."""
        a, b = self._csr, as_csr(other)
        fits = self.m == b.shape[0] if operation == "product" else self.shape == other.shape
        if not fits:
            raise ValueError(f"the shapes {self.shape} and {other.shape} do not match")
        dtype, on_device = np.promote_types(a.data.dtype, b.data.dtype), a.on_device or b.on_device
        a, b = (csr.moved(on_device).astype(dtype) for csr in (a, b))
        return self._of(getattr(algebra(on_device), operation)(a, b, *more))

    @recorded("become")
    def _become(self, result: Any) -> SparseMatrix:
        if result is NotImplemented:
            return NotImplemented
        self._adopt(result._csr)
        return self

    @recorded("add")
    def __add__(self, other: Any) -> SparseMatrix:
        return self._combine("add", other, 1) if is_sparse(other) else NotImplemented

    __radd__ = __add__

    @recorded("sub")
    def __sub__(self, other: Any) -> SparseMatrix:
        return self._combine("add", other, -1) if is_sparse(other) else NotImplemented

    def __rsub__(self, other: Any) -> SparseMatrix:
        return self.from_scipy(other) - self if is_sparse(other) else NotImplemented

    def __iadd__(self, other: Any) -> SparseMatrix:
        return self._become(self.__add__(other))

    def __isub__(self, other: Any) -> SparseMatrix:
        return self._become(self.__sub__(other))

    @recorded("mul")
    def __mul__(self, other: Any) -> SparseMatrix:
        """Scale by a number, or multiply by another matrix entry by entry."""
        if is_sparse(other):
            return self._combine("multiply", other)
        if isinstance(other, numbers.Real):
            return self._with_values(self._csr.data * float(other))
        raise TypeError(
            f"* takes a number or a SparseMatrix, not {type(other).__name__}; @ is the matrix product"
        )

    __rmul__ = __mul__

    @recorded("div")
    def __truediv__(self, other: Any) -> SparseMatrix:
        if not isinstance(other, numbers.Real):
            return NotImplemented
        if other == 0:
            raise ZeroDivisionError("a sparse matrix divided by zero")
        return self._with_values(self._csr.data / float(other))

    @recorded("neg")
    def __neg__(self) -> SparseMatrix:
        return self._with_values(-self._csr.data)

    @recorded("opaque")
    def __abs__(self) -> SparseMatrix:
        return self._with_values(abs(self._csr.data))

    @recorded("matmul")
    def __matmul__(self, other: Any) -> Any:
        """The product with a matrix, a vector or a 2-D array, which is converted to this matrix's dtype."""
        if is_sparse(other):
            return self._combine("product", other)
        # Cutting the slack off would wait for the device.
        csr = self._arrays if self._arrays.on_device else self._csr
        x = as_operand(other, self.m, csr.data.dtype, csr.on_device, "the right operand of @")
        if not csr.on_device and self._pattern == "shared":
            return shaped_like(other, host_algebra.Multiplier(csr, by_blocks=False)(x))
        if self._multiplier is None:
            self._multiplier = algebra(csr.on_device).Multiplier(csr)
        return shaped_like(other, self._multiplier(x))

    @recorded("opaque")
    def __rmatmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return self.from_scipy(other) @ self
        left = plain_array(other, "the left operand of @", self.n)
        if left.shape[-1:] != (self.n,):
            raise ValueError(f"the shapes {left.shape} and {self.shape} do not match")
        return shaped_like(other, (self.transpose() @ left.T).T)

    def matvec(self, x: Any) -> Any:
        """`A @ x`, under the name that SciPy's `aslinearoperator` looks for."""
        return self @ x

    def rmatvec(self, x: Any) -> Any:
        """`A.T @ x`. It transposes each time."""
        return self.transpose() @ x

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

    def __getitem__(self, index: Any) -> Any:
        """An entry; or, for slices, index arrays and masks, a copy of what SciPy's matrix would give.

        That is a `SparseMatrix` if it has two axes, and otherwise a NumPy array.
        """
        if not (isinstance(index, tuple) and len(index) == 2 and all(map(np.isscalar, index))):
            return self._selected(index)
        _, _, position, stored = self._find(index)
        return float(self._csr.data[position]) if stored else 0.0

    @recorded("opaque")
    def _selected(self, index: Any) -> Any:
        part = self._csr.to_scipy()[index]
        if not is_sparse(part):
            return part
        return self.from_scipy(part.copy()) if part.ndim == 2 else part.toarray()

    # Without this, Python would iterate by indexing.
    __iter__ = None

    @recorded("opaque")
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

    @property
    def _numba_type_(self) -> Any:
        return door.compiler().numba_type(self)

    def __repr__(self) -> str:
        place = "CUDA" if self._arrays.on_device else "the CPU"
        return f"<SparseMatrix {self.n} x {self.m}, {self.dtype}, {self.nnz} stored entries, on {place}>"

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


def algebra(on_device: bool) -> Any:
    """The module that does arithmetic on one side."""
    if on_device:
        from sparsefield.linalg.csr import device_algebra

        return device_algebra
    return host_algebra


def is_sparse(thing: Any) -> bool:
    """Whether this is a `SparseMatrix` or a SciPy matrix."""
    scipy_sparse = sys.modules.get("scipy.sparse")
    return isinstance(thing, SparseMatrix) or bool(scipy_sparse and scipy_sparse.issparse(thing))


def as_csr(matrix: Any) -> Csr:
    """The arrays of a `SparseMatrix` or a SciPy matrix."""
    return (matrix if isinstance(matrix, SparseMatrix) else SparseMatrix.from_scipy(matrix))._csr


def check_storage_format(name: str) -> None:
    """Taichi's two names are accepted; storage is by rows for both."""
    if name not in ("col_major", "row_major"):
        raise ValueError(f'storage_format is "col_major" or "row_major", not {name!r}')
