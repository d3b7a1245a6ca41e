"""A narrow band as Warp's volumes. One cannot grow, so a dilation allocates another for each axis."""

from collections.abc import Callable

import numpy as np
import warp as wp

Cells, Floats = wp.array(dtype=wp.vec3i), wp.array(dtype=float)


@wp.kernel
def store(volume: wp.uint64, cells: Cells, values: Floats) -> None:
    n = wp.tid()
    wp.volume_store_f(volume, cells[n][0], cells[n][1], cells[n][2], values[n])


@wp.kernel
def neighbours(cells: Cells, step: wp.vec3i, out: Cells) -> None:
    n = wp.tid()
    for k in range(3):
        out[3 * n + k] = cells[n] + step * (k - 1)


@wp.kernel
def sample(volume: wp.uint64, points: wp.array(dtype=wp.vec3), out: Floats) -> None:
    n = wp.tid()
    out[n] = wp.volume_sample_f(volume, points[n], wp.Volume.LINEAR)


class LevelSet:
    def __init__(
        self, side: int, cells: np.ndarray, distances: np.ndarray, width: float, leaves: str
    ) -> None:
        self.cells = wp.array(cells, dtype=wp.vec3i)
        tiles = wp.array(np.unique(cells // 8, axis=0) * 8, dtype=wp.vec3i)
        self.phi = wp.Volume.allocate_by_tiles(tiles, voxel_size=1.0, bg_value=float(width))
        wp.launch(store, dim=len(cells), inputs=[self.phi.id, self.cells, wp.array(distances, dtype=float)])

    def refill(self) -> None:
        self.active = wp.Volume.allocate_by_voxels(self.cells, voxel_size=1.0)

    def count(self) -> int:
        return self.active.get_voxel_count()

    def dilate(self) -> None:
        for step in np.eye(3, dtype=int).tolist():
            cells = self.active.get_voxels().view(wp.vec3i)
            grown = wp.empty(3 * len(cells), dtype=wp.vec3i)
            wp.launch(neighbours, dim=len(cells), inputs=[cells, wp.vec3i(*step), grown])
            self.active = wp.Volume.allocate_by_voxels(grown, voxel_size=1.0)

    def sampler(self, points: np.ndarray) -> Callable[[], np.ndarray]:
        given, out = wp.array(points, dtype=wp.vec3), wp.empty(len(points), dtype=float)
        return lambda: wp.launch(sample, dim=len(points), inputs=[self.phi.id, given, out]) or out.numpy()
