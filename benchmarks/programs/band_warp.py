"""A narrow band as Warp's sparse volumes, whose tiles are 8³ too."""

import numpy as np
import warp as wp

Corners = wp.array(dtype=wp.vec3i)


@wp.kernel
def paint(corners: Corners, u: wp.uint64) -> None:
    b, i, j, k = wp.tid()
    c = corners[b]
    wp.volume_store_f(u, c[0] + i, c[1] + j, c[2] + k, 1.0)


@wp.func
def at(volume: wp.uint64, cell: wp.vec3i, i: int, j: int, k: int) -> float:
    return wp.volume_lookup_f(volume, cell[0] + i, cell[1] + j, cell[2] + k)


@wp.kernel
def stencil(corners: Corners, u: wp.uint64, curvature: wp.uint64) -> None:
    b, i, j, k = wp.tid()
    c = corners[b] + wp.vec3i(i, j, k)
    around = at(u, c, -1, 0, 0) + at(u, c, 0, -1, 0) + at(u, c, 0, 0, -1)
    around += at(u, c, 1, 0, 0) + at(u, c, 0, 1, 0) + at(u, c, 0, 0, 1)
    wp.volume_store_f(curvature, c[0], c[1], c[2], 6.0 * at(u, c, 0, 0, 0) - around)


@wp.kernel
def reduce(corners: Corners, curvature: wp.uint64, total: wp.array(dtype=int)) -> None:
    b, i, j, k = wp.tid()
    wp.atomic_add(total, 0, int(at(curvature, corners[b], i, j, k)))


class Band:
    """A volume cannot grow, so activating the band means allocating one. The output's is made once."""

    def __init__(self, blocks: np.ndarray, side: int) -> None:
        self.corners, self.cells = wp.array(blocks * 8, dtype=wp.vec3i), (len(blocks), 8, 8, 8)
        self.curvature = self.allocate()

    def allocate(self) -> wp.Volume:
        return wp.Volume.allocate_by_tiles(self.corners, voxel_size=1.0, bg_value=0.0)

    def activate(self) -> None:
        self.u = self.allocate()
        wp.launch(paint, dim=self.cells, inputs=[self.corners, self.u.id])

    def stencil(self) -> None:
        wp.launch(stencil, dim=self.cells, inputs=[self.corners, self.u.id, self.curvature.id])

    def reduce(self) -> int:
        total = wp.zeros(1, dtype=int)
        wp.launch(reduce, dim=self.cells, inputs=[self.corners, self.curvature.id, total])
        return int(total.numpy()[0])
