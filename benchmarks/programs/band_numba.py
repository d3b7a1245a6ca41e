"""A narrow band by hand: a table of block numbers and a pool, whose block 0 stays zero."""

import numba
import numpy as np


@numba.njit(parallel=True)
def paint(blocks: np.ndarray, table: np.ndarray, u: np.ndarray) -> None:
    table[:] = 0
    for b in numba.prange(len(blocks)):
        table[blocks[b, 0], blocks[b, 1], blocks[b, 2]] = b + 1
        u[b + 1] = 1


@numba.njit(parallel=True, fastmath=True)
def stencil(blocks: np.ndarray, table: np.ndarray, u: np.ndarray, curvature: np.ndarray) -> None:
    """The six neighbours of a block are looked up once for all its cells."""
    for b in numba.prange(len(blocks)):
        x, y, z = blocks[b, 0], blocks[b, 1], blocks[b, 2]
        here, out = u[b + 1], curvature[b + 1]
        west, east = u[table[x - 1, y, z]], u[table[x + 1, y, z]]
        south, north = u[table[x, y - 1, z]], u[table[x, y + 1, z]]
        below, above = u[table[x, y, z - 1]], u[table[x, y, z + 1]]
        for i in range(8):
            for j in range(8):
                for k in range(8):
                    around = here[i - 1, j, k] if i > 0 else west[7, j, k]
                    around += here[i + 1, j, k] if i < 7 else east[0, j, k]
                    around += here[i, j - 1, k] if j > 0 else south[i, 7, k]
                    around += here[i, j + 1, k] if j < 7 else north[i, 0, k]
                    around += here[i, j, k - 1] if k > 0 else below[i, j, 7]
                    around += here[i, j, k + 1] if k < 7 else above[i, j, 0]
                    out[i, j, k] = np.float32(6) * here[i, j, k] - around


@numba.njit(parallel=True)
def reduce(cells: np.ndarray) -> int:
    total = 0
    for i in numba.prange(len(cells)):
        total += np.int32(cells[i])
    return total


class Band:
    def __init__(self, blocks: np.ndarray, side: int) -> None:
        self.blocks, self.table = blocks, np.zeros((side,) * 3, np.int32)
        self.u, self.curvature = np.zeros((2, len(blocks) + 1, 8, 8, 8), np.float32)

    def activate(self) -> None:
        paint(self.blocks, self.table, self.u)

    def stencil(self) -> None:
        stencil(self.blocks, self.table, self.u, self.curvature)

    def reduce(self) -> int:
        return reduce(self.curvature.ravel())
