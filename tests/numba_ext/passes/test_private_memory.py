"""Scattered updates that are not atomic: private sums of narrow types, and extremes that look first."""

import numpy as np
import pytest
from optimised import active, blocked, dense
from typed_scenes import fenced

import sparsefield as sf

pytestmark = pytest.mark.cpu_only
COUNT = 200_000


@pytest.fixture(autouse=True)
def threads(fresh, init):
    init(cpu_max_num_threads=3)


def keys(limit):
    return np.random.default_rng(0).integers(0, limit, COUNT, np.int32)


@pytest.mark.parametrize("home", ["field", "array", "blocks"])
@pytest.mark.parametrize("dtype", [sf.u8, sf.i16, sf.f16])
def test_narrow_sums_wrap_and_do_not_carry_into_their_neighbours(dtype, home):
    x = {
        "field": lambda: sf.field(dtype, 1000),
        "array": lambda: fenced((1000,), dtype.dtype),
        "blocks": lambda: blocked(dtype=dtype, blocks=125, size=8)[1],
    }[home]()
    ids, term, wanted = keys(998), 1 if dtype.is_float else 201, np.zeros(1000, dtype.dtype)

    @sf.jit
    def count(x, ids):
        for i in ids:
            x[ids[i]] += dtype(term)
            x[ids[i] + 2] -= dtype(1)

    for _ in range(2):
        count(x, ids)
        np.add.at(wanted, ids, dtype.dtype.type(term))
        np.subtract.at(wanted, ids + 2, dtype.dtype.type(1))
    assert (x if home == "array" else x.to_numpy()).tolist() == wanted.tolist()
    assert "thread-private memory" in count.explain()


@pytest.mark.parametrize(
    ("dtype", "operator"), [(sf.f32, "max"), (sf.f16, "min"), (sf.u32, "max"), (sf.i8, "min")]
)
def test_extremes_look_first_and_pass_over_nan(dtype, operator):
    ids, values = keys(5000), np.random.default_rng(1).integers(-999, 999, COUNT).astype(dtype.dtype)
    wanted, update = values[:5000].copy(), getattr(sf, f"atomic_{operator}")
    if dtype.is_float:
        values[(ids % 7 == 0) | (values % 3 == 0)], wanted[::2] = np.nan, np.nan
    x = dense(wanted, dtype)

    @sf.jit
    def extremes(ids, values):
        for i in ids:
            update(x[ids[i]], values[i])

    extremes(ids, values)
    getattr(np, f"f{operator}").at(wanted, ids, values)
    np.testing.assert_equal(x.to_numpy(), wanted)
    assert "a look shows" in extremes.explain()


def test_an_extreme_that_changes_nothing_still_activates_and_still_faults():
    _, x = blocked(leaf="bitmasked")

    @sf.jit
    def raise_to(ids):
        for i in ids:
            sf.atomic_max(x[ids[i]], ids[i] - 5)

    raise_to(np.array([1, 9, 1]))
    assert active(x) == {1: 0, 9: 4} and "a look shows" in raise_to.explain()
    with pytest.raises(IndexError, match="-7"):
        raise_to(np.array([1, -7]))


def test_a_look_sees_a_reset_between_two_loops():
    x, ids = dense([0, 0]), dense([1] * 9)

    @sf.jit
    def twice():
        for i in ids:
            sf.atomic_max(x[ids[i]], 100 + i)
        x[1] = 0
        for i in ids:
            sf.atomic_max(x[ids[i]], i)

    twice()
    assert x[1] == 8


def test_adds_before_a_countdown_come_before_the_store_of_the_last_to_arrive():
    ids = keys(64)
    counts, cell_of, mass, waiting = np.bincount(ids), dense(ids), dense([0] * 64), dense([0] * 64)

    @sf.jit
    def deposit():
        for p in cell_of:
            cell = cell_of[p]
            mass[cell] += 1
            if sf.atomic_sub(waiting[cell], 1) == 1 and cell < 8:
                mass[cell] = 0

    for _ in range(10):
        mass.fill(0)
        waiting.from_numpy(counts.astype(np.int32))
        deposit()
        assert mass.to_numpy().tolist() == [0] * 8 + counts[8:].tolist()
    assert "thread-private" not in deposit.explain()


def test_one_iteration_for_each_cell_finds_that_it_was_the_first_to_lower_it():
    ids, level, firsts = keys(999), dense([9] * 1000), dense([0] * 1000)

    @sf.jit
    def visit(ids):
        for i in ids:
            if sf.atomic_min(level[ids[i]], 1 + i % 3) == 9:
                firsts[ids[i]] += 1

    visit(ids)
    assert firsts.to_numpy().tolist() == [1] * 999 + [0] and level.to_numpy().tolist() == [1] * 999 + [9]
    assert "a look shows" in visit.explain()
