"""A discrete-element engine in the usual style: struct fields, and cells that hold a grain or two each.

A packed heap of soft discs springs apart. Each pair is visited once, and pushes both its grains.
"""

import numpy as np

import sparsefield as sf

vec2 = sf.types.vector(2, float)
STIFFNESS, DAMPING, DT = 1e3, 2.0, 1e-3


@sf.dataclass
class Grain:
    x: vec2
    v: vec2
    force: vec2
    radius: float
    mass: float


@sf.data_oriented
class Solver:
    """Lengths are in cells."""

    def __init__(self, side: int) -> None:
        rng, self.count, self.cells = np.random.default_rng(0), side**2, int(0.85 * side) + 8
        self.grains = Grain.field(shape=self.count)
        self.sizes = sf.field(int, (self.cells,) * 2)
        self.members = sf.field(int, (self.cells, self.cells, 8))
        places = np.indices((side, side)).reshape(2, -1).T + rng.uniform(-0.15, 0.15, (self.count, 2))
        self.grains.x.from_numpy((4 + 0.85 * places).astype(np.float32))
        self.grains.radius.from_numpy(rng.uniform(0.38, 0.5, self.count).astype(np.float32))
        self.grains.mass.fill(1)

    @sf.kernel
    def sort(self):
        for cell in sf.grouped(self.sizes):
            self.sizes[cell] = 0
        for i in self.grains:
            cell = int(self.grains[i].x)
            self.members[cell, sf.atomic_add(self.sizes[cell], 1)] = i
            self.grains[i].force = vec2(0)

    @sf.func
    def touch(self, i, j):
        apart = self.grains[j].x - self.grains[i].x
        distance = apart.norm()
        overlap = self.grains[i].radius + self.grains[j].radius - distance
        if overlap > 0:
            normal, masses = apart / distance, (self.grains[i].mass, self.grains[j].mass)
            closing = (self.grains[i].v - self.grains[j].v).dot(normal)
            friction = DAMPING * sf.sqrt(masses[0] * masses[1] / (masses[0] + masses[1])) * closing
            push = (STIFFNESS * overlap * sf.sqrt(overlap) + friction) * normal
            self.grains[i].force -= push
            self.grains[j].force += push

    @sf.kernel
    def find_contacts(self):
        for i in self.grains:
            home = int(self.grains[i].x)
            for shift in sf.grouped(sf.ndrange((-1, 2), (-1, 2))):
                for k in range(self.sizes[home + shift]):
                    j = self.members[home + shift, k]
                    if i < j:
                        self.touch(i, j)

    @sf.kernel
    def move(self):
        for i in self.grains:
            self.grains[i].v += DT * self.grains[i].force / self.grains[i].mass
            self.grains[i].x += DT * self.grains[i].v

    @sf.kernel
    def confine(self):
        for i in self.grains:
            for axis in sf.static(range(2)):
                if not 1.5 < self.grains[i].x[axis] < self.cells - 1.5:
                    self.grains[i].x[axis] = sf.min(sf.max(self.grains[i].x[axis], 1.5), self.cells - 1.5)
                    self.grains[i].v[axis] *= -0.5

    def step(self) -> None:
        self.sort()
        self.find_contacts()
        self.move()
        self.confine()

    def summary(self) -> np.ndarray:
        """The mean velocity, and the mean speed."""
        v = self.grains.v.to_numpy()
        return np.append(v.mean(0, float), np.linalg.norm(v, axis=1).mean())
