"""Gathers that lanes guess to be neighbours, or to lie within a few vectors."""

from unittest import mock

import numpy as np
import pytest
from forced_lanes import forced_lanes
from optimised import dense
from typed_scenes import fenced

import sparsefield as sf
from sparsefield.numba_ext.codegen.cpu import CpuTarget
from sparsefield.numba_ext.codegen.lanes.control import _Control

pytestmark = pytest.mark.cpu_only
GUESSED = "loaded together while they lie as guessed"


@sf.func
def sample(q, u, v):
    return q[sf.max(0, sf.min(63, sf.Vector([int(u), int(v)])))]


@pytest.mark.parametrize("width", [8, 16])
@pytest.mark.parametrize("reach", [0, 3, 200])
def test_clamped_corners_are_right_inside_and_at_the_edges(width, reach):
    @sf.jit
    def corners(q, shift, out):
        for i, j in out:
            u, v = sf.floor(i + shift[i, j]), sf.floor(j - shift[i, j])
            out[i, j] = sample(q, u, v) + 3 * sample(q, u + 1, v) + 9 * sample(q, u, v + 1)

    rng, (i, j) = np.random.default_rng(0), np.indices((64, 64))
    q, shift, out = (
        rng.integers(999, size=(64, 64)),
        rng.integers(-4 * reach, 4 * reach + 1, (64, 64)) / 4,
        dense(i),
    )
    with forced_lanes(width):
        corners(dense(q), dense(shift, sf.f32), out)
        assert GUESSED in corners.explain()
    (u, above), (v, right) = (
        np.clip(np.floor([at, at + 1]), 0, 63).astype(int) for at in (i + shift, j - shift)
    )
    np.testing.assert_array_equal(out.to_numpy(), q[u, v] + 3 * q[above, v] + 9 * q[u, right])


def test_cells_that_the_loop_writes_are_not_guessed():
    @sf.jit
    def chase(x, at):
        sf.loop_config(serialize=True)
        for i in range(64):
            x[min(at[i] + 1, 63)] = x[min(at[i], 63)] + 1

    x = dense([0] * 64)
    with forced_lanes(8):
        chase(x, dense(range(64)))
        assert GUESSED not in chase.explain()
    assert x.to_numpy().tolist() == [*range(63), 64]


def test_a_guessed_neighbour_outside_its_field_still_raises():
    @sf.jit
    def pairs(x, at, out):
        for i in out:
            out[i] = x[at[i]] + x[at[i] + 1]

    with forced_lanes(8):
        with pytest.raises(IndexError, match="300"):
            pairs(dense(range(300)), dense([5] * 20 + [299] + [7] * 11), dense([0] * 32))
        assert GUESSED in pairs.explain()


@pytest.mark.parametrize("width", [8, 16])
@pytest.mark.parametrize("dtype", [sf.f32, sf.i64])
@pytest.mark.parametrize("home", ["table", "field", "array"])
def test_resampling_picks_from_whole_vectors_at_any_pace(home, dtype, width, init):
    init(offline_cache=False)

    @sf.jit
    def resample(x, out, pace: float):
        for i in out:
            if i % 7 != 0:
                out[i] = x[min(int(i * pace), x.shape[0] - 1)]

    count, i = 20 if home == "table" else 100, np.arange(150)
    x = fenced((count,), dtype.dtype)
    x[:] = 3 * np.arange(count) + 1
    given, real = x if home == "array" else dense(x, dtype), _Control.move_clustered
    with (
        forced_lanes(width),
        mock.patch.object(_Control, "move_clustered", autospec=True, side_effect=real) as spy,
    ):
        for pace in (0, 0.25, 1, 1.75, 5):
            resample(given, out := np.zeros(150, x.dtype), pace)
            np.testing.assert_array_equal(out, x[np.minimum(i * pace, count - 1).astype(int)] * (i % 7 != 0))
    assert spy.called == (width == 16 and CpuTarget().can_pack())
