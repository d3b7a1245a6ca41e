"""Particle-in-cell transfer on a dense grid that just covers the particles."""

import numpy as np
import warp as wp

Vectors = wp.array(dtype=wp.vec3)
Grid = wp.array3d(dtype=wp.vec4)


@wp.func
def spline(t: float) -> wp.vec3:
    return wp.vec3(0.5 * (1.5 - t) * (1.5 - t), 0.75 - (t - 1.0) * (t - 1.0), 0.5 * (t - 0.5) * (t - 0.5))


@wp.func
def splines(position: wp.vec3) -> tuple[wp.vec3i, wp.mat33]:
    first = wp.vec3i(position - wp.vec3(0.5))
    t = position - wp.vec3(first)
    return first, wp.matrix_from_rows(spline(t[0]), spline(t[1]), spline(t[2]))


@wp.kernel
def scatter(position: Vectors, velocity: Vectors, grid: Grid) -> None:
    """A node holds its momentum, then its mass."""
    p = wp.tid()
    first, w = splines(position[p])
    carried = wp.vec4(velocity[p][0], velocity[p][1], velocity[p][2], 1.0)
    for i in range(3):
        for j in range(3):
            for k in range(3):
                share = w[0, i] * w[1, j] * w[2, k]
                wp.atomic_add(grid, first[0] + i, first[1] + j, first[2] + k, share * carried)


@wp.kernel
def normalise(grid: Grid) -> None:
    i, j, k = wp.tid()
    node = grid[i, j, k]
    if node[3] > 0.0:
        grid[i, j, k] = node / node[3]


@wp.kernel
def gather(position: Vectors, grid: Grid, gathered: Vectors) -> None:
    p = wp.tid()
    first, w = splines(position[p])
    mean = wp.vec4()
    for i in range(3):
        for j in range(3):
            for k in range(3):
                mean += w[0, i] * w[1, j] * w[2, k] * grid[first[0] + i, first[1] + j, first[2] + k]
    gathered[p] = wp.vec3(mean[0], mean[1], mean[2])


class Transfer:
    def __init__(self, position: np.ndarray, velocity: np.ndarray, side: int) -> None:
        position = position - np.floor(position.min(axis=0) - 1)
        self.position, self.velocity = wp.array(position, dtype=wp.vec3), wp.array(velocity, dtype=wp.vec3)
        self.gathered = wp.zeros_like(self.velocity)
        self.grid = wp.zeros([int(last) + 3 for last in position.max(axis=0)], dtype=wp.vec4)

    def clear(self) -> None:
        self.grid.zero_()

    def scatter(self) -> None:
        wp.launch(scatter, dim=len(self.position), inputs=[self.position, self.velocity, self.grid])

    def gather(self) -> None:
        wp.launch(normalise, dim=self.grid.shape, inputs=[self.grid])
        wp.launch(gather, dim=len(self.position), inputs=[self.position, self.grid, self.gathered])

    def result(self) -> np.ndarray:
        return self.gathered.numpy()
