"""Dense nodes under a dynamic one: each element of the list has a row."""

import copy

import numpy as np
import pytest
from tree_model import cells_of

import sparsefield as sf


def neighbour_lists(capacity=3000, background=0):
    counts, rows = sf.field(sf.i32), sf.field(sf.i32, background=background)
    particles = sf.root.dynamic(sf.i, capacity, chunk_size=4)
    particles.place(counts)
    particles.dense(sf.j, 5).place(rows)
    return particles, counts, rows


@sf.jit
def link(counts, rows, n: int):
    for p in range(n):
        at = counts.append(p % 6)
        for k in range(counts[at]):
            rows[at, k] = 10 * counts[at] + k


@sf.jit
def total(rows) -> int:
    found = 0
    for i, j in rows:
        found += rows[i, j] + 1
    return found


def test_rows_grow_and_go_with_their_list():
    particles, counts, rows = neighbour_lists()
    for n in (2500, 7):
        particles.deactivate_all()
        link(counts, rows, n)
        each, k = counts.to_numpy()[:, None], np.arange(5)
        expected = np.where(k < each, 10 * each + k, 0)
        assert counts.length() == n and each.sum() == (np.arange(n) % 6).sum()
        np.testing.assert_array_equal(rows.to_numpy(), expected)
        assert total(rows) == expected.sum() + 5 * n
    rows[20, 4] = 1
    assert counts.length() == 21
    with pytest.raises(IndexError):
        rows[0, 5] = 1


def test_rows_past_the_end_read_as_the_background():
    _, counts, rows = neighbour_lists(40, background=7)

    @sf.jit
    def read(i: int, j: int) -> int:
        return rows[i, j]

    rows[1, 2] = 3
    for cell, value in {(1, 2): 3, (1, 3): 7, (0, 0): 7, (2, 2): 7, (39, 4): 7}.items():
        assert read(*cell) == rows[cell] == value
    assert counts.length() == 2 and rows.to_numpy().sum() == 7 * 199 + 3


def test_rows_are_copied_saved_and_restored(tmp_path):
    _, counts, rows = neighbour_lists(40)
    link(counts, rows, 11)
    saved, other = cells_of(rows), neighbour_lists(40)[2]
    other[30, 0] = 5
    other.copy_from(rows)
    np.testing.assert_array_equal(other.to_numpy(), rows.to_numpy())
    assert cells_of(copy.deepcopy(rows)) == saved
    sf.save(tmp_path / "both.npz", counts=counts, rows=rows)
    sf.save(tmp_path / "counts.npz", counts=counts)
    rows[25, 1] = 9
    sf.restore(tmp_path / "counts.npz", counts=counts)
    assert cells_of(rows) == saved
    counts.deactivate()
    sf.restore(tmp_path / "both.npz", counts=counts, rows=rows)
    assert cells_of(rows) == saved and counts.length() == 11


def test_a_gradient_passes_through_rows():
    x, loss = sf.field(sf.f32, 6, needs_grad=True), sf.field(sf.f32, (), needs_grad=True)
    rows = sf.field(sf.f32, needs_grad=True)
    sf.root.dynamic(sf.i, 64, chunk_size=2).dense(sf.j, 3).place(rows, rows.grad)
    x.from_numpy(np.arange(6, dtype=np.float32))

    @sf.jit
    def spread():
        for i, j in sf.ndrange(6, 3):
            rows[i, j] = x[i] * (j + 1)

    @sf.jit
    def square():
        for i, j in rows:
            loss[None] += rows[i, j] ** 2

    with sf.ad.Tape(loss):
        spread()
        square()
    np.testing.assert_array_equal(x.grad.to_numpy(), 28 * np.arange(6))
