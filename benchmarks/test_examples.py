"""Whole simulation steps: the programs in `examples/`, unchanged."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks.libraries import FIELDS

pytestmark = pytest.mark.libraries(*FIELDS)


@pytest.fixture
def example(sf, load, monkeypatch):
    monkeypatch.setattr(sf, "jit", sf.kernel, raising=False)
    return lambda name: load(Path(__file__).parents[1] / "examples" / f"{name}.py")


def test_mpm(example, measure, scale):
    module, rng = example("mpm"), np.random.default_rng(0)
    count = 7_200 * scale
    positions = rng.uniform((0.25, 0.4), (0.7, 0.65), (count, 2)).astype(np.float32)
    solid = module.Solid(positions, np.tile(np.float32([0.5, 0]), (count, 1)), 0.0)
    measure("examples: MPM, 20 steps", lambda: solid.advance(20), size=f"{count:,} particles", rounds=9)
    np.testing.assert_allclose(solid.mass.to_numpy().sum(), count, rtol=1e-4)
    np.testing.assert_allclose(solid.v.to_numpy().mean(axis=0), (0.5, 0), atol=1e-3)


def test_sph(example, measure, scale):
    water = example("sph").Water(0.3, 0.55, 0.003 / scale**0.5)
    measure("examples: SPH, one step", water.step, size=f"{water.x.shape[0]:,} particles", rounds=30)
    np.testing.assert_allclose(np.median(water.density.to_numpy()), 1, rtol=0.03)


def test_level_set(example, measure, scale):
    size = 8 * round(256 * scale**0.5)
    curve = example("level_set").Curve(size)
    curve.draw_flower(0.33 * size, 0.1 * size, 5)
    curve.rebuild_band()
    before, calls = curve.area(), []

    def advance():
        calls.append(curve.advance(4.0))

    measure("examples: level set, 20 steps", advance, size=f"{size:,}² cells", rounds=9)
    np.testing.assert_allclose((before - curve.area()) / (4.0 * len(calls)), 2 * np.pi, rtol=0.15)
