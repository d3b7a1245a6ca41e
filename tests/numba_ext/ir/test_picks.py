"""A run-time index into a cell's vector or matrix is an address."""

import numpy as np
import pytest
from optimised import Code, active, dense

import sparsefield as sf


def matrices(home, dtype=sf.i32, **options):
    """Six cells of 2 x 3."""
    if home == "array":
        return sf.Matrix.ndarray(2, 3, dtype, 6, **options)
    if home in ("AOS", "SOA"):
        return sf.Matrix.field(2, 3, dtype, 6, layout=getattr(sf.Layout, home), **options)
    field = sf.Matrix.field(2, 3, dtype)
    sf.root.pointer(sf.i, 3).dense(sf.i, 2).place(sf.field(sf.i8), field)
    return field


@pytest.mark.parametrize("home", ["AOS", "SOA", "array", "blocks"])
def test_picked_and_fixed_entries_see_each_other(home):
    x, wanted = matrices(home), np.arange(36, dtype=np.int32).reshape(6, 2, 3)
    x.from_numpy(wanted)

    def shuffle(x, z):
        for i in range(6):
            x[i][i % 2, i % 3] = x[i][1, 2] + 100
            x[i][0, 1] += x[i][z + 1, 2]
            x[i][1, 0] = 5
            x[i][1, (i + z) % 3] *= 3
            x[i][0, 0] = x[i][1, 0] - x[i][i % 2, 1]

    sf.jit(shuffle)(x, 0)
    shuffle(wanted, 0)
    assert x.to_numpy().tolist() == wanted.tolist()


def test_one_entry_of_a_wide_cell_is_one_access():
    x, out = sf.Vector.field(64, sf.i32, 3), dense([0] * 3)

    @sf.jit
    def tally(k: int):
        for i in x:
            x[i][k + i] += 7
            out[i] = x[i][k]

    tally(61)
    assert np.argwhere(x.to_numpy() == 7).tolist() == [[0, 61], [1, 62], [2, 63]]
    assert out.to_numpy().tolist() == [7, 0, 0] and Code(tally).count("load") == 2


@pytest.mark.parametrize("mode", ["raise", "zero"])
@pytest.mark.parametrize("home", ["AOS", "array"])
def test_an_index_outside_its_row_reaches_no_other_entry(home, mode, init):
    init(out_of_bounds=mode)
    x, out = matrices(home), dense([-1])
    x.fill(1)

    @sf.jit
    def touch(x, row: int, column: int):
        x[2][0, 2] = 1
        x[2][row, column] = 9
        x[2][row, column] += 1
        out[0] = x[2][row, column]

    for at in [(0, 3), (1, -1), (2, 0), (-1, 5)]:
        if mode == "raise":
            with pytest.raises(IndexError):
                touch(x, *at)
                sf.sync()
        else:
            touch(x, *at)
        assert (x.to_numpy() == 1).all() and out[0] == 0


@pytest.mark.parametrize("home", ["AOS", "array"])
def test_an_index_past_a_slice_is_not_one_into_the_whole(home, init):
    init(out_of_bounds="zero")
    x, out = matrices(home), dense([-1, -1])
    x.fill(1)

    @sf.jit
    def touch(x, k: int):
        x[0][0, :2][k] = 9
        out[0] = x[0][0, k]
        x[1][0, k] = 9
        out[1] = x[1][0, :2][k]

    touch(x, 2)
    assert out.to_numpy().tolist() == [1, 0]


def test_a_member_of_a_struct_is_picked_from_and_only_a_good_index_activates(init):
    init(out_of_bounds="zero")
    cells = sf.Struct.field({"before": sf.i16, "entries": sf.types.vector(3, sf.i16), "after": sf.i16})
    sf.root.bitmasked(sf.i, 5).place(cells)

    @sf.jit
    def mark():
        for i in range(5):
            cells[i].entries[i - 1] = sf.i16(i)

    mark()
    found = cells.to_numpy()
    assert found["entries"][1:4].tolist() == np.diag([1, 2, 3]).tolist()
    assert active(cells.before) == active(cells.after) == {1: 0, 2: 0, 3: 0}


@pytest.mark.parametrize("home", ["AOS", "SOA"])
def test_gradients_pass_through_picked_entries(home):
    x, y = (matrices(home, sf.f32, needs_grad=True) for _ in range(2))
    loss, given = sf.field(sf.f32, (), needs_grad=True), np.arange(36, dtype=np.float32).reshape(6, 2, 3)
    x.from_numpy(given)

    @sf.jit
    def spread(x, y):
        for i in range(6):
            y[i][0, i % 3] = x[i][i % 2, i % 3] ** 2
            y[5 - i][1, i % 2] += 3 * x[0][1, i % 3]

    @sf.jit
    def gather(y):
        for i in range(6):
            loss[None] += y[i][0, i % 3] + y[i][1, 1]

    with sf.ad.Tape(loss):
        spread(x, y)
        gather(y)
    wanted, i = np.zeros_like(given), np.arange(6)
    wanted[i, i % 2, i % 3] = 2 * given[i, i % 2, i % 3]
    wanted[0, 1] += 3
    assert x.grad.to_numpy().tolist() == wanted.tolist()
