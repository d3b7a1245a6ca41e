"""Fit a smooth surface to noisy, scattered samples: bin, assemble, solve, draw.

The surface is bilinear on a grid. Its node heights minimise the mean squared misfit at the samples plus
SMOOTHING times the bending energy of a thin plate, which also carries it across places with no samples.
"""

import sys
import time
from contextlib import contextmanager

import numpy as np

import sparsefield as sf

SMOOTHING = 2e-8
NOISE = 0.3


@sf.data_oriented
class SurfaceFit:
    def __init__(self, cells, samples):
        self.cells, self.samples = cells, samples
        # One list of sample numbers for each cell. Only what is appended takes memory.
        self.members = sf.field(sf.i32)
        sf.root.dense(sf.ij, cells).dynamic(sf.k, len(samples), chunk_size=16).place(self.members)
        unknowns = (cells + 1) ** 2
        self.builder = sf.linalg.SparseMatrixBuilder(unknowns, unknowns, 50 * unknowns, dtype=sf.f64)
        self.right_side = np.zeros(unknowns)

    @sf.func
    def node(self, i, j):
        return i * (self.cells + 1) + j

    @sf.jit
    def bin(self, samples: sf.types.ndarray()):
        for p in range(samples.shape[0]):
            i = min(int(samples[p, 0] * self.cells), self.cells - 1)
            j = min(int(samples[p, 1] * self.cells), self.cells - 1)
            self.members[i, j].append(p)

    @sf.jit
    def assemble(
        self, A: sf.types.sparse_matrix_builder(), b: sf.types.ndarray(), samples: sf.types.ndarray()
    ):
        for i, j in sf.ndrange(self.cells, self.cells):
            corner = sf.Vector([self.node(i + di, j + dj) for di, dj in sf.static(sf.ndrange(2, 2))])
            block, load = sf.Matrix.zero(float, 4, 4), sf.Vector.zero(float, 4)
            for k in range(self.members[i, j].length()):
                p = self.members[i, j, k]
                s, t = samples[p, 0] * self.cells - i, samples[p, 1] * self.cells - j
                weight = sf.Vector([(1 - s) * (1 - t), (1 - s) * t, s * (1 - t), s * t])
                block += weight.outer_product(weight) / samples.shape[0]
                load += weight * samples[p, 2] / samples.shape[0]
            twist = sf.Vector([1, -1, -1, 1])
            self.add(A, corner, block + 2 * SMOOTHING * self.cells**2 * twist.outer_product(twist))
            for a in sf.static(range(4)):
                b[corner[a]] += load[a]
        for i, j in sf.ndrange((1, self.cells), self.cells + 1):
            bend, near = sf.Vector([1, -2, 1]), sf.Vector([i - 1, i, i + 1])
            block = SMOOTHING * self.cells**2 * bend.outer_product(bend)
            self.add(A, self.node(near, j), block)
            self.add(A, self.node(j, near), block)

    @sf.func
    def add(self, A: sf.template(), nodes, block):
        for a, b in sf.static(sf.ndrange(nodes.n, nodes.n)):
            A[nodes[a], nodes[b]] += block[a, b]


def terrain(x, y):
    """The surface that the samples come from."""
    ripples = 0.35 * np.cos(26 * np.hypot(x - 0.35, y - 0.6)) * np.exp(-6 * np.hypot(x - 0.35, y - 0.6) ** 2)
    return ripples + np.sin(5 * x) * np.cos(4 * y)


def survey(count, seed=0):
    """Rows of (x, y, noisy height) in the unit square, with a round gap."""
    rng = np.random.default_rng(seed)
    x, y = rng.random((2, 2 * count))
    kept = np.flatnonzero(np.hypot(x - 0.75, y - 0.25) > 0.1)[:count]
    return np.column_stack([x[kept], y[kept], terrain(x[kept], y[kept]) + rng.normal(0, NOISE, count)])


@contextmanager
def stage(name):
    start = time.perf_counter()
    yield
    sf.sync()
    print(f"{name:<12}{1000 * (time.perf_counter() - start):9.1f} ms")


def fit(samples, cells):
    """The fitted heights at the (cells + 1)^2 nodes, and the relative residual of the solve."""
    job = SurfaceFit(cells, samples)
    with stage("bin"):
        job.bin(samples)
    with stage("assemble"):
        job.assemble(job.builder, job.right_side, samples)
    with stage("build"):
        A = job.builder.build()
    with stage("factorize"):
        solver = sf.linalg.SparseSolver(dtype=sf.f64, solver_type="LLT")
        solver.compute(A)
    with stage("solve"):
        heights = solver.solve(job.right_side)
    residual = np.linalg.norm(A @ heights - job.right_side) / np.linalg.norm(job.right_side)
    return heights.reshape(cells + 1, cells + 1), residual


def draw(samples, heights, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 5), layout="constrained")
    left, right = figure.subplots(1, 2, subplot_kw={"aspect": 1, "xlim": (0, 1), "ylim": (0, 1)})
    colours = {"cmap": "viridis", "vmin": -1.4, "vmax": 1.4}
    left.scatter(*samples[:, :2].T, c=samples[:, 2], s=1, linewidths=0, **colours)
    left.set_title(f"{len(samples):,} noisy samples")
    axis = np.linspace(0, 1, len(heights))
    image = right.pcolormesh(axis, axis, heights.T, **colours)
    right.contour(axis, axis, heights.T, levels=14, colors="black", linewidths=0.4, linestyles="solid")
    right.set_title(f"Fitted surface, {heights.size:,} unknowns")
    figure.colorbar(image, ax=[left, right], label="height")
    figure.savefig(path, dpi=110)


def main(path="surface.png", count=300_000, cells=256):
    sf.init(arch=sf.cpu, default_fp=sf.f64)
    samples = survey(count)
    print(f"{count:,} samples, {(cells + 1) ** 2:,} unknowns. A first run's times include compiling.")
    heights, residual = fit(samples, cells)
    axis = np.linspace(0, 1, cells + 1)
    error = np.sqrt(np.mean((heights - terrain(axis[:, None], axis)) ** 2))
    print(f"relative residual {residual:.1e}; RMS error {error:.3f}, from samples with noise {NOISE}")
    draw(samples, heights, path)
    print(f"saved {path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
