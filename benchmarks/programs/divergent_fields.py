"""Loops whose iterations go different ways: an escape time, an SVD for each particle, neighbour lists."""

import numpy as np

import sparsefield as sf


@sf.data_oriented
class Orbits:
    """How many steps of a kicked rotor pass before its momentum leaves a band."""

    def __init__(self, start: np.ndarray) -> None:
        self.start, self.steps = sf.Vector.field(2, sf.f32, len(start)), sf.field(sf.i32, len(start))
        self.start.from_numpy(start)

    @sf.kernel
    def run(self):
        for p in self.start:
            angle, momentum, steps = self.start[p].x, self.start[p].y, 0
            while steps < 100 and abs(momentum) < 2:
                momentum += 0.1 + 0.08 * sf.sin(angle)
                angle += 0.1 * momentum
                steps += 1
            self.steps[p] = steps

    def result(self) -> np.ndarray:
        return self.steps.to_numpy()


@sf.data_oriented
class Rotations:
    def __init__(self, gradient: np.ndarray) -> None:
        self.gradient, self.rotation = (sf.Matrix.field(3, 3, sf.f32, len(gradient)) for _ in range(2))
        self.gradient.from_numpy(gradient)

    @sf.kernel
    def run(self):
        for p in self.gradient:
            U, _, V = sf.svd(self.gradient[p])
            self.rotation[p] = U @ V.transpose()

    def result(self) -> np.ndarray:
        return self.rotation.to_numpy()


@sf.data_oriented
class Crowding:
    """A smooth count of each particle's listed neighbours within a distance of 1."""

    def __init__(self, position: np.ndarray, count: np.ndarray, others: np.ndarray) -> None:
        self.position, self.total = sf.Vector.field(3, sf.f32, len(count)), sf.field(sf.f32, len(count))
        self.count, self.others = sf.field(sf.i32, len(count)), sf.field(sf.i32, others.shape)
        self.position.from_numpy(position)
        self.count.from_numpy(count)
        self.others.from_numpy(others)

    @sf.kernel
    def run(self):
        for p in self.position:
            total = 0.0
            for k in range(self.count[p]):
                distance = (self.position[p] - self.position[self.others[p, k]]).norm()
                if distance < 1:
                    total += (1 - distance) ** 2 * sf.exp(-distance)
            self.total[p] = total

    def result(self) -> np.ndarray:
        return self.total.to_numpy()
