"""A narrow band of 8³ blocks under two levels of pointers."""

import numpy as np

import sparsefield as sf


@sf.data_oriented
class Band:
    """`blocks` holds the coordinates of the band's blocks, in a grid of `side` blocks each way."""

    def __init__(self, blocks: np.ndarray, side: int, is_hashed: bool = False) -> None:
        self.corners = blocks * 8
        self.u, self.curvature = sf.field(sf.f32), sf.field(sf.f32)
        if is_hashed:
            self.node = sf.root.hash(sf.ijk, side)
        else:
            self.node = sf.root.pointer(sf.ijk, side // 8).pointer(sf.ijk, 8)
        for field in self.u, self.curvature:
            self.node.dense(sf.ijk, 8).place(field)

    def activate(self) -> None:
        """Empty the grid, then set `u` to 1 throughout the band."""
        self.node.deactivate_all()
        self.paint(self.corners)

    @sf.kernel
    def paint(self, corners: sf.types.ndarray()):
        for block in range(corners.shape[0]):
            for i, j, k in sf.ndrange(8, 8, 8):
                self.u[corners[block, 0] + i, corners[block, 1] + j, corners[block, 2] + k] = 1.0

    @sf.kernel
    def stencil(self):
        for i, j, k in self.u:
            around = self.u[i - 1, j, k] + self.u[i, j - 1, k] + self.u[i, j, k - 1]
            around += self.u[i + 1, j, k] + self.u[i, j + 1, k] + self.u[i, j, k + 1]
            self.curvature[i, j, k] = 6 * self.u[i, j, k] - around

    @sf.kernel
    def reduce(self) -> sf.i32:
        total = 0
        for i, j, k in self.curvature:
            total += sf.cast(self.curvature[i, j, k], sf.i32)
        return total
