"""PLY files are read back by trimesh, and VTK's files by VTK."""

from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsefield as sf

POINTS = np.random.default_rng(0).random((5, 3), np.float32)


@pytest.mark.parametrize("export", ["export_frame", "export_frame_ascii"])
@pytest.mark.parametrize(
    "face_type, faces", [("tri", [[0, 1, 2], [2, 3, 4]]), ("quad", [[0, 1, 2, 3], [4, 3, 2, 1]])]
)
def test_a_ply_file_reads_back_exactly(tmp_path, export, face_type, faces):
    ply = pytest.importorskip("trimesh.exchange.ply")
    writer = sf.tools.PLYWriter(5, 2, face_type, comment="two\nelement lines 3")
    writer.add_vertex_pos(*POINTS.T * 0)
    writer.add_vertex_pos(*POINTS.T)
    writer.add_vertex_id()
    writer.add_vertex_channel("pair", "double", np.arange(10) / 3)
    writer.add_faces(np.ravel(faces))
    writer.add_face_piece([7, -8])
    getattr(writer, export)(3, tmp_path / "a.ply")
    with open(tmp_path / "a_000003.ply", "rb") as stream:
        mesh = ply.load_ply(stream)
    vertex, face = (mesh["metadata"]["_ply_raw"][name]["data"] for name in ("vertex", "face"))
    assert_array_equal(mesh["vertices"], POINTS)
    assert_array_equal(mesh["faces"], faces)
    assert_array_equal(vertex["pair_2"].ravel(), np.arange(1, 10, 2) / 3)
    assert vertex["id"].ravel().tolist() == [0, 1, 2, 3, 4] and face["piece"].ravel().tolist() == [7, -8]


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda w: w.add_vertex_channel("a", "float", np.zeros(4)), ValueError, "4 values for 5"),
        (lambda w: w.add_vertex_channel("a b", "float", np.zeros(5)), ValueError, "one word"),
        (lambda w: w.add_vertex_channel("a", "uchar", np.full(5, 256)), ValueError, "do not fit"),
        (lambda w: w.add_faces([0, 1, 5]), IndexError, "outside"),
        (lambda w: w.export("never.ply"), ValueError, "add_vertex_pos"),
    ],
)
def test_bad_ply_data_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call(sf.tools.PLYWriter(5, 1))


def read_vtk(path):
    """The points, each cell's bounds, and the arrays."""
    reader = pytest.importorskip("vtkmodules.vtkIOXML").vtkXMLUnstructuredGridReader()
    from vtkmodules.util.numpy_support import vtk_to_numpy

    reader.SetFileName(path)
    reader.Update()
    assert reader.GetErrorCode() == 0
    grid = reader.GetOutput()
    arrays = [
        data.GetArray(n)
        for data in (grid.GetCellData(), grid.GetPointData())
        for n in range(data.GetNumberOfArrays())
    ]
    bounds = [grid.GetCell(n).GetBounds() for n in range(grid.GetNumberOfCells())]
    return grid.GetNumberOfPoints(), bounds, {array.GetName(): vtk_to_numpy(array) for array in arrays}


def test_only_active_cells_are_written_and_neighbours_share_corners(tmp_path):
    x = sf.Struct.field({"mass": float, "v": sf.types.vector(2, float)})
    sf.root.pointer(sf.ijk, 16).bitmasked(sf.ijk, 8).place(x, offset=(-64, 0, 0))
    assert read_vtk(sf.tools.write_vtk(x, tmp_path / "empty"))[:2] == (0, [])
    x[-3, 2, 1].mass, x[-2, 2, 1].v = 5, (1, 2)
    count, bounds, arrays = read_vtk(sf.tools.write_vtk(x, tmp_path / "a.1", spacing=0.5, origin=(0, 0, 10)))
    assert (tmp_path / "a.1.vtu").exists() and count == 12
    assert bounds == [(-1.5, -1, 1, 1.5, 10.5, 11), (-1, -0.5, 1, 1.5, 10.5, 11)]
    assert arrays["mass"].tolist() == [5, 0] and arrays["v"].tolist() == [[0, 0, 0], [1, 2, 0]]


def test_a_dense_plane(tmp_path):
    _, bounds, arrays = read_vtk(sf.tools.write_vtk(np.arange(6).reshape(2, 3), tmp_path / "a.vtu"))
    assert bounds[5] == (1, 2, 2, 3, 0, 0) and arrays["values"].tolist() == list(range(6))


def test_particles_keep_their_attributes_names(tmp_path):
    name = 'ρ <"a" & b>'
    path = sf.tools.write_vtk_particles(POINTS[:, :2], tmp_path / "a", v=POINTS, **{name: np.arange(5) > 2})
    _, bounds, arrays = read_vtk(path)
    assert_allclose(np.array(bounds)[:, ::2], POINTS * (1, 1, 0))
    assert_array_equal(arrays["v"], POINTS)
    assert arrays[name].tolist() == [0, 0, 0, 1, 1]
    with pytest.raises(ValueError, match="5 rows"):
        sf.tools.write_vtk_particles(POINTS, path, v=POINTS[:2])


def test_a_channel_is_written_however_its_type_is_spelt(tmp_path):
    writer = sf.tools.PLYWriter(2)
    writer.add_vertex_pos(*np.ones((3, 2)))
    for key, kind in {"a": "float32", "b": np.uint8, "c": sf.f64}.items():
        writer.add_vertex_channel(key, kind, [1, 2])
    with pytest.warns(UserWarning, match="'d' is written as double"):
        writer.add_vertex_channel("d", "half", [0.5, 1 << 40])
    writer.export_ascii(tmp_path / "a.ply")
    lines = (tmp_path / "a.ply").read_text().splitlines()
    assert [line.split()[1] for line in lines[-7:-3]] == ["float", "uchar", "double", "double"]
    assert lines[-1].split()[3:] == ["2", "2", "2", str(1 << 40)]


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("share", [0.05, 0.9])
def test_any_cells_get_their_own_corners_once(tmp_path, axes, share):
    x, side = sf.field(sf.i32, name="x"), {1: 200, 2: 14, 3: 6}[axes]
    sf.root.bitmasked(sf.axes(*range(axes)), side).place(x, offset=(-3,) * axes)
    cells = np.argwhere(np.random.default_rng(axes).random((side,) * axes) < share) - 3
    x.from_sparse(cells, np.arange(len(cells)))
    spacing = (2, 3, 4)[:axes]
    mesh = pytest.importorskip("meshio").read(
        sf.tools.write_vtk(x, tmp_path / "a", spacing=spacing, origin=1)
    )
    order = np.array([(a, b, c) for c in (0, 1) for a, b in [(0, 0), (1, 0), (1, 1), (0, 1)]])
    corners = 1 + (cells[:, None] + order[: 1 << axes, :axes]) * spacing
    assert_array_equal(mesh.points[mesh.cells[0].data], np.pad(corners, ((0, 0), (0, 0), (0, 3 - axes))))
    assert len(mesh.points) == len(np.unique(corners.reshape(-1, axes), axis=0))
    assert_array_equal(mesh.cell_data["x"][0], np.arange(len(cells)))


@pytest.mark.parametrize("kind, size", [("line", 2), ("triangle", 3), ("tetra", 4)])
def test_a_mesh_keeps_its_cells_and_data(tmp_path, kind, size):
    cells, given = sf.Vector.field(size, sf.i32), np.array([[0, 1, 2, 3], [4, 3, 2, 1]])[:, :size]
    sf.root.dynamic(sf.i, 16).place(cells)
    cells.from_sparse([0, 1], given)
    data = {
        "point_data": {"u": POINTS.astype(">f8")},
        "cell_data": {"stress": np.arange(18).reshape(2, 3, 3)},
    }
    path = sf.tools.write_vtk_mesh(POINTS, cells, tmp_path / "a", **data)
    assert_array_equal(pytest.importorskip("meshio").read(path).cells_dict[kind], given)
    count, bounds, arrays = read_vtk(path)
    assert count == 5 and arrays["stress"].ravel().tolist() == list(range(18))
    assert_array_equal(np.array(bounds)[:, ::2], POINTS[given].min(axis=1))
    assert_array_equal(arrays["u"], POINTS)
    with pytest.raises(IndexError, match="5 vertices"):
        sf.tools.write_vtk_mesh(POINTS, given + 1, path)
    with pytest.raises(TypeError, match="integers"):
        sf.tools.write_vtk_mesh(POINTS, given / 1, path)
    assert read_vtk(sf.tools.write_vtk_mesh(POINTS[:0], given[:0], path))[:2] == (0, [])


def test_a_series_is_whole_after_each_frame_and_survives_a_restart(tmp_path):
    def listed():
        entries = ElementTree.parse(tmp_path / "run.pvd").iterfind("Collection/DataSet")
        return [(float(e.get("timestep")), int(e.get("part")), e.get("file")) for e in entries]

    (folder := tmp_path / "ρ & co").mkdir()
    a, b, c = (sf.tools.write_vtk_particles(POINTS, folder / name) for name in "abc")
    series = sf.tools.VTKSeries(tmp_path / "run")
    series.add(0.1, a, b), series.add(np.float32(0.5), b), series.add(0.5, c), series.add(1, c)
    assert [entry[:2] for entry in listed()] == [(0.1, 0), (0.1, 1), (0.5, 0), (0.5, 1), (1, 0)]
    sf.tools.VTKSeries(tmp_path / "run.pvd").add(0.5, a)
    assert listed() == [(0.1, 0, "ρ & co/a.vtu"), (0.1, 1, "ρ & co/b.vtu"), (0.5, 0, "ρ & co/a.vtu")]
    with pytest.raises(FileNotFoundError):
        series.add(2, folder / "absent.vtu")
    (tmp_path / "run.pvd").write_text("notes")
    with pytest.raises(ValueError, match="cannot continue"):
        sf.tools.VTKSeries(tmp_path / "run")
