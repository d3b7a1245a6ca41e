"""A stiff cloth falls from two corners, stepped by backward Euler at 60 steps a second.

Each step assembles and solves (M + h² K) v' = M v + h f. The pattern never changes, so the solver
orders the unknowns once.
"""

import sys
import time

import numpy as np

import sparsefield as sf

STEP, GRAVITY, DRAG = 1 / 60, 9.8, 1.5
STIFFNESS = 400.0  # Of each spring, for a cloth of side 1 and mass 1.


def springs(side):
    """Pairs of points along the threads and across both diagonals."""
    ids = np.arange(side * side, dtype=np.int32).reshape(side, side)
    pairs = [
        (ids[:-1], ids[1:]),
        (ids[:, :-1], ids[:, 1:]),
        (ids[:-1, :-1], ids[1:, 1:]),
        (ids[1:, :-1], ids[:-1, 1:]),
    ]
    return np.concatenate([np.stack([a.ravel(), b.ravel()], axis=1) for a, b in pairs])


@sf.data_oriented
class Cloth:
    def __init__(self, side):
        self.side, self.count, self.mass = side, side * side, 1 / side**2
        self.x, self.v, self.momentum = (sf.Vector.field(3, float, self.count) for _ in range(3))
        u, w = np.indices((side, side)).reshape(2, -1) / (side - 1)
        flat, pairs = np.stack([u, w, np.zeros_like(u)], axis=1), springs(side)
        self.x.from_numpy(flat)
        self.ends, self.rest = sf.Vector.field(2, int, len(pairs)), sf.field(float, len(pairs))
        self.ends.from_numpy(pairs)
        self.rest.from_numpy(np.linalg.norm(flat[pairs[:, 0]] - flat[pairs[:, 1]], axis=1))
        triplets = 9 * (self.count + 4 * len(pairs))
        self.builder = sf.linalg.SparseMatrixBuilder(3 * self.count, 3 * self.count, triplets, dtype=float)
        self.solver = sf.linalg.SparseSolver(solver_type="LLT")

    @sf.func
    def is_free(self, i):
        return i != 0 and i != self.side - 1

    @sf.jit
    def assemble(self, A):
        for i in self.x:
            A.add_block(3 * i, 3 * i, self.mass * (1 + STEP * DRAG) * sf.Matrix.identity(float, 3))
            self.momentum[i] = self.mass * (self.v[i] - [0, 0, STEP * GRAVITY]) * self.is_free(i)
        for s in self.rest:
            d = self.x[self.ends[s][1]] - self.x[self.ends[s][0]]
            along, strain = d.outer_product(d) / d.norm_sqr(), 1 - self.rest[s] / d.norm()
            # A compressed spring's sideways stiffness is negative; without it the matrix stays definite.
            K = STEP**2 * STIFFNESS * (along + max(strain, 0) * (sf.Matrix.identity(float, 3) - along))
            for end in sf.static(range(2)):
                i, j = self.ends[s][end], self.ends[s][1 - end]
                if self.is_free(i):
                    self.momentum[i] += (1 - 2 * end) * STEP * STIFFNESS * strain * d
                    A.add_block(3 * i, 3 * i, K)
                    if self.is_free(j):
                        A.add_block(3 * i, 3 * j, -K)

    @sf.jit
    def move(self, velocity):
        for i in self.x:
            self.v[i] = [velocity[3 * i + d] for d in sf.static(range(3))]
            self.x[i] += STEP * self.v[i]

    def step(self):
        self.assemble(self.builder)
        self.solver.compute(self.builder.build())
        self.move(self.solver.solve(self.momentum))


def main(path="cloth.png", side=40):
    from matplotlib.figure import Figure

    sf.init(arch=sf.cpu, default_fp=sf.f64)
    cloth, steps = Cloth(side), 0
    figure = Figure(figsize=(13, 3.7), layout="constrained")
    for axes, until in zip(
        figure.subplots(1, 4, subplot_kw={"projection": "3d"}), (12, 24, 40, 120), strict=True
    ):
        start = time.perf_counter()
        for _ in range(until - steps):
            cloth.step()
        print(
            f"t = {until * STEP:.2f} s: {(time.perf_counter() - start) / (until - steps) * 1e3:.1f} ms a step"
        )
        steps = until
        axes.plot_surface(
            *cloth.x.to_numpy().T.reshape(3, side, side), color="tomato", rcount=side, ccount=side
        )
        axes.set(xlim=(-0.8, 1), ylim=(0, 1), zlim=(-1.2, 0), title=f"t = {until * STEP:.2f} s")
    figure.savefig(path, dpi=110)
    print(f"saved {path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
