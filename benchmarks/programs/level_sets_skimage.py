"""The band in a dense grid, for scikit-image's marching cubes."""

import numpy as np
from skimage.measure import marching_cubes


class LevelSet:
    def __init__(
        self, side: int, cells: np.ndarray, distances: np.ndarray, width: float, leaves: str
    ) -> None:
        radius = np.linalg.norm(cells[0] - side / 2) - distances[0]
        squares = (np.arange(side, dtype=np.float32) - side / 2) ** 2
        is_inside = squares[:, None, None] + squares[:, None] < radius**2 - squares
        self.phi = np.where(is_inside, np.float32(-width), np.float32(width))
        self.phi[tuple(cells.T)] = distances

    def surface(self) -> tuple[np.ndarray, np.ndarray]:
        return marching_cubes(self.phi, 0)[:2]
