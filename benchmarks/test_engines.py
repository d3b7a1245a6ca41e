"""Whole steps of four programs in the style of big engines: classes, struct fields, many small kernels."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks.libraries import FIELDS

pytestmark = pytest.mark.libraries(*FIELDS)
STEPS = 7


def test_fluid(program, measure, scale):
    solver = program("fluid").Solver(round(35 * scale ** (1 / 3)))
    before = solver.summary()
    measure("engines: fluid, one step", solver.step, size=f"{solver.ps.count:,} particles", rounds=STEPS)
    after = solver.summary()
    assert after[1] < before[1] and 0 < after[3] < 1
    np.testing.assert_allclose(after[:3], before[:3], atol=1e-3)


def test_soil(library, load, measure, scale):
    library.init(default_fp="f64")
    solver = load(Path(__file__).parent / "programs" / "soil_fields.py").Solver(round(45 * scale ** (1 / 3)))
    before = solver.summary()
    measure("engines: soil, one step", solver.step, size=f"{solver.count:,} points", rounds=STEPS)
    after = solver.summary()
    assert after[1] < before[1]
    np.testing.assert_allclose(after[3], 9.8 * solver.dt * (STEPS + 1), rtol=0.1)


def test_channel(program, measure, scale):
    solver = program("channel").Solver(round(60 * scale ** (1 / 3)))
    measure("engines: channel, one step", solver.step, size=f"{solver.side}³ cells", rounds=STEPS)
    after = solver.summary()
    assert 1e-4 < after[0] < 1e-4 * (STEPS + 2)
    np.testing.assert_allclose(after[1:], [0, 0, 1], atol=1e-5)


def test_grains(program, measure, scale):
    solver = program("grains").Solver(round(256 * scale**0.5))
    measure("engines: grains, one step", solver.step, size=f"{solver.count:,} grains", rounds=STEPS)
    after = solver.summary()
    assert after[2] > 0.1
    np.testing.assert_allclose(after[:2], 0, atol=1e-5)
