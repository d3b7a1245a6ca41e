"""Particle-in-cell transfer on a dense grid that just covers the particles."""

import numba
import numpy as np

f32, u64 = np.float32, np.uint64


@numba.njit(fastmath=True)
def spline(position: float) -> tuple:
    first = int(position - f32(0.5))
    t = position - f32(first)
    left, middle, right = f32(1.5) - t, t - f32(1), t - f32(0.5)
    return first, (f32(0.5) * left * left, f32(0.75) - middle * middle, f32(0.5) * right * right)


@numba.njit(fastmath=True)
def node(shape: tuple, x: int, y: int, z: int) -> int:
    """Where a node starts in the flat grid. Unsigned indices spare Numba's test for negative ones."""
    return u64(4 * ((x * shape[1] + y) * shape[2] + z))


@numba.njit(fastmath=True)
def scatter(position: np.ndarray, velocity: np.ndarray, shape: tuple, grid: np.ndarray) -> None:
    """Serial, because Numba has no atomics on the CPU. A node holds its momentum, then its mass."""
    for p in range(len(position)):
        (x, wx), (y, wy), (z, wz) = spline(position[p, 0]), spline(position[p, 1]), spline(position[p, 2])
        carried = velocity[p, 0], velocity[p, 1], velocity[p, 2], f32(1)
        for i in range(3):
            for j in range(3):
                n = node(shape, x + i, y + j, z)
                for k in range(3):
                    for c in range(4):
                        grid[n + u64(4 * k + c)] += wx[i] * wy[j] * wz[k] * carried[c]


@numba.njit(fastmath=True)
def interpolate(x: float, y: float, z: float, shape: tuple, grid: np.ndarray) -> tuple:
    (x0, wx), (y0, wy), (z0, wz) = spline(x), spline(y), spline(z)
    u = v = w = f32(0)
    for i in range(3):
        for j in range(3):
            for k in range(3):
                n, share = node(shape, x0 + i, y0 + j, z0 + k), wx[i] * wy[j] * wz[k]
                u, v, w = u + share * grid[n], v + share * grid[n + u64(1)], w + share * grid[n + u64(2)]
    return u, v, w


@numba.njit(fastmath=True, parallel=True)
def gather(position: np.ndarray, shape: tuple, grid: np.ndarray, gathered: np.ndarray) -> None:
    for n in numba.prange(len(grid) // 4):
        if grid[4 * n + 3] > 0:
            for c in range(3):
                grid[4 * n + c] /= grid[4 * n + 3]
    for p in numba.prange(len(position)):
        mean = interpolate(position[p, 0], position[p, 1], position[p, 2], shape, grid)
        gathered[p, 0], gathered[p, 1], gathered[p, 2] = mean


class Transfer:
    def __init__(self, position: np.ndarray, velocity: np.ndarray, side: int) -> None:
        self.position = position - np.floor(position.min(axis=0) - 1)
        self.velocity, self.gathered = velocity, np.zeros_like(velocity)
        self.grid = np.zeros((*self.position.max(axis=0).astype(int) + 3, 4), f32)

    def clear(self) -> None:
        self.grid[:] = 0

    def scatter(self) -> None:
        scatter(self.position, self.velocity, self.grid.shape, self.grid.ravel())

    def gather(self) -> None:
        gather(self.position, self.grid.shape, self.grid.ravel(), self.gathered)

    def result(self) -> np.ndarray:
        return self.gathered
