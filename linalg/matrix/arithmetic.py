"""A matrix's operators."""

from __future__ import annotations

import numbers
from typing import Any, Self, overload

import numpy as np

from sparsefield.fields.recorded import recorded
from sparsefield.linalg.answers import InKind, OnHost
from sparsefield.linalg.csr import host_algebra
from sparsefield.linalg.csr.storage import float_type, move
from sparsefield.linalg.matrix.base import StoredMatrix, algebra, as_csr, is_sparse
from sparsefield.linalg.operands import as_operand, plain_array, shaped_like


class Arithmetic(StoredMatrix):
    # NumPy leaves `array @ A` and `scalar * A` to us.
    __array_ufunc__ = None

    @recorded("sum")
    def sum(self, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
        """The sum of all entries, or a NumPy array of those of each column (axis 0) or row (axis 1)."""
        return self._csr.to_scipy().sum(axis, dtype, out)

    def dot(self, other: Any) -> Any:
        """`A @ other`."""
        return self @ other

    @recorded("copy")
    def copy(self) -> Self:
        """A matrix whose entries can change without changing these."""
        return self._with_values(self._csr.data.copy())

    @recorded("copy")
    def astype(self, dtype: Any) -> Self:
        """A copy that holds f32 or f64."""
        return self._with_values(self._csr.data.astype(float_type(dtype).dtype))

    @recorded("move_entries")
    def transpose(self) -> Self:
        """The transpose, as a new matrix."""
        return self._of(algebra(self._arrays.on_device).transpose(self._csr))

    @property
    def T(self) -> Self:
        """`transpose()`."""
        return self.transpose()

    @recorded("move_entries")
    def diagonal(self) -> np.ndarray:
        """The main diagonal, as a NumPy array."""
        return move(algebra(self._arrays.on_device).diagonal(self._csr), on_device=False)

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def _combine(self, operation: str, other: Any, *more: int) -> Self:
        """Apply a function of `algebra` in the wider dtype, on the device if either matrix is there."""
        a, b = self._csr, as_csr(other)
        fits = self.m == b.shape[0] if operation == "product" else self.shape == other.shape
        if not fits:
            raise ValueError(f"the shapes {self.shape} and {other.shape} do not match")
        dtype, on_device = np.promote_types(a.data.dtype, b.data.dtype), a.on_device or b.on_device
        a, b = (csr.moved(on_device).astype(dtype) for csr in (a, b))
        return self._of(getattr(algebra(on_device), operation)(a, b, *more))

    @recorded("become")
    def _become(self, result: Any) -> Self:
        if result is NotImplemented:
            return NotImplemented
        self._adopt(result._csr, result._pattern)
        return self

    @recorded("add")
    def __add__(self, other: Any) -> Self:
        return self._combine("add", other, 1) if is_sparse(other) else NotImplemented

    __radd__ = __add__

    @recorded("sub")
    def __sub__(self, other: Any) -> Self:
        return self._combine("add", other, -1) if is_sparse(other) else NotImplemented

    def __rsub__(self, other: Any) -> Self:
        return self.from_scipy(other) - self if is_sparse(other) else NotImplemented

    def __iadd__(self, other: Any) -> Self:
        return self._become(self.__add__(other))

    def __isub__(self, other: Any) -> Self:
        return self._become(self.__sub__(other))

    @recorded("mul")
    def __mul__(self, other: Any) -> Self:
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
    def __truediv__(self, other: Any) -> Self:
        if not isinstance(other, numbers.Real):
            return NotImplemented
        if other == 0:
            raise ZeroDivisionError("a sparse matrix divided by zero")
        return self._with_values(self._csr.data / float(other))

    @recorded("neg")
    def __neg__(self) -> Self:
        return self._with_values(-self._csr.data)

    @recorded("abs")
    def __abs__(self) -> Self:
        return self._with_values(abs(self._csr.data))

    @overload
    def __matmul__(self, other: OnHost) -> np.ndarray: ...
    @overload
    def __matmul__(self, other: InKind) -> InKind: ...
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
