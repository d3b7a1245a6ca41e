"""`.vdb` files, checked cell by cell through OpenVDB. `make vdb` installs it and runs these."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsefield as sf

vdb = pytest.importorskip("openvdb")


def scattered(element_type):
    x = sf.field(element_type)
    sf.root.hash(sf.ijk, 1 << 12).bitmasked(sf.ijk, 4).place(x, offset=(-5000,) * 3)
    rng = np.random.default_rng(0)
    return x, np.unique(
        np.vstack([rng.integers(-5000, 5000, (99, 3)), rng.integers(-9, 9, (999, 3))]), axis=0
    )


@pytest.mark.parametrize("shape", [(), (3,)])
def test_active_cells_and_their_values_survive_also_zeros_and_nan(tmp_path, shape):
    x, cells = scattered(sf.math.vec3 if shape else sf.f32)
    values = np.random.default_rng(1).choice(np.float32([0, 0.1, -3, np.nan, np.inf]), (len(cells), *shape))
    x.from_sparse(cells, values)
    path = sf.tools.write_vdb({"ρ": x}, tmp_path / "a", spacing=(0.5, 1, 2), origin=(1, 2, 3))
    grid = vdb.read(path, "ρ")
    found = [grid.getConstAccessor().probeValue(tuple(cell)) for cell in cells.tolist()]
    assert all(is_on for _, is_on in found) and grid.activeVoxelCount() == len(cells)
    assert_array_equal([value for value, _ in found], values)
    assert not np.any([item.value for item in grid.citerOffValues() if item.depth < 3]) and not np.any(
        grid.background
    )
    assert_allclose(grid.transform.indexToWorld((0, 0, 0)), (1.25, 2.5, 4))
    volume = sf.tools.read_vdb(path)["ρ"]
    assert_array_equal(volume.indices, cells)
    assert_array_equal(volume.values, values)
    assert_allclose([volume.spacing, volume.origin], [(0.5, 1, 2), (1, 2, 3)])


def test_a_level_set_has_an_inside(tmp_path):
    sphere = vdb.createLevelSetSphere(20.0)
    sphere.name = "ball"
    vdb.write(str(tmp_path / "theirs.vdb"), sphere)
    ball, phi = sf.tools.read_vdb(tmp_path / "theirs.vdb", "ball")["ball"], scattered(sf.f32)[0]
    assert_allclose(ball.values, np.linalg.norm(ball.indices, axis=1) - 20, atol=1e-4)
    phi.from_sparse(ball.indices, ball.values)
    ours = vdb.read(sf.tools.write_vdb({"phi": phi}, tmp_path / "a", origin=-0.5, level_sets=["phi"]), "phi")
    cells = ours.getConstAccessor()
    assert (
        ours.gridClass == sphere.gridClass
        and cells.getValue((0, 0, 0)) < -2
        and cells.getValue((99, 0, 0)) > 2
    )
    assert_allclose(np.linalg.norm(ours.convertToQuads()[0], axis=1), 20, atol=0.1)


def test_tiles_structs_planes_and_empty_fields(tmp_path):
    x = sf.Struct.field({"n": int, "v": sf.math.vec2}, shape=(2, 3))
    x[1, 2].v = 1, 2
    fields = {"x": x, "block": np.ones((16, 8, 8)), "none": scattered(sf.f32)[0]}
    read = sf.tools.read_vdb(sf.tools.write_vdb(fields, tmp_path / "a.vdb"))
    assert read["x.v"].indices[-1].tolist() == [1, 2, 0] and read["x.v"].values[-1].tolist() == [1, 2, 0]
    assert_array_equal(read["block"].indices, np.argwhere(fields["block"]))
    assert len(read["x.n"].values) == 6 and read["none"].indices.shape == (0, 3)


def test_bad_input_is_named_and_a_full_disk_loses_nothing(tmp_path):
    resource, noise = pytest.importorskip("resource"), {"a": np.random.default_rng(0).random((16, 16, 16))}
    sf.tools.write_vdb(noise, path := tmp_path / "a.vdb")
    good, usual = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(ValueError, match="integers"):
        sf.tools.write_vdb({"a": np.array([2**24 + 1])}, path)
    with pytest.raises(KeyError, match="only a"):
        sf.tools.read_vdb(path, "b")
    for size in (10, len(good) - 9):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
        try:
            with pytest.raises(OSError):
                sf.tools.write_vdb(noise, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert path.read_bytes() == good
        (tmp_path / "cut.vdb").write_bytes(good[:size])
        with pytest.raises(OSError, match="not a whole"):
            sf.tools.read_vdb(tmp_path / "cut.vdb")


def test_a_grid_has_its_fields_background(tmp_path):
    kind = sf.types.struct(distance=sf.f32, flow=sf.math.vec2)
    x, far = sf.field(kind, background=(3, [1, 2])), sf.field(sf.f32, background=np.inf)
    sf.root.bitmasked(sf.ijk, 4).place(x, far)
    far[1, 1, 1] = 0.5
    read = sf.tools.read_vdb(sf.tools.write_vdb({"x": x, "far": far}, tmp_path / "a", level_sets=["far"]))
    assert [read[name].background for name in ("x.distance", "x.flow", "far")] == [3, (1, 2, 0), 0.5]
    assert read["x.distance"].values.tolist() == [3]
