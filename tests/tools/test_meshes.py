"""PLY files are read back by trimesh, and VTK's files by VTK."""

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
    pytest.importorskip("meshio")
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
