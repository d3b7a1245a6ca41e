"""Two elastic blocks collide: the material point method (MLS-MPM) on a sparse grid.

Particles carry the material. Each step scatters them to the grid, which exists only where they are, moves the
grid's nodes, and gathers the motion back.
"""

import sys

import numpy as np

import sparsefield as sf

CELLS, BLOCK, DT = 128, 8, 1e-4
MU, LAMBDA = 150.0, 150.0  # Lamé parameters, per unit density
WALL = 3


@sf.data_oriented
class Solid:
    def __init__(self, positions, velocities, gravity):
        self.gravity = gravity
        self.x, self.v = (sf.Vector.field(2, float, len(positions)) for _ in range(2))
        self.C, self.F = (sf.Matrix.field(2, 2, float, len(positions)) for _ in range(2))
        self.mass, self.momentum = sf.field(float), sf.Vector.field(2, float)
        self.blocks = sf.root.pointer(sf.ij, CELLS // BLOCK)
        self.blocks.dense(sf.ij, BLOCK).place(self.mass, self.momentum)
        self.x.from_numpy(positions)
        self.v.from_numpy(velocities)
        self.F.from_numpy(np.tile(np.eye(2, dtype=np.float32), (len(positions), 1, 1)))

    @sf.func
    def stencil(self, p):
        """The first of a particle's 3x3 nodes, its distance from it in cells, and the spline weights."""
        corner = int(self.x[p] * CELLS - 0.5)
        t = self.x[p] * CELLS - corner
        return corner, t, sf.Matrix.rows([0.5 * (1.5 - t) ** 2, 0.75 - (t - 1) ** 2, 0.5 * (t - 0.5) ** 2])

    @sf.jit
    def transfer(self):
        for p in self.x:
            F = self.F[p] + DT * self.C[p] @ self.F[p]
            self.F[p] = F
            R, _ = sf.polar_decompose(F)
            J = F.determinant()
            stress = 2 * MU * (F - R) @ F.transpose() + sf.Matrix.diag(2, LAMBDA * J * (J - 1))
            affine = self.C[p] - 4 * DT * CELLS**2 * stress
            corner, t, w = self.stencil(p)
            for d in sf.static(sf.grouped(sf.ndrange(3, 3))):
                weight = w[d[0], 0] * w[d[1], 1]
                self.mass[corner + d] += weight
                self.momentum[corner + d] += weight * (self.v[p] + affine @ (d - t) / CELLS)
        for node in sf.grouped(self.mass):
            if self.mass[node] > 0:
                v = self.momentum[node] / self.mass[node] - DT * sf.Vector([0, self.gravity])
                into_wall = (node < WALL) & (v < 0) | (node > CELLS - WALL) & (v > 0)
                self.momentum[node] = self.mass[node] * sf.select(into_wall, 0, v)
        for p in self.x:
            corner, t, w = self.stencil(p)
            v, C = sf.Vector.zero(float, 2), sf.Matrix.zero(float, 2, 2)
            for d in sf.static(sf.grouped(sf.ndrange(3, 3))):
                share = (
                    w[d[0], 0] * w[d[1], 1] * self.momentum[corner + d] / max(self.mass[corner + d], 1e-20)
                )
                v += share
                C += 4 * CELLS * share.outer_product(d - t)
            self.v[p], self.C[p] = v, C
            self.x[p] += DT * v

    def advance(self, steps):
        for _ in range(steps):
            self.blocks.deactivate_all()
            self.transfer()


def two_blocks(side=40, gravity=9.8):
    """Two squares of side x side particles, four to a cell, thrown at each other."""
    square = np.indices((side, side)).reshape(2, -1).T / (2 * CELLS)
    positions = np.concatenate([square + (0.25, 0.45), square + (0.55, 0.53)])
    velocities = np.repeat([(3.0, 0.0), (-2.0, 0.0)], side * side, axis=0)
    return Solid(positions.astype(np.float32), velocities.astype(np.float32), gravity)


def main(path="mpm.png", steps=(1, 380, 700, 1500)):
    from matplotlib.figure import Figure

    sf.init(arch=sf.cpu)
    solid, elapsed = two_blocks(), 0
    figure = Figure(figsize=(3.2 * len(steps), 3.6), layout="constrained")
    figure.suptitle("Particles, over the grid blocks that hold mass")
    for axes, count in zip(figure.subplots(1, len(steps), sharey=True), steps, strict=True):
        solid.advance(count)
        elapsed += count * DT
        x, mass = solid.x.to_numpy(), solid.mass.to_numpy()
        used = mass.reshape(CELLS // BLOCK, BLOCK, -1, BLOCK).any(axis=(1, 3))
        axes.imshow(used.T, origin="lower", extent=(0, 1, 0, 1), cmap="Greys", vmin=0, vmax=5)
        axes.scatter(*x.T, c=np.repeat(["tab:blue", "tab:orange"], len(x) // 2), s=1.5, linewidths=0)
        axes.set_title(f"t = {elapsed:.3f}")
    figure.savefig(path, dpi=110)
    print(f"saved {path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
