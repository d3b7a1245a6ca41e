"""One limit on the memory of all sparse trees, and nested loops that stay within it."""

import gc

import numpy as np
import pytest

import sparsefield as sf
from sparsefield.runtime.backend import backends

pytestmark = pytest.mark.gpu
LIMIT = 4 << 20


def blocks(count=1 << 12, size=1024):
    x = sf.field(sf.i32)
    sf.root.pointer(sf.i, count).dense(sf.i, size).place(x)
    return x


@sf.jit
def touch(x: sf.template(), count: int) -> int:
    """How many of the blocks were not zero."""
    stale = 0
    for block in range(count):
        stale += sf.atomic_add(x[block * 1024], block + 1) != 0
    return stale


@pytest.fixture
def heap(init):
    init(device_memory_GB=LIMIT / 2**30)
    return backends["cuda"].memory.heap


def test_the_limit_is_on_the_total_and_one_tree_may_take_most_of_it(heap):
    fields = [blocks() for _ in range(6)]
    for x in fields:
        touch(x, 3)
    touch(fields[5], 500)
    assert heap.size <= LIMIT
    with pytest.raises(MemoryError, match="device_memory_GB"):
        touch(fields[0], 500)
    assert [x[2048] for x in fields[1:]] == [3, 3, 3, 3, 6]


def test_a_small_tree_reserves_little_and_reset_returns_it(init):
    init(device_memory_fraction=0.9)
    x, heap = blocks(8), backends["cuda"].memory.heap
    touch(x, 8)
    assert 0 < heap.size < 65 << 20
    sf.reset()
    assert heap.size == 0


def test_the_memory_of_a_tree_that_has_gone_comes_back_zeroed(heap):
    kept = blocks()
    touch(kept, 2)
    for _ in range(4):
        x = blocks()
        assert touch(x, 500) == 0
        del x
        gc.collect()
    assert touch(kept, 500) == 2


def test_a_nested_loop_shares_one_listing(heap):
    x, y = blocks(1024, 1), blocks(1024, 1)
    x.from_sparse(np.arange(0, 1024, 2)[:, None], np.ones(512, np.int32))

    @sf.jit
    def count_below():
        for i in range(1024):
            for j in x:
                if j >= i:
                    break
                y[i] += x[j]

    count_below()
    assert "listed once" in count_below.explain()
    np.testing.assert_array_equal(y.to_numpy(), (np.arange(1024) + 1) // 2)


def test_a_nested_loop_sees_what_its_own_iteration_activated(heap):
    x = blocks(64, 1)

    @sf.jit
    def find_own(found):
        for i in found:
            x[i % 64] = 1
            for j in x:
                found[i] += j == i % 64

    found = np.zeros(1000, np.int32)
    find_own(found)
    assert "listed once" not in find_own.explain()
    assert (found == 1).all()


def test_one_loop_may_refill_a_small_tree_many_times():
    x = blocks(2, 16)

    @sf.jit
    def churn():
        sf.loop_config(serialize=True)
        for k in range(2000):
            sf.deactivate(x.parent(2), [0])
            x[0] += k

    churn()
    assert x[0] == 1999
