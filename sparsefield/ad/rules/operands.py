"""The vectors and matrices that linear algebra takes and gives. Their derivatives are worked on the host."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from sparsefield.ad.books import Books
from sparsefield.ad.ledger import is_tensor, memory_of
from sparsefield.ad.nests import mapped
from sparsefield.ad.rules.table import Call
from sparsefield.ad.slots import Slot, Term, fitted
from sparsefield.ad.traced import joined, traced
from sparsefield.fields.ndarray import Ndarray
from sparsefield.fields.protocols import is_field
from sparsefield.linalg.csr.storage import move
from sparsefield.linalg.csr.triangles import mirrored, stands_for_symmetric
from sparsefield.linalg.matrix import SparseMatrix, as_csr
from sparsefield.linalg.operands import plain_array


def without_tensors(call: Call) -> Call:
    """With each tensor's memory in its place."""
    given = mapped(lambda thing: memory_of(thing).source if is_tensor(thing) else thing, call[1:])
    return Call(call.function, *given)


def on_host(given: Any, rows: int = -1) -> np.ndarray:
    array = memory_of(given).source if is_tensor(given) else plain_array(given, "the operand", rows)
    return np.array(move(array, on_device=False))


def _one_slot(tape: Books, thing: Any) -> Slot | None:
    terms = tape.incoming(thing)
    if len(terms) == 1 and terms[0].source and terms[0].source.shape is not None:
        return terms[0].source
    return tape.temporary(memory_of(thing).shape, terms) if terms else None


def vector(tape: Books, given: Any, rows: int = -1) -> Slot | None:
    """The slot of an array, a field, a tensor, a list or a number."""
    with tape.switched(tape.local.mode, is_busy=False):
        given = plain_array(given, "the operand", rows) if is_field(given) else joined(given)
    return (
        None
        if isinstance(given, list | tuple | range) or type(given) in (int, float)
        else _one_slot(tape, given)
    )


def given_back(tape: Books, result: Any, like: Any, terms: Sequence[Term]) -> Any:
    """A new vector as the user gets it: a tensor for a tensor, and otherwise as it is without a tape."""
    has_derivative = any(term.source for term in terms)
    if is_tensor(like) and (has_derivative or tape.gives_tensors):
        result = import_module("torch").from_dlpack(result).to(like.device, copy=True)
    if isinstance(result, Ndarray) and has_derivative and tape.ledger.takes_own:
        result._give_grad()
    return traced(tape, result, terms)


class Entries:
    """A matrix as it is now, and the slot of its stored entries.

    Where a symmetric one is wanted and it is a lower triangle, that `is_mirrored`.
    """

    def __init__(self, tape: Books, matrix: Any, is_symmetric: bool = False) -> None:
        self._csr = csr = as_csr(matrix)
        is_foreign = not isinstance(matrix, SparseMatrix) or matrix._pattern == "shared"
        self.source = _one_slot(tape, csr.data) if is_foreign else tape.source(csr.data)
        self._is_symmetric = is_symmetric

    def keep(self) -> Entries:
        """Copy the values, which a derivative is going to need."""
        csr, self._csr = self._csr, None  # type: ignore[assignment]
        self.is_mirrored = self._is_symmetric and stands_for_symmetric(csr)
        self.stored = csr.to_scipy().copy()
        self.values = mirrored(csr).to_scipy() if self.is_mirrored else self.stored
        self.rows = np.repeat(np.arange(csr.shape[0]), np.diff(self.stored.indptr))
        self.columns = self.stored.indices
        return self

    def matrix_of(self, entries: np.ndarray) -> Any:
        """A SciPy matrix with other entries in this pattern."""
        stored = self.stored
        found = type(stored)(
            (np.array(fitted(entries, (stored.nnz,))), stored.indices, stored.indptr), stored.shape
        )
        if not self.is_mirrored:
            return found
        tril = import_module("scipy.sparse").tril
        return tril(found) + tril(found, -1).T

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where each of these entries is stored, or -1."""
        keys = np.append(self.rows * self.stored.shape[1] + self.columns, np.iinfo(np.int64).max)
        wanted = np.asarray(rows, np.int64) * self.stored.shape[1] + columns
        found = np.searchsorted(keys, wanted)
        return np.where(keys[found] == wanted, found, -1)

    def sampled(self, matrix: Any) -> np.ndarray:
        """Those entries of a SciPy matrix that this one stores."""
        return np.asarray(matrix.tocsr()[self.rows, self.columns]).ravel() if len(self.rows) else np.zeros(0)

    def times(self, right: np.ndarray, sign: Any = 1) -> Term:
        """The term of `sign * (self @ right)` by the entries."""
        right = right.reshape(self.stored.shape[1], -1)

        def pull(change: np.ndarray) -> np.ndarray:
            left, rows, columns = change.reshape(self.stored.shape[0], -1) * sign, self.rows, self.columns
            found: np.ndarray = np.einsum("ij,ij->i", left[rows], right[columns])
            if self.is_mirrored:
                found += np.einsum("ij,ij->i", left[columns], right[rows]) * (columns < rows)
                found *= columns <= rows
            return found

        return Term(self.source, lambda change: sign * (self.matrix_of(change) @ right), pull)

    def applied(self, source: Slot | None, shape: tuple[int, ...], sign: Any = 1) -> Term:
        """The term of `sign * (self @ x)` by an x of this shape."""
        rows, columns = self.stored.shape
        return Term(
            source,
            lambda change: sign * (self.values @ fitted(change, shape).reshape(columns, -1)),
            lambda change: self.values.T @ (change.reshape(rows, -1) * sign),
        )
