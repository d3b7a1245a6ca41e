"""A lattice Boltzmann engine in the usual style: D3Q19 with several relaxation times, periodic, round solids.

A body force drives the fluid through a porous block.
"""

import itertools

import numpy as np

import sparsefield as sf

# In this order, direction q is the reverse of direction 18 - q.
DIRECTIONS = np.array([d for d in itertools.product((-1, 0, 1), repeat=3) if 0 in d])
WEIGHTS = np.array([1 / 3, 1 / 18, 1 / 36])[abs(DIRECTIONS).sum(1)]
Q = len(DIRECTIONS)


@sf.data_oriented
class Solver:
    def __init__(self, side: int) -> None:
        self.side, shape = side, (side,) * 3
        self.arriving, self.leaving = (sf.Vector.field(Q, float, shape) for _ in range(2))
        self.density, self.velocity = sf.field(float, shape), sf.Vector.field(3, float, shape)
        self.is_solid, self.push = sf.field(sf.i8, shape), sf.Vector.field(3, float, ())
        self.step_to, self.weight = sf.Vector.field(3, int, Q), sf.field(float, Q)
        self.to_moments, self.from_moments = (sf.Matrix.field(Q, Q, float, ()) for _ in range(2))
        self.rate = sf.Vector.field(Q, float, ())
        powers = np.array([p for p in itertools.product((0, 1, 2), repeat=3) if 0 in p])
        basis = (DIRECTIONS[None] ** powers[:, None]).prod(2)
        for field, values in (
            (self.to_moments, basis),
            (self.from_moments, np.linalg.inv(basis)),
            (self.rate, np.where(powers.sum(1) == 2, 1.2, 1.0)),
            (self.weight, WEIGHTS),
            (self.arriving, np.tile(WEIGHTS, (*shape, 1))),
        ):
            field.from_numpy(values.astype(np.float32))
        self.step_to.from_numpy(DIRECTIONS.astype(np.int32))
        self.is_solid.from_numpy((np.cos(np.indices(shape) * 4 * np.pi / side).sum(0) > 1).astype(np.int8))
        self.push[None] = [1e-4, 0, 0]
        self.find_moments()

    @sf.func
    def settled(self, density, velocity):
        result = sf.Vector.zero(float, Q)
        for q in sf.static(range(Q)):
            along = self.step_to[q].dot(velocity)
            result[q] = (
                self.weight[q] * density * (1 + 3 * along + 4.5 * along**2 - 1.5 * velocity.norm_sqr())
            )
        return result

    @sf.kernel
    def collide(self):
        for cell in sf.grouped(self.density):
            if self.is_solid[cell] == 0:
                excess = self.arriving[cell] - self.settled(
                    self.density[cell], self.velocity[cell] + self.push[None]
                )
                relaxed = self.rate[None] * (self.to_moments[None] @ excess)
                self.leaving[cell] = self.arriving[cell] - self.from_moments[None] @ relaxed

    @sf.func
    def periodic(self, cell):
        inside = cell
        for axis in sf.static(range(3)):
            if cell[axis] < 0:
                inside[axis] = self.side - 1
            if cell[axis] > self.side - 1:
                inside[axis] = 0
        return inside

    @sf.kernel
    def stream(self):
        for cell in sf.grouped(self.density):
            if self.is_solid[cell] == 0:
                for q in sf.static(range(Q)):
                    target = self.periodic(cell + self.step_to[q])
                    if self.is_solid[target] == 0:
                        self.arriving[target][q] = self.leaving[cell][q]
                    else:
                        self.arriving[cell][Q - 1 - q] = self.leaving[cell][q]

    @sf.kernel
    def find_moments(self):
        for cell in sf.grouped(self.density):
            self.density[cell], self.velocity[cell] = 1.0, sf.Vector([0.0, 0.0, 0.0])
            if self.is_solid[cell] == 0:
                self.density[cell] = self.arriving[cell].sum()
                for q in sf.static(range(Q)):
                    self.velocity[cell] += self.step_to[q] * self.arriving[cell][q]
                self.velocity[cell] /= self.density[cell]

    def step(self) -> None:
        self.collide()
        self.stream()
        self.find_moments()

    def summary(self) -> np.ndarray:
        """The mean velocity, and the mean density."""
        return np.append(
            self.velocity.to_numpy().mean((0, 1, 2), float), self.density.to_numpy().mean(dtype=float)
        )
