"""A soft ball lands on a cushion. All the physics is four energies, and their derivatives are generated.

Each step of backward Euler minimises their sum by Newton's method. Contact is a barrier that grows without
bound as a gap closes, and no update is long enough to close one, so the bodies never overlap.
"""

import sys

import numpy as np

import sparsefield as sf

GRAVITY, POISSON = 9.8, 0.3
REACH, REPULSION = 0.01, 4000.0  # The gap below which the barrier acts, and its stiffness.
WIDTH, HEIGHT, RADIUS = 1.6, 0.4, 0.3


@sf.func
def inertia(x, mass, coasting, step):
    """With gravity. `coasting` is where the point would go if no force acted."""
    return mass * ((x - coasting).norm_sqr() / (2 * step**2) + GRAVITY * x[1])


@sf.func
def elasticity(x, rest, young):
    """Of a neo-Hookean triangle, whose edges at rest are the columns of `rest`."""
    mu = young / (2 + 2 * POISSON)
    lam = 2 * mu * POISSON / (1 - 2 * POISSON)
    F = sf.Matrix.cols([x[2:4] - x[0:2], x[4:6] - x[0:2]]) @ rest.inverse()
    swelling = sf.log(F.determinant())
    return rest.determinant() / 2 * (mu / 2 * (F.norm_sqr() - 2) - mu * swelling + lam / 2 * swelling**2)


@sf.func
def barrier(gap):
    return -REPULSION * (gap - REACH) ** 2 * sf.log(gap / REACH) if gap < REACH else 0.0


@sf.func
def distance(x):
    """From a point to the edge between two others."""
    offset, edge = x[0:2] - x[2:4], x[4:6] - x[2:4]
    return (offset - sf.math.clamp(offset.dot(edge) / edge.norm_sqr(), 0, 1) * edge).norm()


@sf.func
def contact(x):
    return barrier(distance(x))


@sf.func
def floor(x):
    return barrier(x[1])


def square(columns, rows):
    """Points from -1 to 1, the triangles between them, and the edges of the outline."""
    points = np.stack(np.meshgrid(np.linspace(-1, 1, columns + 1), np.linspace(-1, 1, rows + 1)), -1)
    ids = np.arange(points.size // 2).reshape(rows + 1, -1)
    cells = np.stack([ids[:-1, :-1], ids[:-1, 1:], ids[1:, 1:], ids[1:, :-1]], -1).reshape(-1, 4)
    points = points.reshape(-1, 2)
    # Each diagonal points away from the middle, so the mesh is symmetric.
    is_turned = points[cells].mean(axis=1).prod(axis=1) < 0
    cells[is_turned] = np.roll(cells[is_turned], 1, axis=1)
    ring = np.concatenate([ids[0, :-1], ids[:-1, -1], ids[-1, :0:-1], ids[:0:-1, 0]])
    return points, np.concatenate([cells[:, :3], cells[:, [0, 2, 3]]]), np.c_[ring, np.roll(ring, -1)]


def field_of(values):
    values = np.asarray(values)
    kind = (sf.field, sf.Vector.field, sf.Matrix.field)[values.ndim - 1]
    field = kind(*values.shape[1:], int if values.dtype.kind == "i" else float, len(values))
    field.from_numpy(values)
    return field


@sf.data_oriented
class Scene:
    def __init__(self, cells=12, young=30.0, step=0.01, drop=0.5):
        (low, lower, rim), (high, upper, outline) = square(2 * cells, cells // 2), square(cells, cells)
        ball = high * np.sqrt(1 - high[:, ::-1] ** 2 / 2) * RADIUS + [0, HEIGHT + RADIUS + drop]
        x = np.concatenate([(low + [0, 1]) * [WIDTH / 2, HEIGHT / 2], ball]) + [0, REACH]
        triangles, outline = np.concatenate([lower, upper + len(low)]), outline + len(low)
        rest = (x[triangles[:, 1:]] - x[triangles[:, :1]]).swapaxes(1, 2)
        mass = np.bincount(triangles.ravel(), np.repeat(np.linalg.det(rest) / 6, 3))
        pairs = [(p, *edge) for a, b in ((rim, outline), (outline, rim)) for p in a[:, 0] for edge in b]
        self.young, self.step, self.cushion = field_of([young] * len(triangles)), step, len(lower)
        self.x, self.coasting, self.slope, self.mass = map(field_of, (x, x, 0 * x, mass))
        self.triangles, self.rest, self.pairs = map(field_of, (triangles, rest, pairs))
        self.energy, self.velocity = sf.field(float, ()), 0 * x
        self.builder = sf.linalg.SparseMatrixBuilder(x.size, x.size, 100 * len(triangles), dtype=float)
        self.solver = sf.linalg.SparseSolver(solver_type="LLT")

    @sf.func
    def gather(self, ids):
        return sf.Vector([self.x[i][d] for i in sf.static(ids) for d in sf.static(range(2))])

    @sf.func
    def add(self, A, energy, ids, *others):
        """One term of the energy. With a builder, its gradient and its projected Hessian instead."""
        x = self.gather(ids)
        if sf.static(A is None):
            self.energy[None] += energy(x, *others)
        else:
            slope = sf.ad.gradient(energy)(x, *others)
            for k in sf.static(range(ids.n)):
                self.slope[ids[k]] += slope[2 * k : 2 * k + 2]
            rows = sf.Vector([2 * i + d for i in sf.static(ids) for d in sf.static(range(2))])
            A.add_block(rows, rows, sf.make_spd(sf.ad.hessian(energy)(x, *others)))

    @sf.jit
    def visit(self, step, A=None):
        self.energy[None] = 0
        for i in self.x:
            self.slope[i] = 0
            self.add(A, inertia, sf.Vector([i]), self.mass[i], self.coasting[i], step)
            self.add(A, floor, sf.Vector([i]))
        for t in self.triangles:
            self.add(A, elasticity, self.triangles[t], self.rest[t], self.young[t])
        for p in self.pairs:
            if distance(self.gather(self.pairs[p])) < REACH:
                self.add(A, contact, self.pairs[p])

    @sf.jit
    def safe_share(self, update: sf.types.ndarray(sf.types.vector(2, sf.f64))) -> float:
        """A share of an update that closes no gap."""
        share = 1.0
        for i in self.x:
            sf.atomic_min(share, 0.9 * self.x[i][1] / max(-update[i][1], 1e-12))
        for p in self.pairs:
            point, a, b = self.pairs[p]
            speed = max((update[point] - update[a]).norm(), (update[point] - update[b]).norm(), 1e-12)
            sf.atomic_min(share, 0.9 * distance(self.gather(self.pairs[p])) / speed)
        return share

    def energy_at(self, x):
        self.x.from_numpy(x)
        self.visit(self.step)
        return self.energy[None]

    def advance(self):
        """One step, and the number of Newton iterations that it took."""
        x = start = self.x.to_numpy()
        self.coasting.from_numpy(start + self.step * self.velocity)
        energy = self.energy_at(x)
        for iteration in range(1, 200):
            self.visit(self.step, self.builder)
            self.solver.compute(self.builder.build())
            update = -self.solver.solve(self.slope.to_numpy().ravel()).reshape(-1, 2)
            if abs(update).max() < 1e-4 * self.step:
                self.velocity = (x - start) / self.step
                return iteration
            update *= self.safe_share(update)
            # An inverted triangle has NaN for its energy, which fails this test too.
            while not (lower := self.energy_at(x + update)) <= energy:
                update /= 2
            x, energy = x + update, lower
        raise RuntimeError("Newton's method did not converge")


def main(path="soft_bodies.png", cells=12, frames=(20, 40, 50, 80)):
    from matplotlib.figure import Figure

    sf.init(arch=sf.cpu, default_fp=sf.f64)
    scene, iterations = Scene(cells), []
    triangles = scene.triangles.to_numpy()
    figure = Figure(figsize=(12, 2.6), layout="constrained")
    for axes, until in zip(figure.subplots(1, len(frames)), frames, strict=True):
        iterations += [scene.advance() for _ in range(until - len(iterations))]
        is_ball = np.arange(len(triangles)) >= scene.cushion
        style = {"cmap": "coolwarm", "clim": (-0.2, 1.2), "edgecolors": "white", "linewidth": 0.25}
        axes.tripcolor(*scene.x.to_numpy().T, triangles, facecolors=is_ball, **style)
        axes.set(xlim=(-1, 1), ylim=(0, 1.4), aspect=1, xticks=[], yticks=[])
        axes.set_title(f"t = {until * scene.step:.1f} s")
    print(f"{np.mean(iterations):.1f} Newton iterations a step")
    figure.savefig(path, dpi=100)
    print(f"saved {path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
