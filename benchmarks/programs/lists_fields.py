"""Copying along one long list, and sorting points into the lists of a grid."""

import numpy as np

import sparsefield as sf


@sf.kernel
def assign(values: sf.types.ndarray(), pairs: sf.template()):
    for i in range(values.shape[0]):
        pairs[i] = sf.Vector([values[i, 0], values[i, 1]])


@sf.kernel
def copy(source: sf.template(), target: sf.template()):
    for i in source:
        target[i] = source[i]


def prepare_copy(values: np.ndarray, dynamic: bool) -> tuple:
    """A function that copies the pairs, and a function that returns the copy."""
    source, target = sf.Vector.field(2, sf.f32), sf.Vector.field(2, sf.f32)
    n = len(values)
    node = sf.root.dynamic(sf.i, n, chunk_size=1024) if dynamic else sf.root.dense(sf.i, n)
    node.place(source, target)
    assign(values, source)
    return lambda: copy(source, target), target.to_numpy


def prepare_bins(cell: np.ndarray, side: int, capacity: int) -> tuple:
    """A function that sorts the points afresh, and one that returns the lists, padded with zeros.

    A list holds each of its points' numbers plus one.
    """
    lists = sf.field(sf.i32)
    sf.root.dense(sf.ij, side).dynamic(sf.k, capacity, chunk_size=32).place(lists)

    @sf.kernel
    def sort(cell: sf.types.ndarray()):
        for i, j in sf.ndrange(side, side):
            lists[i, j].deactivate()
        for p in range(cell.shape[0]):
            lists[cell[p, 0], cell[p, 1]].append(p + 1)

    @sf.kernel
    def export(padded: sf.types.ndarray()):
        for i, j in sf.ndrange(side, side):
            for k in range(lists[i, j].length()):
                padded[i, j, k] = lists[i, j, k]

    def result() -> np.ndarray:
        padded = np.zeros((side, side, capacity), np.int32)
        export(padded)
        return padded

    return lambda: sort(cell), result
