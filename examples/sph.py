"""A dam breaks: weakly compressible smoothed-particle hydrodynamics, with neighbours from cell lists."""

import math
import sys

import numpy as np

import sparsefield as sf

GRAVITY, SOUND_SPEED = 9.8, 30.0


@sf.data_oriented
class Water:
    """Water of rest density 1 in the unit box. It starts as a block in the lower left corner."""

    def __init__(self, width, height, spacing, viscosity=0.05):
        lattice = np.indices((round(width / spacing), round(height / spacing))).reshape(2, -1).T
        self.spacing, self.reach, self.viscosity = spacing, 2.6 * spacing, viscosity
        self.cells, self.dt = int(1 / self.reach), 0.3 * spacing / SOUND_SPEED
        self.x, self.v, self.acceleration = (sf.Vector.field(2, float, len(lattice)) for _ in range(3))
        self.density, self.pressure = (sf.field(float, len(lattice)) for _ in range(2))
        self.members = sf.field(sf.i32)
        sf.root.dense(sf.ij, self.cells).dynamic(sf.k, 256, chunk_size=16).place(self.members)
        self.x.from_numpy(((lattice + 0.5) * spacing).astype(np.float32))

    @sf.func
    def cell(self, p):
        return sf.math.clamp(int(self.x[p] * self.cells), 0, self.cells - 1)

    @sf.func
    def weight(self, r):
        """Wendland's kernel times a particle's mass, and its derivative over r."""
        q, scale = r / self.reach, 7 / math.pi * (self.spacing / self.reach) ** 2
        return scale * (1 - q) ** 4 * (1 + 4 * q), -20 * scale / self.reach**2 * (1 - q) ** 3

    @sf.func
    def over_neighbours(self, p, term: sf.template(), total):
        """`total` plus the sum of term(p, q, x[p] - x[q]) over the particles q within reach of p."""
        low, high = max(self.cell(p) - 1, 0), min(self.cell(p) + 2, self.cells)
        for i, j in sf.ndrange((low.x, high.x), (low.y, high.y)):
            for k in range(self.members[i, j].length()):
                q = self.members[i, j, k]
                apart = self.x[p] - self.x[q]
                if apart.norm_sqr() < self.reach**2:
                    total += term(p, q, apart)
        return total

    @sf.func
    def mass_near(self, p, q, apart):
        return self.weight(apart.norm())[0]

    @sf.func
    def push(self, p, q, apart):
        pressure = self.pressure[p] / self.density[p] ** 2 + self.pressure[q] / self.density[q] ** 2
        closing = (self.v[p] - self.v[q]).dot(apart) / (apart.norm_sqr() + 0.01 * self.spacing**2)
        friction = self.viscosity * SOUND_SPEED * self.spacing * closing
        return (friction - pressure) * self.weight(apart.norm())[1] * apart

    @sf.jit
    def step(self):
        for i, j in sf.ndrange(self.cells, self.cells):
            self.members[i, j].deactivate()
        for p in self.x:
            i, j = self.cell(p)
            self.members[i, j].append(p)
        for p in self.x:
            self.density[p] = self.over_neighbours(p, self.mass_near, 0.0)
            self.pressure[p] = SOUND_SPEED**2 * max(self.density[p] - 1, 0)
        for p in self.x:
            # The walls are springs that begin half a spacing inside the box.
            depth = sf.math.clamp(self.x[p], self.spacing / 2, 1 - self.spacing / 2) - self.x[p]
            outside = (SOUND_SPEED / self.spacing) ** 2 * depth - sf.Vector([0, GRAVITY])
            self.acceleration[p] = self.over_neighbours(p, self.push, outside)
        for p in self.x:
            self.v[p] += self.dt * self.acceleration[p]
            self.x[p] += self.dt * self.v[p]

    def advance(self, seconds):
        for _ in range(round(seconds / self.dt)):
            self.step()


def main(path="sph.png", spacing=0.01, interval=0.17):
    from matplotlib.figure import Figure

    sf.init(arch=sf.cpu)
    water = Water(0.3, 0.55, spacing)
    figure = Figure(figsize=(13, 3.3), layout="constrained")
    panels = figure.subplots(1, 4, sharey=True, subplot_kw={"aspect": 1, "xlim": (0, 1), "ylim": (0, 1)})
    for frame, axes in enumerate(panels):
        water.advance(interval if frame else 0)
        speed = np.linalg.norm(water.v.to_numpy(), axis=1)
        dots = axes.scatter(*water.x.to_numpy().T, c=speed, s=5, vmin=0, vmax=3.5, linewidths=0)
        axes.set_title(f"t = {frame * interval:.2f} s")
    figure.colorbar(dots, ax=panels, label="speed, m/s")
    figure.savefig(path, dpi=110)
    print(f"saved {path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
