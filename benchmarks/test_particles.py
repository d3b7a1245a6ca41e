"""Particle-in-cell transfer: scattering mass and momentum to a grid, and gathering velocity back."""

import numpy as np
import pytest

from benchmarks.libraries import COMPILERS

SIDE = 256


def transferred(position, velocity):
    """The velocities after one trip through the grid, by NumPy in f64."""
    first = (position - 0.5).astype(int)
    t = position - first
    w = 0.5 * (1.5 - t) ** 2, 0.75 - (t - 1) ** 2, 0.5 * (t - 0.5) ** 2
    first -= first.min(axis=0)
    shape = first.max(axis=0) + 3
    nodes = np.stack([np.ravel_multi_index((first + step).T, shape) for step in np.ndindex(3, 3, 3)])
    shares = np.stack([w[i][:, 0] * w[j][:, 1] * w[k][:, 2] for i, j, k in np.ndindex(3, 3, 3)])
    mass = np.bincount(nodes.ravel(), shares.ravel()).clip(min=1e-300)
    flows = [np.bincount(nodes.ravel(), (shares * v).ravel()) / mass for v in velocity.T]
    return np.column_stack([(shares * flow[nodes]).sum(axis=0) for flow in flows])


@pytest.mark.libraries(*COMPILERS)
@pytest.mark.parametrize("timed", ["scatter", "gather"])
def test_transfer(program, measure, scale, timed):
    count, rng = 200_000 * scale, np.random.default_rng(0)
    position = (100 + 31 * scale ** (1 / 3) * rng.random((count, 3))).astype(np.float32)
    velocity = rng.uniform(1, 2, (count, 3)).astype(np.float32)
    transfer = program("particles").Transfer(position, velocity, SIDE)

    def refill():
        transfer.clear()
        transfer.scatter()

    size = f"{count:,} particles"
    if timed == "scatter":
        measure("particles: scatter", transfer.scatter, before=transfer.clear, size=size)
        transfer.gather()
    else:
        measure("particles: gather", transfer.gather, before=refill, size=size)
    np.testing.assert_allclose(transfer.result(), transferred(position, velocity), rtol=1e-4)
