"""Poisson's equation on triangles, over MPI: each rank assembles its own elements, and PETSc solves.

    mpiexec -n 2 python examples/petsc/finite_elements.py -ksp_monitor

It solves -Δu = 2π² sin(πx) sin(πy) on the unit square, with u = 0 on the edge.
"""

import sys

import numpy as np
import petsc4py

import sparsefield as sf

petsc4py.init(sys.argv)
from petsc4py import PETSc  # noqa: E402

CELLS = 128
SIDE = CELLS - 1  # inner nodes on a line; only they are unknowns
# Of a right triangle whose first corner is the right angle.
STIFFNESS = ((1.0, -0.5, -0.5), (-0.5, 0.5, 0.0), (-0.5, 0.0, 0.5))


@sf.func
def unknown(i, j):
    return (i - 1) * SIDE + j - 1 if 0 < i < CELLS and 0 < j < CELLS else -1


@sf.jit
def assemble(A, begin: int, end: int):
    for i, j, half in sf.ndrange((begin, end), CELLS, 2):
        other = 1 - half
        nodes = sf.Vector(
            [unknown(i + half, j + half), unknown(i + other, j + half), unknown(i + half, j + other)]
        )
        for a, b in sf.static(sf.ndrange(3, 3)):
            if nodes[a] >= 0 and nodes[b] >= 0:
                A[nodes[a], nodes[b]] += STIFFNESS[a][b]


def solve(comm=PETSc.COMM_WORLD):
    """The distributed matrix and solution, and the largest error."""
    builder = sf.linalg.SparseMatrixBuilder(SIDE**2, dtype=sf.f64)
    assemble(builder, CELLS * comm.rank // comm.size, CELLS * (comm.rank + 1) // comm.size)
    A = builder.build_petsc(comm)

    u, load = A.createVecs()
    i, j = divmod(np.arange(*A.getOwnershipRange()), SIDE)
    exact = np.sin(np.pi * (i + 1) / CELLS) * np.sin(np.pi * (j + 1) / CELLS)
    load.array[:] = 2 * np.pi**2 * exact / CELLS**2

    solver = PETSc.KSP().create(comm)
    solver.setOperators(A)
    solver.setType("cg")
    solver.getPC().setType("gamg")
    solver.setTolerances(rtol=1e-12)
    solver.setFromOptions()
    solver.solve(load, u)

    error = u.copy()
    error.array[:] -= exact
    return A, u, error.norm(PETSc.NormType.INFINITY)


if __name__ == "__main__":
    sf.init(arch=sf.cpu, default_fp=sf.f64, cpu_max_num_threads=1)
    PETSc.Sys.Print(f"largest error {solve()[2]:.3e} on {PETSc.COMM_WORLD.size} ranks")
