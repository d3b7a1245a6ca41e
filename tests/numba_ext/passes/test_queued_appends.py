import numpy as np
import pytest

import sparsefield as sf

COUNT, LISTS = 20_000, 37
CELL = np.random.default_rng(0).integers(0, LISTS, COUNT, dtype=np.int32)


def lists(sparse=False, capacity=4096):
    x = sf.Vector.field(2, sf.f64)
    (sf.root.pointer if sparse else sf.root.dense)(sf.i, LISTS).dynamic(sf.j, capacity, 4).place(x)
    return x


def queued(kernel):
    return "are queued" in kernel.explain()


@pytest.mark.parametrize("threads", [1, 3, 8])
@pytest.mark.parametrize("sparse", [False, True])
def test_queued_appends_all_arrive_and_keep_each_iterations_order(init, arch, threads, sparse):
    init(cpu_max_num_threads=threads)
    x = lists(sparse)

    @sf.func
    def put(cell, p):
        for part in range(2):
            x[cell].append([p, part])

    @sf.jit
    def spread(cell):
        for p in cell:
            if p % 3:
                put(cell[p], p)

    spread(CELL)
    assert queued(spread) == (arch == "cpu")
    stored, lengths = x.to_numpy(), x.lengths()
    for cell in range(LISTS):
        rows = stored[cell, : lengths[cell]]
        wanted = [[p, part] for p in np.flatnonzero(cell == CELL) if p % 3 for part in range(2)]
        assert rows[np.argsort(rows[:, 0], kind="stable")].tolist() == wanted


def test_a_queued_append_still_reports_a_full_list_and_a_bad_index(init):
    init(cpu_max_num_threads=3)
    x = lists(capacity=8)

    @sf.jit
    def spread(cell):
        for p in cell:
            x[cell[p]].append([1, 2])

    with pytest.raises(sf.CapacityError):
        spread(CELL)
        sf.sync()
    assert (x.to_numpy() == [1, 2]).all()
    with pytest.raises(IndexError, match="99"):
        spread(np.array([99], np.int32))
        sf.sync()


def test_appends_stay_immediate_where_the_loop_can_tell(init):
    init(cpu_max_num_threads=3)
    x, y, seen = lists(), lists(), sf.field(sf.i32, (2, COUNT))

    @sf.jit
    def watch(cell):
        for p in cell:
            seen[0, p] = x[cell[p]].append([p, 0])
        for p in cell:
            y[cell[p]].append([p, 0])
            seen[1, p] = y[cell[p]].length()

    watch(CELL)
    assert not queued(watch)
    np.testing.assert_array_equal(x.to_numpy()[CELL, seen.to_numpy()[0], 0], np.arange(COUNT))
    assert seen.to_numpy()[1].min() >= 1


def test_a_list_of_the_iterations_own_is_appended_to_at_once(init):
    init(cpu_max_num_threads=3)
    x = lists()

    @sf.jit
    def fill():
        for i in range(LISTS):
            for j in range(1000):
                x[i].append([i, j])

    fill()
    assert not queued(fill)
    np.testing.assert_array_equal(x.to_numpy()[:, :1000], np.moveaxis(np.indices((LISTS, 1000)), 0, -1))
