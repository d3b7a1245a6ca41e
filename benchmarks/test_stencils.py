"""A spherical shell in a sparse grid: activating it, a 7-point stencil over it, and a sum."""

import math

import numpy as np
import pytest

from benchmarks.libraries import COMPILERS

STAGES = ["activate", "stencil", "reduce"]


@pytest.mark.libraries(*COMPILERS)
@pytest.mark.parametrize("timed", STAGES)
def test_narrow_band(program, measure, scale, timed):
    run_band(program, measure, scale, timed, "narrow band")


@pytest.mark.libraries("sparsefield")
@pytest.mark.parametrize("timed", STAGES)
def test_narrow_band_under_hash(program, measure, scale, timed):
    run_band(program, measure, scale, timed, "narrow band under hash", is_hashed=True)


def run_band(program, measure, scale, timed, title, **options):
    radius = 25 * math.sqrt(scale)
    side = 8 * math.ceil((radius + 4) / 4)
    distance = np.linalg.norm(np.indices((side,) * 3, np.float32) + 0.5 - side / 2, axis=0)
    inside = abs(distance - radius) < 0.75
    blocks = np.ascontiguousarray(np.argwhere(inside), np.int32)
    band = program("band").Band(blocks, side, **options)

    for stage in STAGES:
        step = getattr(band, stage)
        size = f"{512 * len(blocks):,} cells of {8 * side}³"
        total = measure(f"{title}: {stage}", step, size=size) if stage == timed else step()

    # With u = 1, the stencil counts a cell's faces that border on nothing.
    assert total == 64 * sum(np.count_nonzero(np.diff(inside, axis=axis)) for axis in range(3))
