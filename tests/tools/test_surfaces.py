"""`isosurface`: closed, welded, facing outwards, and where the field says."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import map_coordinates

import sparsefield as sf


def edges(triangles):
    return np.concatenate([triangles[:, pair] for pair in ([0, 1], [1, 2], [2, 0])])


def assert_closed_and_welded(vertices, triangles):
    directed = set(map(tuple, edges(triangles).tolist()))
    assert len(directed) == 3 * len(triangles) and directed == {(b, a) for a, b in directed}
    assert len(np.unique(vertices, axis=0)) == len(np.unique(triangles)) == len(vertices)


def volume(vertices, triangles):
    return np.linalg.det((vertices - vertices[0])[triangles]).sum() / 6


@pytest.mark.parametrize("blocks", [8, 1 << 26], ids=["small", "vast"])
def test_a_narrow_band_gives_one_sphere(blocks):
    phi = sf.field(sf.f32, background=3)
    sf.root.hash(sf.ijk, blocks).bitmasked(sf.ijk, 4).place(phi, offset=(-16,) * 3)
    assert [part.shape for part in sf.tools.isosurface(phi)] == [(0, 3), (0, 3)]
    cells = np.argwhere(np.ones((32,) * 3)) - 16
    distance = np.linalg.norm(cells, axis=1) - 10
    phi.from_sparse(cells[abs(distance) < 3], distance[abs(distance) < 3])
    # The level 0 passes through cells, such as (6, 8, 0).
    for level in (0, 0.7):
        vertices, triangles = sf.tools.isosurface(phi, level)
        assert_closed_and_welded(vertices, triangles)
        assert len(vertices) - len(triangles) / 2 == 2
        assert_allclose(np.linalg.norm(vertices, axis=1), 10 + level, atol=0.02)
        assert_allclose(volume(vertices, triangles), 4 / 3 * np.pi * (10 + level) ** 3, rtol=0.01)


def test_every_case_of_a_cube_meets_its_neighbours(arch, monkeypatch):
    monkeypatch.setattr("sparsefield.tools.surfaces._LEAST_ROOM", 100)
    side = 8 if arch == "ptx" else 44
    values = np.pad(np.random.default_rng(0).normal(size=(side - 2,) * 3), 1, constant_values=1)
    x = sf.field(sf.f64, values.shape)
    x.from_numpy(values)
    vertices, triangles = sf.tools.isosurface(x)
    assert_closed_and_welded(vertices, triangles)
    assert len(vertices) == sum(np.diff(values < 0, axis=axis).sum() for axis in range(3))
    assert_allclose(map_coordinates(values, vertices.T, order=1), 0, atol=1e-12)

    # A plane ends at the field's sides, and has a hole round NaN.
    values[...] = np.arange(side) - 2.5
    values[3, 3, 2], values[0, 0, 3] = np.nan, np.inf
    x.from_numpy(values)
    vertices, triangles = sf.tools.isosurface(x)
    assert (vertices[:, 2] == 2.5).all() and len(vertices) == side**2 - 1
    assert len(triangles) == 2 * ((side - 1) ** 2 - 4)


def test_what_has_no_surface():
    with pytest.raises(TypeError, match="three axes"):
        sf.tools.isosurface(sf.field(sf.f32, (4, 4)))
    with pytest.raises(ValueError, match="finite"):
        sf.tools.isosurface(sf.field(sf.f32, (4, 4, 4)), np.nan)
