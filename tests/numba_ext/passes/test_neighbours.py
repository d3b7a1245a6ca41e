"""Cell lists and loaded indices: joined runs, listed candidates, prefetches and the corners of stencils."""

import numpy as np
import pytest
from forced_lanes import forced_lanes
from optimised import Code, blocked, dense

import sparsefield as sf

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize("ends", [[0, 2, 2, 5, 9], [0, 4, 1, 6, 3], [3, 3, 3, 3, 3]])
def test_runs_are_walked_in_order_whether_or_not_they_adjoin(ends):
    start, x = dense(ends), dense(range(1, 10))

    @sf.jit
    def walk(home: int) -> int:
        trail = 0
        if home > 0:
            for step in range(-1, 2):
                for j in range(start[home + step], start[home + step + 1]):
                    trail = (trail * 11 + x[j]) % 10007
        return trail

    for home in (1, 2):
        expected = 0
        for j in [j for cell in range(home - 1, home + 2) for j in range(ends[cell], ends[cell + 1])]:
            expected = (expected * 11 + j + 1) % 10007
        assert walk(home) == expected
    assert "walked as one" in walk.explain()


@pytest.mark.parametrize("hazard", ["uses the turn", "breaks", "moves the bounds"])
def test_runs_stay_apart_where_the_walk_could_tell(hazard):
    start = dense([0, 2, 4, 6])

    @sf.jit
    def walk(go: int) -> int:
        total = 0
        if go:
            for cell in range(3):
                for j in range(start[cell], start[cell + 1]):
                    total += j + (cell if sf.static(hazard == "uses the turn") else 0)
                    if sf.static(hazard == "breaks"):
                        if j % 2 == 0:
                            break
                    if sf.static(hazard == "moves the bounds"):
                        start[3] = 5
        return total

    assert walk(1) == {"uses the turn": 21, "breaks": 6, "moves the bounds": 10}[hazard]
    assert "walked as one" not in walk.explain()


def search(each, keeps_last):
    """Nine cells of `each` points. Gives what the kernel finds and says, and what NumPy finds."""
    points = np.random.default_rng(each).random((9 * each, 3)).astype(np.float32)
    x, start, out = sf.Vector.field(3, sf.f32, len(points)), dense(np.arange(10) * each), sf.field(sf.f32, 50)
    x.from_numpy(points)

    @sf.jit
    def attract():
        for i in out:
            total = 0.0
            for a, b in sf.ndrange(3, 3):
                for j in range(start[3 * a + b], start[3 * a + b + 1]):
                    if i != j and (x[i] - x[j]).norm() < 0.5:
                        pull = sf.exp(-(x[i] - x[j]).norm()) * sf.cos(x[j].y)
                        total = pull if sf.static(keeps_last) else total + pull
            out[i] = total

    attract()
    gaps = np.linalg.norm(points[:50, None] - points, axis=2)
    pulls = np.where((gaps > 0) & (gaps < 0.5), np.exp(-gaps) * np.cos(points[:, 1]), 0)
    expected = [row[row > 0][-1] for row in pulls] if keeps_last else pulls.sum(1)
    np.testing.assert_allclose(out.to_numpy(), expected, rtol=1e-4)
    return attract.explain()


@pytest.mark.parametrize("width", [4, 8, 16])
@pytest.mark.parametrize("each", [13, 1500])
def test_candidates_are_listed_and_a_full_list_loses_none(each, width):
    with forced_lanes(width, innermost=True):
        assert "listed first" in search(each, keeps_last=False)


def test_work_that_does_more_than_accumulate_keeps_its_order():
    assert "listed first" in search(13, keeps_last=True)


@pytest.mark.parametrize(("cells", "is_fetched"), [(1 << 20, True), (1 << 10, False)])
def test_only_a_large_field_is_prefetched_and_the_last_index_is_not_overrun(cells, is_fetched):
    x = sf.field(sf.i32, cells)
    x.fill(2)

    @sf.jit
    def gather(ids) -> int:
        total = 0
        for k in ids:
            total += x[ids[k]]
        return total

    assert gather(np.arange(100, dtype=np.int32)) == 200
    assert ("are prefetched" in gather.explain()) == is_fetched


@pytest.mark.parametrize(("reach", "walks"), [(3, 2), (5, 2), (6, 6)])
def test_a_stencil_no_wider_than_a_block_looks_up_its_two_ends(reach, walks):
    (_, x), at, out = blocked(blocks=8), dense(range(24)), dense([0] * 24)
    x.from_numpy(np.arange(32) * (np.arange(32) // 4 % 3 != 1))

    @sf.jit
    def gather():
        for p in at:
            out[p] = sum([x[at[p] + k] * 3**k for k in range(reach)])

    gather()
    values = x.to_numpy()
    assert out.to_numpy().tolist() == [sum(values[p + k] * 3**k for k in range(reach)) for p in range(24)]
    assert Code(gather).count("lookup") == walks
