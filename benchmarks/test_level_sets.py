"""A sphere's distance in a band three cells to each side, in a grid of 512³: dilating, sampling, meshing.

`programs/level_sets_openvdb.cpp` times the same in OpenVDB, whose Python module cannot dilate or sample.
"""

import functools
import math

import numpy as np
import pytest

WIDTH = 3
LEAVES = ["bitmasked", "dense"]


@functools.cache
def band(scale):
    """The grid's side, the radius, and the band's cells with their distances."""
    side, radius = 8 * math.ceil(64 * scale**0.5), 200 * scale**0.5
    blocks = 8 * np.argwhere(np.ones((side // 8,) * 3, bool)).astype(np.int32)
    blocks = blocks[abs(np.linalg.norm(blocks + 3.5 - side / 2, axis=1) - radius) < WIDTH + 7]
    cells = (blocks[:, None] + np.argwhere(np.ones((8, 8, 8))).astype(np.int32)).reshape(-1, 3)
    distances = np.linalg.norm(cells - side / 2, axis=1) - radius
    is_near = abs(distances) < WIDTH
    return side, radius, cells[is_near], distances[is_near].astype(np.float32)


def level_set(program, library, scale, leaves):
    if leaves != "bitmasked" and library.dialect != "fields":
        pytest.skip("it has one kind of leaf")
    side, _, cells, distances = band(scale)
    return program("level_sets").LevelSet(side, cells, distances, WIDTH, leaves)


@pytest.mark.libraries("sparsefield", "warp")
def test_dilate(program, library, measure, scale):
    _, radius, cells, _ = band(scale)
    phi = level_set(program, library, scale, "bitmasked")
    measure("level sets: dilate", phi.dilate, before=phi.refill, size=f"{len(cells):,} cells", rounds=3)
    # Averaged over directions, a cube of side 2 reaches 1.5 cells.
    assert phi.count() == pytest.approx(4 * np.pi * radius**2 * 2 * (WIDTH + 1.5), rel=0.02)


@pytest.mark.libraries("sparsefield", "warp")
@pytest.mark.parametrize("leaves", LEAVES)
@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_sample(program, library, measure, scale, leaves, order):
    side, radius, cells, distances = band(scale)
    rng = np.random.default_rng(0)
    points = cells[abs(distances) < 1]
    points = (points + rng.uniform(-0.25, 0.25, points.shape)).astype(np.float32)
    points = rng.permutation(points) if order == "shuffled" else points
    step = level_set(program, library, scale, leaves).sampler(points)
    found = measure(f"level sets: sample {order} points, {leaves} leaves", step, size=f"{len(points):,}")
    np.testing.assert_allclose(found, np.linalg.norm(points - side / 2, axis=1) - radius, atol=0.01)


@pytest.mark.libraries("sparsefield", "skimage")
@pytest.mark.parametrize("leaves", LEAVES)
def test_isosurface(program, library, measure, scale, leaves):
    side, radius, cells, _ = band(scale)
    phi = level_set(program, library, scale, leaves)
    vertices, triangles = measure(
        f"level sets: isosurface, {leaves} leaves", phi.surface, size=f"{len(cells):,} cells"
    )
    volume = np.linalg.det((vertices - side / 2)[triangles]).sum() / 6
    assert abs(volume) == pytest.approx(4 / 3 * np.pi * radius**3, rel=1e-3)
