"""Any loop over a tiled or sparse field finds its blocks once for a row, and computes what it did."""

import numpy as np
import pytest
from optimised import dense
from random_kernels import define

import sparsefield as sf

pytestmark = pytest.mark.cpu_only
SIDE = 48
LAYOUTS = pytest.mark.parametrize("kind", ["dense", "pointer"])


def tiled(kind, values, size=8):
    field = sf.field(sf.i32)
    getattr(sf.root, kind)(sf.ij, SIDE // size).dense(sf.ij, size).place(field)
    field.from_numpy(values.astype(np.int32))
    return field


def picture():
    """Some of its blocks are empty."""
    rng = np.random.default_rng(0)
    return rng.integers(1, 9, (SIDE, SIDE)) * np.kron(rng.random((6, 6)) < 0.7, np.ones((8, 8), int))


@LAYOUTS
@pytest.mark.parametrize(("begin", "end"), [(1, 47), (8, 40), (11, 13), (13, 11), (47, 47)])
def test_a_range_that_ends_within_blocks_touches_only_its_cells(kind, begin, end):
    u, v = tiled(kind, given := picture()), tiled(kind, 0 * given)

    @sf.jit
    def smooth(begin: int, end: int):
        for i, j in sf.ndrange((1, SIDE - 1), (begin, end)):
            v[i, j] = 1 + u[i, j - 1] + 10 * u[i, j + 1] + 100 * u[i - 1, j]

    smooth(begin, end)
    expected = 0 * given
    whole = 1 + np.roll(given, 1, 1) + 10 * np.roll(given, -1, 1) + 100 * np.roll(given, 1, 0)
    expected[1:-1, begin:end] = whole[1:-1, begin:end]
    np.testing.assert_array_equal(v.to_numpy(), expected)
    assert "cut at the edges of its fields' blocks" in smooth.explain()
    if kind == "pointer":
        assert len(v.to_sparse()[1]) == 64 * expected.reshape(6, 8, 6, 8).any((1, 3)).sum()
    with pytest.raises(IndexError):
        smooth(1, SIDE)


@LAYOUTS
@pytest.mark.parametrize("is_struct_for", [False, True])
def test_offsets_of_any_size_from_a_table(kind, is_struct_for):
    shifts = np.random.default_rng(1).integers(-21, 22, (40, 2))
    u, v, table = tiled(kind, given := picture()), tiled("dense", 0 * given), dense(shifts)

    @sf.func
    def visit(i, j):
        total = 0
        for k in range(len(shifts)):
            a, b = i + table[k, 0], j + table[k, 1]
            if 0 <= a < SIDE and 0 <= b < SIDE:
                total += k * u[a, b]
        v[i, j] = total

    @sf.jit
    def gather():
        if sf.static(is_struct_for):
            for i, j in u:
                visit(i, j)
        else:
            for i, j in sf.ndrange(SIDE, SIDE):
                visit(i, j)

    gather()
    padded = np.pad(given, 21)
    expected = sum(k * padded[a : a + SIDE, b : b + SIDE] for k, (a, b) in enumerate(shifts + 21))
    is_visited = (given != 0) | (kind == "dense" or not is_struct_for)
    np.testing.assert_array_equal(v.to_numpy(), expected * is_visited)
    assert kind == "dense" or not is_struct_for or "neighbour blocks of u resolved" in gather.explain()


@LAYOUTS
def test_a_sweep_sees_the_cell_before_it_across_the_edge_of_a_block(kind):
    u = tiled(kind, given := picture(), size=16)

    @sf.jit
    def accumulate():
        for i in range(SIDE):
            for j in range(1, SIDE):
                u[i, j] += u[i, j - 1]

    accumulate()
    np.testing.assert_array_equal(u.to_numpy(), given.cumsum(1))


class Written(np.ndarray):
    """Remembers which cells were stored to."""

    def __setitem__(self, at, value):
        self.cells[at] = True
        super().__setitem__(at, value)


@LAYOUTS
@pytest.mark.parametrize(
    ("bounds", "line"),
    [
        ("b - 1, a - 1, -1", "v[i, j] = u[i, j] + 2 * u[i, j + 1]"),
        ("a, b", "v[i, 47 - j] = u[i, j + 2]"),
        ("a, b", "v[i, j + 3] = u[i, j] - u[i, 47 - j]"),
        ("a, b", "v[i, j + 3] = 1; u[i, j] = 2"),
        ("a, b", "if j % 16 == i % 5: v[i, j] = 1"),
        ("a, b", "u[i, j] -= u[i, j + 1]"),
        ("a, b", "u[i, j + 1] -= u[i, j]"),
        ("b - 1, a - 1, -1", "u[i, j + 1] -= u[i, j]"),
        ("b - 1, a - 1, -1", "u[i, j] -= u[i, j + 1]"),
        ("a, b", "for k in range(4): v[i, j] += k * u[i, j + k]"),
        ("a // 2, b // 2", "v[i, j] = u[i, 2 * j] + 3 * u[i, 2 * j + 1] + 9 * u[i, 2 * j + 2]"),
    ],
)
def test_rows_in_any_direction_store_and_activate_what_python_does(kind, bounds, line):
    source = (
        f"def kernel(u, v, a: int, b: int):\n for i in range(48):\n  for j in range({bounds}):\n   {line}"
    )
    kernel = sf.jit(plain := define(source, {}, f"<{bounds} {line}>"))
    u, v = tiled(kind, picture()), tiled(kind, 0 * picture())
    for ends in (0, 45), (5, 40), (8, 13), (7, 9), (9, 9), (20, 3):
        expected = [values.view(Written) for values in (picture(), 0 * picture())]
        for field, values in zip((u, v), expected, strict=True):
            field.parent(2).deactivate_all()
            field.from_numpy(np.asarray(values, np.int32))
            values.cells = np.asarray(values) != 0
        kernel(u, v, *ends)
        plain(*expected, *ends)
        for field, values in zip((u, v), expected, strict=True):
            np.testing.assert_array_equal(field.to_numpy(), np.asarray(values))
            blocks = values.cells.reshape(6, 8, 6, 8).any((1, 3))
            assert kind == "dense" or len(field.to_sparse()[1]) == 64 * blocks.sum()


def test_a_factor_that_a_quotient_shares_cancels_only_where_the_rest_cannot_carry():
    cases = [(k, shift, size) for k in (2, -2, 4, 6) for shift in (-1, 0, 1) for size in (4, 8, 12)]
    out = dense(np.zeros((40, 3, len(cases))))

    @sf.jit
    def divide():
        for x, r in sf.ndrange((-20, 20), 3):
            for at, (k, shift, size) in sf.static(enumerate(cases)):
                out[x + 20, r, at] = (k * x + r + shift) // size + 100 * ((k * x + r % 2 + shift) // size)

    divide()
    (k, shift, size), (x, r) = np.transpose(cases), np.mgrid[-20:20, :3][..., None]
    expected = (k * x + r + shift) // size + 100 * ((k * x + r % 2 + shift) // size)
    np.testing.assert_array_equal(out.to_numpy(), expected)
