"""Run both examples. Given a file that is not there, save the answers in it; otherwise compare with it."""

import sys
from pathlib import Path

import finite_elements
import grid
import numpy as np
from mpi4py import MPI
from petsc4py import PETSc

import sparsefield as sf


def whole(vector):
    return np.concatenate(MPI.COMM_WORLD.allgather(vector.array))


sf.init(arch=sf.cpu, default_fp=sf.f64, cpu_max_num_threads=1)
distributed, u, error = finite_elements.solve(MPI.COMM_WORLD)
assert error < 1 / finite_elements.CELLS**2, error
heat, error = grid.simulate()
assert error < 1e-12, error

builder = sf.linalg.SparseMatrixBuilder(finite_elements.SIDE**2, dtype=sf.f64)
finite_elements.assemble(builder, 0, finite_elements.CELLS)
A = builder.build()
for matrix in (distributed, A.to_petsc()):
    assert abs(sf.linalg.SparseMatrix.from_petsc(matrix) - A).sum() == 0

# Only the first rank adds anything, and only the last owns rows.
rank, ranks = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
builder = sf.linalg.SparseMatrixBuilder(2, 3, dtype=sf.f32)
if rank == 0:
    builder.add_triplets([1, 1, 0], [2, 2, 0], [1, 2, 4])
lopsided = builder.build_petsc(local_size=(2, 3) if rank == ranks - 1 else 0)
assert sf.linalg.SparseMatrix.from_petsc(lopsided).toarray().tolist() == [[4, 0, 0], [0, 0, 3]]
assert lopsided.getLocalSize()[0] == 2 * (rank == ranks - 1) and builder.build().nnz == 0

answers, saved = {"potential": whole(u), "heat": whole(heat)}, Path(sys.argv[1])
if rank == 0 and saved.exists():
    for name, expected in np.load(saved).items():
        gap = abs(answers[name] - expected).max()
        assert gap < 1e-10, f"the {name} differs by {gap}"
        print(f"the {name} differs from the first run's by {gap:.1e}")
elif rank == 0:
    np.savez(saved, **answers)
PETSc.Sys.Print(f"both examples are right on {ranks} rank(s)")
