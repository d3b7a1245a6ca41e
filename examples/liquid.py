"""A dam breaks: a FLIP liquid on a sparse grid, with a surface, frames for ParaView and a restart.

    python examples/liquid.py [FOLDER] [FRAMES]

Stop it and run it again, and it goes on from its last frame. Lengths are in cells, and cell I has its middle
at I. `flow[d][I]` is the velocity through the face between cell I and the cell before it along axis d.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

import sparsefield as sf

BLOCK, WALL = 4, 2  # The walls are WALL cells thick.
FRAME, FLIP = 1 / 30, 0.95
PER_CELL, CROWDED = 8, 1.1  # Particles in a cell, and the density above which they are moved apart.
AXES = np.eye(3, dtype=int).tolist()


@sf.data_oriented
class Liquid:
    def __init__(self, size):
        self.size, self.gravity = size, 9.81 * size / 2  # The tank is 2 m long.
        column = np.argwhere(np.ones((size * 2 // 3, size, size * 5 // 4))) / 2 + WALL - 0.25
        column += np.random.default_rng(0).uniform(-0.2, 0.2, column.shape)
        self.position, self.velocity = (sf.Vector.field(3, float, len(column)) for _ in range(2))
        self.position.from_numpy(column)

        self.flow, self.change, self.weight, self.shift = ([sf.field(float) for _ in AXES] for _ in range(4))
        self.pressure, self.divergence, self.crowding = (sf.field(float) for _ in range(3))
        # A half less the density: negative in the liquid, and positive wherever nothing was written.
        self.phi = sf.field(float, background=0.5)
        self.faces, self.cells, self.band = (sf.root.pointer(sf.ijk, size // BLOCK) for _ in range(3))
        self.faces.dense(sf.ijk, BLOCK).place(self.flow, self.change, self.weight, self.shift)
        self.cells.bitmasked(sf.ijk, BLOCK).place(self.pressure, self.divergence, self.crowding)
        self.band.bitmasked(sf.ijk, BLOCK).place(self.phi)

    @sf.func
    def is_open(self, I, d: sf.template()):
        return WALL < I[d] < self.size - WALL

    @sf.jit
    def to_grid(self, dt: float):
        self.faces.deactivate_all()
        self.cells.deactivate_all()
        for p in self.position:
            self.pressure[int(self.position[p] + 0.5)] = 0
            for d in sf.static(range(3)):
                at = self.position[p] + 0.5 * sf.Vector(AXES[d])
                for corner in sf.static(sf.grouped(sf.ndrange(2, 2, 2))):
                    I = int(at) + corner
                    w = 1 - abs(at - I)
                    self.flow[d][I] += w.x * w.y * w.z * self.velocity[p][d]
                    self.weight[d][I] += w.x * w.y * w.z
        for I in sf.grouped(self.flow[0]):
            for d in sf.static(range(3)):
                before = self.flow[d][I] / max(self.weight[d][I], 1e-20)
                self.flow[d][I] = before - (d == 2) * self.gravity * dt if self.is_open(I, d) else 0
                self.change[d][I] = -before
        for I in sf.grouped(self.crowding):
            self.crowding[I] = max(sf.sample(self.weight[0], I + [0.5, 0, 0]) / PER_CELL - CROWDED, 0)

    @sf.jit
    def measure_divergence(self):
        for I in sf.grouped(self.divergence):
            self.divergence[I] = sum(
                [self.flow[d][I + AXES[d]] - self.flow[d][I] for d in sf.static(range(3))]
            )

    @sf.jit
    def assemble(self, A, unknowns):
        """The Laplacian, with no flow through the walls and no pressure in the air."""
        for I in sf.grouped(self.pressure):
            for d, side in sf.static(sf.ndrange(3, 2)):
                if self.is_open(I + side * sf.Vector(AXES[d]), d):
                    A[unknowns[I], unknowns[I]] += 1
                    if (other := unknowns[I + (2 * side - 1) * sf.Vector(AXES[d])]) >= 0:
                        A[unknowns[I], other] -= 1

    @sf.jit
    def to_particles(self, dt: float):
        for I in sf.grouped(self.flow[0]):
            for d in sf.static(range(3)):
                if self.is_open(I, d):
                    self.flow[d][I] -= self.pressure[I] - self.pressure[I - AXES[d]]
                    self.shift[d][I] = self.crowding[I - AXES[d]] - self.crowding[I]
                self.change[d][I] += self.flow[d][I]
        for p in self.position:
            start = self.position[p]
            for d in sf.static(range(3)):
                at = start + 0.5 * sf.Vector(AXES[d])
                flow, change = sf.sample(self.flow[d], at), sf.sample(self.change[d], at)
                self.velocity[p][d] = sf.math.mix(flow, self.velocity[p][d] + change, FLIP)
                end = start[d] + dt * flow + sf.sample(self.shift[d], at)
                self.position[p][d] = sf.math.clamp(end, WALL - 0.49, self.size - WALL - 0.51)

    @sf.jit
    def top_speed(self) -> float:
        top = 0.0
        for p in self.velocity:
            sf.atomic_max(top, self.velocity[p].norm())
        return top

    def step(self, dt):
        self.to_grid(dt)
        self.measure_divergence()
        unknowns = sf.linalg.Unknowns(self.pressure)
        builder = sf.linalg.SparseMatrixBuilder(len(unknowns), len(unknowns), 12 * len(unknowns), dtype=float)
        self.assemble(builder, unknowns)
        A = builder.build()
        solve = partial(sf.linalg.cg, A, M=sf.linalg.amg(A))
        unknowns.scatter(solve(-unknowns.gather(self.divergence), rtol=1e-4).x, self.pressure)
        # Particles drift together, which loses volume. Those are moved down this solution's slope.
        unknowns.scatter(solve(unknowns.gather(self.crowding), rtol=0.1).x, self.crowding)
        self.to_particles(dt)

    def advance(self):
        """One frame, in steps that move a particle by about a cell at most."""
        steps = int((self.top_speed() + self.gravity * FRAME) * FRAME) + 1
        for _ in range(steps):
            self.step(FRAME / steps)

    def largest_divergence(self):
        self.measure_divergence()
        return abs(self.divergence.to_sparse()[1]).max()

    @sf.jit
    def deposit(self):
        self.band.deactivate_all()
        for p in self.position:
            nearest = int(self.position[p] + 0.5)
            r = self.position[p] - nearest
            w = [(0.5 - r) ** 2 / 2, 0.75 - r**2, (0.5 + r) ** 2 / 2]
            for i, j, k in sf.static(sf.ndrange(3, 3, 3)):
                self.phi[nearest + [i - 1, j - 1, k - 1]] -= w[i].x * w[j].y * w[k].z / PER_CELL

    def surface(self):
        self.deposit()
        self.phi.parent().dilate()  # With active air all round it, the surface is closed.
        return sf.tools.isosurface(self.phi)

    def volume_within(self, vertices, triangles):
        """As a share of what the particles stand for."""
        return np.linalg.det(vertices[triangles]).sum() / 6 / (self.position.shape[0] / PER_CELL)


def draw(surfaces, size, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.6 * len(surfaces), 3.3), layout="constrained")
    panels = figure.subplots(1, len(surfaces), subplot_kw={"projection": "3d"}, squeeze=False)[0]
    for axes, (frame, (vertices, triangles)) in zip(panels, surfaces.items(), strict=True):
        axes.plot_trisurf(*vertices.T, triangles=triangles, color="#4aa8f0", antialiased=False)
        axes.set(xlim=(0, size), ylim=(0, size), zlim=(0, size), xticks=[], yticks=[], zticks=[])
        axes.set(title=f"{frame * FRAME:.2f} s", aspect="equal")
    figure.savefig(path, dpi=100)


def main(folder="liquid", frames=60, size=64):
    sf.init(arch=sf.cpu)
    folder, frames, liquid = Path(folder), int(frames), Liquid(size)
    folder.mkdir(exist_ok=True)
    checkpoint, state = folder / "restart.npz", {"position": liquid.position, "velocity": liquid.velocity}
    done = sf.restore(checkpoint, **state)["frame"] if checkpoint.exists() else 0
    series, shown = sf.tools.VTKSeries(folder / "liquid.pvd"), {done: liquid.surface()}
    for frame in range(done + 1, frames + 1):
        start = time.perf_counter()
        liquid.advance()
        mesh = liquid.surface()
        series.add(frame * FRAME, sf.tools.write_vtk_mesh(*mesh, folder / f"surface_{frame:04}"))
        sf.save(checkpoint, **state, frame=frame)
        if frame in (frames // 3, frames * 2 // 3, frames):
            shown[frame] = mesh
        print(
            f"frame {frame}/{frames}: volume {liquid.volume_within(*mesh):.1%}, divergence "
            f"{liquid.largest_divergence():.0e}/s, {time.perf_counter() - start:.2f} s",
            flush=True,
        )
    draw(shown, size, folder / "liquid.png")
    print(f"saved {folder / 'liquid.png'}; open {folder / 'liquid.pvd'} in ParaView")


if __name__ == "__main__":
    main(*sys.argv[1:3])
