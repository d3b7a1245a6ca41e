"""Cost and memory follow what is live, and many threads change no result."""

import os
import sys

import numpy as np
import pytest
from processes import reported_by

import sparsefield as sf
from sparsefield.fields import upkeep
from sparsefield.routines.offsets import PEAK
from sparsefield.runtime.backend import backend_for

pytestmark = pytest.mark.cpu_only
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@sf.jit
def put(x, cells):
    for k in cells:
        x[cells[k]] += 1


@sf.jit
def keep(x, node, every: int):
    for i in node:
        if i % every:
            sf.deactivate(node, i)


@sf.jit
def visits(x, seen):
    for i in x:
        seen[i] += x[i]


def ever_taken(node):
    return node.tree.memory.load(sf.i64, node.tree.address + node.level.pool + PEAK)


@pytest.mark.parametrize(("threads", "leaf"), [(2, "dense"), (9, "dense"), (9, "bitmasked")])
def test_thinning_and_refilling(threads, leaf):
    sf.init(cpu_max_num_threads=threads)
    x, node, rng = sf.field(sf.i32), sf.root.pointer(sf.i, 70_000), np.random.default_rng(0)
    getattr(node, leaf)(sf.i, 2).place(x)
    model = np.zeros((70_000, 2), np.int32)
    for count, every in [(50, 2), (60_000, 2), (9000, 999), (40, 3), (300, 2), (50_000, 7), (10, 70_000)] * 2:
        cells = rng.integers(0, model.size, count)
        put(x, cells), np.add.at(model.reshape(-1), cells, 1)
        keep(x, node, every)
        model[np.arange(70_000) % every != 0] = 0
        visits(x, seen := np.zeros(model.size, np.int32))
        np.testing.assert_array_equal(seen, model.ravel())
        assert node.stats().blocks == model.any(axis=1).sum()
    assert upkeep._form(node.tree, None)[0] == ("threads" if threads > 2 else "cpu")


def test_many_threads_list_in_coordinate_order():
    sf.init(cpu_max_num_threads=5)
    x, node = sf.field(sf.i32), sf.root.pointer(sf.i, 70_000)
    node.dense(sf.i, 2).place(x)
    blocks = np.random.default_rng(1).permutation(70_000)[:20_000]
    put(x, 2 * blocks), visits(x, np.zeros(140_000, np.int32))
    items = node.tree.memory.load(sf.i64, node.tree.address + node.level.listing)
    keys = sf.runtime.memory.words_at(items, 40_002)[::2]
    assert list(keys) == [20_000, *sorted(blocks)]


@pytest.mark.parametrize("kind", ["list", "pointer"])
def test_a_cell_refilled_within_one_loop_gets_its_block_back(kind):
    x, top = sf.field(sf.i32), sf.root.dense(sf.i, 3)
    node = top.dynamic(sf.j, 8, chunk_size=8) if kind == "list" else top.pointer(sf.j, 1)
    (node if kind == "list" else node.dense(sf.j, 8)).place(x)

    @sf.jit
    def reuse() -> int:
        stale = 0
        for i in range(3):
            for r in range(1000):
                sf.deactivate(node, [i, 0])
                x[i, r % 8] = 1
                stale += x[i, (r + 7) % 8]
        return stale

    assert reuse() == 0
    assert ever_taken(node) <= 6


def test_appends_that_cannot_fit_are_not_all_queued(monkeypatch):
    x = sf.field(sf.i64)
    sf.root.dense(sf.i, 100_000).dynamic(sf.j, 1000).place(x)
    workers = backend_for("cpu").workers
    sizes, empty = [], workers.empty_queues

    @sf.jit
    def flood():
        for p in range(4_000_000):
            x[p % 4].append(p)

    def measure():
        sizes.append(int((workers._queues[:, :, 2] - workers._queues[:, :, 0]).sum()))
        empty()

    workers.provide(sf.cfg.threads, [])
    workers.empty_queues()
    monkeypatch.setattr(workers, "empty_queues", measure)
    with pytest.raises(sf.CapacityError):
        flood()
    assert x.lengths()[:5].tolist() == [1000] * 4 + [0] and 0 < sizes[-1] < sf.cfg.threads << 20


PEAKED = """
@sf.jit
def touch(x, first: int, blocks: int):
    for b in range(first, first + blocks):
        x[64 * b + 5] += 1

@sf.jit
def thin(node, kept: int):
    for b in node:
        if b != kept:
            sf.deactivate(node, b)

def after_peak(kept):
    x, node = sf.field(sf.i32), sf.root.pointer(sf.i, 1 << 18)
    node.dense(sf.i, 64).place(x)
    touch(x, 0, 4), thin(node, 0)
    before = megabytes()
    touch(x, 0, 1 << 18)
    peak = megabytes()
    for _ in range(6):
        thin(node, kept), touch(x, 9, 4)
    after = megabytes()
    touch(x, 0, 1 << 18)
    return peak - before, after - before, int(x.to_numpy().sum()) - (1 << 18)

report(none=after_peak(-1), high=after_peak((1 << 18) - 1))
"""


@on_linux
def test_memory_comes_back_after_a_peak(tmp_path):
    result = reported_by(PEAKED, tmp_path)
    assert [sums for _, _, sums in result.values()] == [4, 5]
    assert all(peak > 60 and after < 16 for peak, after, _ in result.values()), result


@on_linux
def test_other_thread_counts_leave_no_files_open():
    def open_files_after(counts):
        for threads in counts:
            sf.init(cpu_max_num_threads=threads)
            put(sf.field(sf.i32, 8), np.arange(8))
        return len(os.listdir("/proc/self/fd"))

    assert open_files_after([2, 3]) == open_files_after([2, 3, 1] * 5)
