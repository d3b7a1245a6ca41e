"""What `debug=True` finds, and what it lets pass."""

import re
import warnings

import numpy as np
import pytest

import sparsefield as sf

pytestmark = pytest.mark.cpu_only
N = 64


@pytest.fixture(autouse=True)
def debugging(fresh, init):
    init(debug=True)


def races(kernel, *arguments):
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        kernel(*arguments)
    return [str(warning.message) for warning in told]


def marks(messages):
    """The comments on the lines that each message shows."""
    return sorted(" ".join(sorted(set(re.findall(r"# (\w+)", message)))) for message in messages)


@sf.func
def at(a, i):
    return a[i]


@sf.jit
def shift(a, b):
    for i in range(1, N):
        left = at(a, i - 1)
        b[i] = left + 1


def test_a_race_names_the_cell_both_lines_and_the_calls_once():
    a = np.zeros(N)
    assert races(shift, a, a.copy()) == []
    (message,) = races(shift, a, a)
    lines = message.splitlines()
    assert lines[:2] == [
        "race: two iterations of a parallel loop touch a[1], and one assigns it.",
        "One reads it (at i = 2):",
    ]
    assert [lines[k].strip() for k in (3, 5, 8)] == ["return a[i]", "left = at(a, i - 1)", "b[i] = left + 1"]
    assert [races(shift, a, a) for _ in range(8)] == [[]] * 8


def test_a_race_can_be_made_an_error():
    a = np.zeros(N)
    with warnings.catch_warnings(), pytest.raises(RuntimeWarning, match="race"):
        warnings.filterwarnings("error", "race")
        shift(a, a[::-1])
    shift(a, a.copy())


def test_each_kind_of_race(init):
    init(debug=True, cpu_max_num_threads=1)
    x, v, count = sf.field(sf.f32), sf.Vector.field(3, sf.f32, N), sf.field(sf.i32, ())
    sf.root.hash(sf.ijk, 2**26).dense(sf.ijk, 2).place(x, offset=(-9, 0, 0))

    @sf.jit
    def racing(points: sf.types.ndarray(sf.math.vec2)):
        for i in range(N):
            x[i // 2 - 9, 0, 1] = i  # stores
        for i, j, k in x:
            x[i, j, k] = x[-9, 0, 0]  # cells
        for i in range(N):
            if i == 0:
                count[None] = 0  # cleared
            count[None] += 1  # added
        for i in range(N - 1):
            v[i][i % 3] = v[i + 1][1]  # picked
        for i in range(N - 1):
            points[i].y = points[i + 1].y  # entry
        best = 0
        for i in range(N):
            if i > best:  # tested
                best = i  # kept
        for i in range(N):
            if sf.atomic_add(count[None], 1) < 1000:
                v[0].x = i  # ticket

    found = marks(races(racing, np.zeros((N, 2), np.float32)))
    assert found == ["added cleared", "cells", "entry", "kept", "kept tested", "picked", "stores", "ticket"]


def test_what_is_no_race(init):
    init(debug=True, out_of_bounds="zero")
    u, v, flag = sf.field(sf.f32, (8, 8)), sf.Vector.field(2, sf.f32, N), sf.field(sf.i32, ())
    lock, guarded, arrived = (sf.field(sf.i32, N) for _ in range(3))

    @sf.jit
    def sound(colour: int, order, out) -> int:
        for i, j in u:
            if (i + j) % 2 == colour:
                u[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + 1
        for i in range(N):
            u[i // 8, 8] = i
            flag[None] = 1
            out[order[i]] = i
            v[order[i]].x = v[0].y
        for i in range(N):
            v[i % 2] += v[i]
        for i in range(N):
            while sf.atomic_or(lock[i % 2], 1) == 1:
                pass
            guarded[i % 2] = guarded[i % 2] + 1
            lock[i % 2] = 0
        for i in range(N):
            out[i] = order[i]
            if sf.atomic_add(arrived[i // 2], 1) == 1:
                arrived[i // 2 + N // 2] = out[i] + out[i ^ 1]
        found = 0
        for i in range(N):
            if order[i] > 3:
                found = 1
        return found

    order = np.random.default_rng(0).permutation(N).astype(np.int32)
    for colour in (0, 1, 0):
        assert races(sound, colour, order, np.zeros(N, np.int32)) == []
    assert guarded.to_numpy()[:2].tolist() == [3 * N // 2] * 2


def test_cells_that_are_further_apart_than_the_table_is_long():
    @sf.jit
    def halves(a):
        for i in a:
            a[i] = a[(i + a.shape[0] // 2) % a.shape[0]]

    assert len(races(halves, np.zeros(3 << 22, np.int8))) == 1


def test_a_loop_that_cannot_race_stays_as_it_was():
    u = sf.field(sf.f32, (4, N))

    @sf.jit
    def advance(t: int):
        for i in range(1, N - 1):
            for k in range(2):
                u[t + 1, i] = u[t, i - 1] + u[t, i + 1] + k

    from sparsefield.instruments import instrumented

    advance(0)
    assert not instrumented(advance._last()[0]).statics


def test_blocks_of_pixels_that_an_inner_ndrange_fills_cannot_race():
    pixels = sf.field(sf.i32, (32, 32))

    @sf.jit
    def enlarge():
        for i, j in sf.ndrange(8, 8):
            for di, dj in sf.ndrange(4, 4):
                pixels[4 * i + di, 4 * j + dj] = i + j

    from sparsefield.instruments import instrumented

    enlarge()
    assert pixels[31, 5] == 8 and not instrumented(enlarge._last()[0]).statics
