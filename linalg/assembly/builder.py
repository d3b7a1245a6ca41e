"""The collector of triplets that kernels fill."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from sparsefield.fields.recorded import recorded
from sparsefield.fields.triplets import Triplets
from sparsefield.linalg.assembly import device_compress, runs
from sparsefield.linalg.assembly.reassembly import Assembler
from sparsefield.linalg.csr.storage import array_module, checked_shape, float_type, move
from sparsefield.linalg.matrix import SparseMatrix, check_storage_format
from sparsefield.linalg.operands import plain_array
from sparsefield.runtime.backend import launching


class SparseMatrixBuilder(Triplets):
    """Collects `A[i, j] += v`, `A[i, j] -= v` and `A.add_block(i, j, matrix)` from kernels.
    With two vectors of indices, `add_block(rows, cols, H)` adds `H[a, b]` at `(rows[a], cols[b])`.

    `max_num_triplets` is a hint on the CPU, where the builder grows, and a limit on CUDA. `dtype` is
    `default_fp` unless given.
    """

    def __init__(
        self,
        num_rows: int,
        num_cols: int | None = None,
        max_num_triplets: int = 0,
        dtype: Any = None,
        storage_format: str = "col_major",
    ) -> None:
        check_storage_format(storage_format)
        if max_num_triplets < 0:
            raise ValueError(f"max_num_triplets cannot be negative, and is {max_num_triplets}")
        self.num_rows, self.num_cols = checked_shape(num_rows, num_cols)
        self.max_num_triplets = int(max_num_triplets)
        super().__init__(self.num_rows, self.num_cols, self.max_num_triplets, float_type(dtype))
        self._assembler, self._compressor = Assembler(), device_compress.Compressor()

    @recorded("add_triplets")
    def add_triplets(self, rows: Any, cols: Any, values: Any) -> None:
        """`A[rows[k], cols[k]] += values[k]` for every k. The three arrays are broadcast together."""
        parts = zip((rows, cols, values), ("rows", "cols", "values"), strict=True)
        arrays = [move(plain_array(part, name), self.on_device) for part, name in parts]
        arrays = array_module(self.on_device).broadcast_arrays(*arrays)
        self.extend(*(array.ravel() for array in arrays))

    @recorded("build")
    def build(self, dtype: Any = None) -> SparseMatrix:
        """The matrix of the triplets, with duplicates summed. The builder is empty afterwards."""
        wanted = self.dtype if dtype is None else float_type(dtype)
        if self.on_device:
            csr = self._compressor(self)
            self.clear()
            return SparseMatrix._of(csr.astype(wanted.dtype))
        with launching:
            return SparseMatrix._of(self._assembler.build(self).astype(wanted.dtype), pattern="borrowed")

    @recorded("opaque")
    def build_petsc(self, comm: Any = None, *, local_size: int | tuple[int, int] | None = None) -> Any:
        """One PETSc `Mat` of every rank's triplets, which have global indices. Each rank of `comm` calls it.

        `comm` is PETSc's or mpi4py's, and by default the world. `local_size` is how many rows and columns
        this rank is to own; by default PETSc deals them out evenly. The builder is empty afterwards.
        """
        from sparsefield.linalg import petsc

        matrix = petsc.assemble(self._host_triplets(), self.shape, local_size, comm)
        self.clear()
        return matrix

    def print_triplets(self) -> None:
        """Print the triplets in the order that `build` sums them, and keep them."""
        rows, cols, values = self._host_triplets()
        print(f"n={self.num_rows}, m={self.num_cols}, num_triplets={len(rows)} (max={self.max_num_triplets})")
        for row, col, value in zip(rows, cols, values, strict=True):
            print(f"[{row}, {col}] = {value!s}")

    def _host_triplets(self) -> tuple[Any, ...]:
        if self.on_device:
            parts = [move(part, on_device=False) for part in self.device_triplets()]
            return tuple(part[parts[0] >= 0] for part in parts)
        size = self.record.itemsize
        whole = runs.whole(self._run_table(), self.record)
        content = b"".join(ctypes.string_at(address, count * size) for address, count in whole.runs.tolist())
        records = np.frombuffer(content, self.record)
        return records["row"], records["col"], records["value"]

    def __repr__(self) -> str:
        return f"<SparseMatrixBuilder {self.num_rows} x {self.num_cols}, {self.dtype}>"
