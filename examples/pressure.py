"""The pressure that makes a flow incompressible, solved only where there is liquid.

Drops fill a small part of a large sparse grid. Their cells are numbered, a kernel assembles the
Laplacian over those numbers, and the solution is scattered back. Pressure is zero in the air.
`velocity[I][d]` is on the face between cell I and the cell before it along axis d.
"""

import sys

import numpy as np

import sparsefield as sf

BLOCK = 8
DROPS = [(0.3, 0.32, 0.16), (0.5, 0.45, 0.1), (0.74, 0.72, 0.12), (0.25, 0.78, 0.05)]


@sf.data_oriented
class Liquid:
    def __init__(self, size):
        self.size = size
        self.pressure, self.divergence = sf.field(float), sf.field(float)
        sf.root.pointer(sf.ij, size // BLOCK).bitmasked(sf.ij, BLOCK).place(self.pressure, self.divergence)
        self.velocity = sf.Vector.field(2, float)
        sf.root.pointer(sf.ij, size // BLOCK).dense(sf.ij, BLOCK).place(self.velocity)

    @sf.jit
    def add_drop(self, x: float, y: float, radius: float):
        """A disc of liquid in a flow that swirls and squeezes."""
        for I in sf.grouped(sf.ndrange(self.size, self.size)):
            if ((I + 0.5) / self.size - [x, y]).norm() < radius:
                self.pressure[I] = 0
                for d in sf.static(range(2)):
                    for face in sf.static((I, I + sf.Vector.unit(2, d))):
                        self.velocity[face][d] = sf.sin((9 * face[d] + 5 * face[1 - d]) / self.size)

    @sf.jit
    def measure_divergence(self):
        for i, j in self.divergence:
            outflow = self.velocity[i + 1, j].x + self.velocity[i, j + 1].y
            self.divergence[i, j] = outflow - self.velocity[i, j].sum()

    @sf.jit
    def assemble(self, A, unknowns):
        for i, j in self.pressure:
            row = unknowns[i, j]
            A[row, row] += 4
            for di, dj in sf.static(((-1, 0), (1, 0), (0, -1), (0, 1))):
                if unknowns[i + di, j + dj] >= 0:
                    A[row, unknowns[i + di, j + dj]] -= 1

    @sf.jit
    def subtract_gradient(self):
        for i, j in self.velocity:
            if i > 0 and j > 0:
                self.velocity[i, j] -= self.pressure[i, j] - sf.Vector(
                    [self.pressure[i - 1, j], self.pressure[i, j - 1]]
                )

    def project(self):
        """Remove the divergence. Returns the unknowns and the solver's result."""
        unknowns = sf.linalg.Unknowns(self.pressure)
        builder = sf.linalg.SparseMatrixBuilder(len(unknowns), len(unknowns), 5 * len(unknowns), dtype=float)
        self.assemble(builder, unknowns)
        self.measure_divergence()
        result = sf.linalg.cg(builder.build(), -unknowns.gather(self.divergence), M="ichol")
        unknowns.scatter(result.x, self.pressure)
        self.subtract_gradient()
        return unknowns, result

    def largest_divergence(self):
        self.measure_divergence()
        return abs(self.divergence.to_sparse()[1]).max()


def main(path="pressure.png", size=1024):
    from matplotlib.figure import Figure

    sf.init(arch=sf.cpu, default_fp=sf.f64)
    liquid = Liquid(size)
    for drop in DROPS:
        liquid.add_drop(*drop)
    before = liquid.largest_divergence()
    unknowns, result = liquid.project()
    print(
        f"{len(unknowns)} unknowns, {len(unknowns) / size**2:.0%} of the grid; {result.iterations} iterations"
    )
    print(f"largest divergence {before:.1e} before, {liquid.largest_divergence():.1e} after")

    image = np.full((size, size), np.nan)
    image[tuple(unknowns.indices.T)] = result.x
    figure = Figure(figsize=(6, 5), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(image.T, origin="lower"))
    axes.set_title("Pressure in the liquid's cells")
    figure.savefig(path, dpi=110)
    print(f"saved {path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
