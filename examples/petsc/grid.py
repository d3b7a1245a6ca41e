"""Heat on a periodic grid that PETSc's DMDA splits among the ranks. Kernels work in PETSc's own memory.

mpiexec -n 2 python examples/petsc/grid.py
"""

import math
import sys

import petsc4py

import sparsefield as sf

petsc4py.init(sys.argv)
from petsc4py import PETSc  # noqa: E402

SIDE, STEPS, RATE = 96, 200, 0.2
WAVE = 2 * math.pi / SIDE


@sf.jit
def start(u, x0: int, y0: int):
    for y, x in u:
        u[y, x] = sf.sin(WAVE * (x0 + x)) * sf.cos(2 * WAVE * (y0 + y))


@sf.jit
def diffuse(u, old):
    """`old` has one more cell on every side: the neighbours' ghosts."""
    for y, x in u:
        around = old[y, x + 1] + old[y + 2, x + 1] + old[y + 1, x] + old[y + 1, x + 2]
        u[y, x] = (1 - 4 * RATE) * old[y + 1, x + 1] + RATE * around


def simulate(comm=PETSc.COMM_WORLD):
    """The distributed result in the grid's own order, and its largest error."""
    grid = PETSc.DMDA().create((SIDE, SIDE), boundary_type=("periodic",) * 2, stencil_width=1, comm=comm)
    (x0, y0), (width, height) = grid.getCorners()
    owned, ghosted = grid.createGlobalVec(), grid.createLocalVec()
    with owned as u:
        start(u.reshape(height, width), x0, y0)
    error = owned.copy()
    for _ in range(STEPS):
        grid.globalToLocal(owned, ghosted)
        with owned as u, ghosted as old:
            diffuse(u.reshape(height, width), old.reshape(height + 2, width + 2))

    # The first state is an eigenvector of the step.
    error.aypx(-((1 - 2 * RATE * (2 - math.cos(WAVE) - math.cos(2 * WAVE))) ** STEPS), owned)
    natural = grid.createNaturalVec()
    grid.globalToNatural(owned, natural)
    return natural, error.norm(PETSc.NormType.INFINITY)


if __name__ == "__main__":
    sf.init(arch=sf.cpu, default_fp=sf.f64, cpu_max_num_threads=1)
    PETSc.Sys.Print(f"largest error {simulate()[1]:.3e} on {PETSc.COMM_WORLD.size} ranks")
