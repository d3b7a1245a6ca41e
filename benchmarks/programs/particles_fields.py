"""Particle-in-cell transfer with quadratic splines, on a pointer grid of 4³ blocks."""

import numpy as np

import sparsefield as sf


@sf.func
def splines(position):
    """The first of a particle's 3³ nodes, and a column of three weights for each axis."""
    first = sf.cast(position - 0.5, sf.i32)
    t = position - first
    return first, sf.Matrix.rows([0.5 * (1.5 - t) ** 2, 0.75 - (t - 1.0) ** 2, 0.5 * (t - 0.5) ** 2])


@sf.data_oriented
class Transfer:
    """Positions are in cells, within a grid of `side` cells each way."""

    def __init__(self, position: np.ndarray, velocity: np.ndarray, side: int) -> None:
        self.position, self.velocity, self.gathered = (
            sf.Vector.field(3, sf.f32, shape=len(position)) for _ in range(3)
        )
        self.position.from_numpy(position)
        self.velocity.from_numpy(velocity)
        self.mass, self.momentum = sf.field(sf.f32), sf.Vector.field(3, sf.f32)
        self.blocks = sf.root.pointer(sf.ijk, side // 4)
        self.blocks.dense(sf.ijk, 4).place(self.mass, self.momentum)

    def clear(self) -> None:
        self.blocks.deactivate_all()

    @sf.kernel
    def scatter(self):
        for p in self.position:
            first, w = splines(self.position[p])
            for i, j, k in sf.static(sf.ndrange(3, 3, 3)):
                node = first + sf.Vector([i, j, k])
                share = w[i, 0] * w[j, 1] * w[k, 2]
                self.mass[node] += share
                self.momentum[node] += share * self.velocity[p]

    @sf.kernel
    def gather(self):
        for node in sf.grouped(self.mass):
            if self.mass[node] > 0:
                self.momentum[node] /= self.mass[node]
        for p in self.position:
            first, w = splines(self.position[p])
            mean = sf.Vector([0.0, 0.0, 0.0])
            for i, j, k in sf.static(sf.ndrange(3, 3, 3)):
                mean += w[i, 0] * w[j, 1] * w[k, 2] * self.momentum[first + sf.Vector([i, j, k])]
            self.gathered[p] = mean

    def result(self) -> np.ndarray:
        return self.gathered.to_numpy()
