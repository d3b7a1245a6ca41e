"""The list jobs on arrays allocated at full capacity."""

import numpy as np
import warp as wp


@wp.kernel
def append(
    cell: wp.array(dtype=wp.vec2i), lists: wp.array3d(dtype=int), lengths: wp.array2d(dtype=int)
) -> None:
    p = wp.tid()
    i = cell[p][0]
    j = cell[p][1]
    lists[i, j, wp.atomic_add(lengths, i, j, 1)] = p + 1


def prepare_copy(values: np.ndarray, dynamic: bool) -> tuple:
    source = wp.array(values, dtype=wp.vec2)
    target = wp.zeros_like(source)
    return lambda: wp.copy(target, source), target.numpy


def prepare_bins(cell: np.ndarray, side: int, capacity: int) -> tuple:
    cells = wp.array(cell, dtype=wp.vec2i)
    lists, lengths = wp.zeros((side, side, capacity), dtype=int), wp.zeros((side, side), dtype=int)

    def sort() -> None:
        lengths.zero_()
        wp.launch(append, dim=len(cell), inputs=[cells, lists, lengths])

    return sort, lists.numpy
