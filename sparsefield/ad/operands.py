"""The gradients of the vectors and matrices that linear algebra takes and gives, as arrays on the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.ad.calls import gradient_of
from sparsefield.ad.recorder import Recorder
from sparsefield.ad.transform.activity import GradientError
from sparsefield.fields.field import Field
from sparsefield.fields.ndarray import Ndarray
from sparsefield.linalg.csr.storage import array_module, move
from sparsefield.linalg.matrix import SparseMatrix, as_csr
from sparsefield.linalg.operands import plain_array
from sparsefield.tracing.buffers import buffer_of, is_array


def on_host(given: Any) -> np.ndarray:
    return np.array(move(plain_array(given, "the operand"), on_device=False))


def gradient(tape: Recorder, given: Any) -> Any:
    """The array with the gradient of a vector or of a matrix's entries, or None."""
    if isinstance(given, SparseMatrix):
        given = given._csr.data
    if isinstance(given, Field) or not is_array(given):
        return None
    return gradient_of(buffer_of(given.array if isinstance(given, Ndarray) else given, "it"), tape.gradients)


def has_gradient(tape: Recorder, given: Any) -> bool:
    if isinstance(given, list | tuple):
        return any(has_gradient(tape, item) for item in given)
    if isinstance(given, Field):
        return any("grad" in c.partners and c.partners["grad"].node for c in given.components)
    if getattr(given, "requires_grad", False):
        return True
    return gradient(tape, given) is not None or id(given) in tape.solvers


def follow(tape: Recorder, result: Any) -> Any:
    """Give a gradient to a new vector or matrix, and return its array."""
    if isinstance(result, Ndarray):
        result._give_grad()
        return gradient(tape, result)
    if (found := gradient(tape, result)) is None:
        array = result._csr.data if isinstance(result, SparseMatrix) else result
        found = array_module(not isinstance(array, np.ndarray)).zeros_like(array)
        tape.gradients[buffer_of(array, "it").address] = array, found
    return found


def require_ndarray(given: Any, name: str) -> None:
    if not isinstance(given, Ndarray):
        raise GradientError(
            f"on a tape {name} must be an sf.ndarray, so that the result is one and has a gradient, "
            f"not {type(given).__name__}; call it inside an sf.ad.no_grad function if none is wanted"
        )


def accumulate(target: Any, change: np.ndarray) -> None:
    if target is not None:
        target += move(np.asarray(change, target.dtype), not isinstance(target, np.ndarray)).reshape(
            target.shape
        )


class Entries:
    """A matrix as it is now, and the gradient of its stored entries if it has one."""

    def __init__(self, tape: Recorder, matrix: Any) -> None:
        self.values = as_csr(matrix).to_scipy().copy()
        self.gradient = gradient(tape, matrix) if isinstance(matrix, SparseMatrix) else None

    @property
    def rows(self) -> np.ndarray:
        return np.repeat(np.arange(self.values.shape[0]), np.diff(self.values.indptr))

    def as_matrix(self) -> Any:
        """The gradient, as a SciPy matrix."""
        values = self.values
        return type(values)((on_host(self.gradient), values.indices, values.indptr), values.shape)

    def add(self, change: Any) -> None:
        """Add those entries of a SciPy matrix that this one stores."""
        if self.gradient is not None and self.values.nnz:
            accumulate(self.gradient, change.tocsr()[self.rows, self.values.indices])

    def add_outer(self, left: np.ndarray, right: np.ndarray, is_mirrored: bool = False) -> None:
        """Add `left @ right.T`. With `is_mirrored`, a lower triangle alone stands for both."""
        if self.gradient is None:
            return
        rows, columns = self.rows, self.values.indices
        left, right = (
            side.reshape(count, -1) for side, count in zip((left, right), self.values.shape, strict=True)
        )
        change = np.einsum("ij,ij->i", left[rows], right[columns])
        if is_mirrored and (columns <= rows).all():
            change += np.einsum("ij,ij->i", left[columns], right[rows]) * (columns < rows)
        accumulate(self.gradient, change)
