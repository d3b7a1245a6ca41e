"""Lists that each belong to one iteration of a parallel loop."""

import numpy as np
import pytest
from forced_lanes import forced_lanes
from optimised import dense

import sparsefield as sf

pytestmark = pytest.mark.cpu_only
OWN = "each iteration has a list of its own"


def lists(count):
    x = sf.field(sf.i32)
    sf.root.dense(sf.i, count).dynamic(sf.j, 4096, chunk_size=4).place(x)
    return x


@pytest.mark.parametrize("shift", [0, 1])
def test_lanes_empty_fill_and_read_them_unless_a_neighbour_is_touched(init, shift):
    init(cpu_max_num_threads=1)
    x, sums = lists(701), dense([0] * 700)

    @sf.jit
    def refill():
        for i in sums:
            x[i].deactivate()
            for k in range(30):
                if (i + k) % 3 == 0:
                    x[i].append(k)
            sums[i] = x[i, x[i].length() - 1] + 100 * x[i + shift].length()

    with forced_lanes(16):
        refill()
        explained = refill.explain()
    assert (OWN in explained) == ("runs lane by lane" not in explained) == (shift == 0)
    np.testing.assert_array_equal(sums.to_numpy(), 27 + -np.arange(700) % 3 + 1000 * (shift == 0))


def test_a_list_that_a_row_of_iterations_shares_is_not_their_own(init):
    init(cpu_max_num_threads=4)
    x = lists(3)

    @sf.jit
    def fill():
        for i, j in sf.ndrange(3, 4000):
            x[i, x[i].append(-1)] = j

    fill()
    assert OWN not in fill.explain()
    np.testing.assert_array_equal(np.sort(x.to_numpy()[:, :4000]), np.tile(np.arange(4000), (3, 1)))


@pytest.mark.parametrize("is_searched", [False, True])
def test_a_search_that_appends_lists_its_candidates_unless_it_searches_those_lists(init, is_searched):
    init(cpu_max_num_threads=1)
    where = np.random.default_rng(0).random(400).astype(np.float32)
    cells, found, x = lists(420), lists(420), dense(where, sf.f32)
    found, members = cells if is_searched else found, [np.flatnonzero(where // 0.1 == c) for c in range(10)]
    for c, own in enumerate(members):
        for j in own.tolist():
            cells[c].append(j)

    @sf.jit
    def search():
        for i in x:
            for c in range(10):
                for m in range(cells[c].length()):
                    j = cells[c, m]
                    if (x[i] - x[j]) * (x[i] - x[j]) < 1e-4:
                        found[i + 10].append(j)

    search()
    assert ("listed first" in search.explain()) != is_searched
    order = np.concatenate(members)
    for i, row in enumerate(found.to_numpy()[10:410]):
        near = order[(where[i] - where[order]) ** 2 < np.float32(1e-4)]
        assert row[: found[i + 10].length()].tolist() == near.tolist()
