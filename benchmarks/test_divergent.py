"""Loops that LLVM's vectoriser gives up on, which run in masked lanes."""

import numpy as np
import pytest

from benchmarks.libraries import FIELDS

pytestmark = pytest.mark.libraries(*FIELDS, "warp")


def test_escape_time(program, measure, scale):
    start = np.random.default_rng(0).uniform(-1.9, 1.9, (200_000 * scale, 2)).astype(np.float32)
    job = program("divergent").Orbits(start)
    measure("divergent: while loop with sin", job.run, size=f"{len(start):,} orbits")
    (angle, momentum), steps = start[:2000].T.astype(float), 0
    for _ in range(100):
        going = abs(momentum) < 2
        momentum += going * (0.1 + 0.08 * np.sin(angle))
        angle += 0.1 * momentum
        steps += going
    np.testing.assert_allclose(job.result()[:2000], steps, atol=1)


def test_svd(program, measure, scale):
    gradient = (np.eye(3) + np.random.default_rng(0).uniform(-0.2, 0.2, (100_000 * scale, 3, 3))).astype("f4")
    job = program("divergent").Rotations(gradient)
    measure("divergent: SVD", job.run, size=f"{len(gradient):,} matrices")
    U, _, Vt = np.linalg.svd(gradient[:2000])
    np.testing.assert_allclose(job.result()[:2000], U @ Vt, atol=2e-2)


def test_neighbour_lists(program, measure, scale):
    n, rng = 100_000 * scale, np.random.default_rng(0)
    position, count = rng.uniform(0, 1.5, (n, 3)).astype(np.float32), rng.integers(20, 64, n, np.int32)
    others = ((np.arange(n)[:, None] + rng.integers(-500, 500, (n, 64))) % n).astype(np.int32)
    job = program("divergent").Crowding(position, count, others)
    measure("divergent: neighbour lists", job.run, size=f"{n:,} particles")
    distance = np.linalg.norm(position[:2000, None] - position[others[:2000]], axis=2)
    terms = (distance < 1) * (np.arange(64) < count[:2000, None]) * (1 - distance) ** 2 * np.exp(-distance)
    np.testing.assert_allclose(job.result()[:2000], terms.sum(axis=1), rtol=1e-4)
