"""A narrow band under pointers to leaves of 8³."""

from collections.abc import Callable

import numpy as np

import sparsefield as sf


@sf.jit
def sample(phi: sf.template(), points: sf.types.ndarray(sf.math.vec3), out: sf.types.ndarray()) -> None:
    for n in points:
        out[n] = sf.sample(phi, points[n])


@sf.jit
def sign_the_inside(phi: sf.template(), radius: float) -> None:
    for I in sf.grouped(phi):
        if phi[I] == phi.background and (I - phi.shape[0] / 2).norm() < radius:
            phi[I] = -phi.background


class LevelSet:
    def __init__(
        self, side: int, cells: np.ndarray, distances: np.ndarray, width: float, leaves: str
    ) -> None:
        self.phi, self.cells, self.distances = sf.field(sf.f32, background=width), cells, distances
        self.blocks = sf.root.pointer(sf.ijk, side // 8)
        self.leaves = getattr(self.blocks, leaves)(sf.ijk, 8).place(self.phi)
        self.refill()
        sign_the_inside(self.phi, np.linalg.norm(cells[0] - side / 2) - distances[0])

    def refill(self) -> None:
        self.blocks.deactivate_all()
        self.phi.from_sparse(self.cells, self.distances)

    def count(self) -> int:
        return self.leaves.stats().active

    def dilate(self) -> None:
        self.leaves.dilate()

    def sampler(self, points: np.ndarray) -> Callable[[], np.ndarray]:
        out = np.empty(len(points), np.float32)
        return lambda: sample(self.phi, points, out) or out

    def surface(self) -> tuple[np.ndarray, np.ndarray]:
        return sf.tools.isosurface(self.phi)
