"""Whatever takes a field sees its active cells, and a list up to its length."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tree_model import cells_of, placed

import sparsefield as sf
from sparsefield.algorithms import PrefixSumExecutor, parallel_sort

POINTS = [[0.25, 0.5], [0.5, 0.25], [0.75, 0.75]]


def listed(values, kind=sf.i32, capacity=12):
    x = placed([("dynamic", "i", capacity)], kind)
    for value in values:
        x.append(value)
    return x


def masked(values, kind=sf.i32, at=(1, 4, 9)):
    x = placed([("bitmasked", "i", 12)], kind)
    for index, value in zip(at, values, strict=True):
        x[index] = value
    return x


def test_a_restored_list_has_the_saved_lengths():
    x, sibling = sf.field(sf.i32), sf.field(sf.f64)
    lists = sf.root.pointer(sf.i, 4).dynamic(sf.j, 99, chunk_size=2)
    lists.place(x, sibling, offset=(-1, 5))
    x[0, 7], x[1, 5], x[2, 9], sibling[0, 6] = 1, 2, 0, 3
    saved = copy.deepcopy(x)
    x[-1, 6], x[0, 50], x[1, 5], sibling[0, 8] = 4, 5, 6, 7
    x[2].deactivate()
    x.copy_from(saved)
    assert x.lengths().tolist() == [0, 3, 1, 5] and cells_of(x) == cells_of(saved)
    x[0, 51] = 1
    assert (x[0, 50], sibling[0, 6], sibling[0, 8]) == (0, 3, 0)


def test_a_copy_into_a_longer_list_has_its_gradient():
    (a, b), loss = (sf.field(sf.f32, needs_grad=True) for _ in "ab"), sf.field(sf.f32, (), needs_grad=True)
    for x, last in ((a, 0), (b, 4)):
        sf.root.dynamic(sf.i, 9).place(x)
        x[last] = 3

    @sf.jit
    def total():
        for i in b:
            loss[None] += b[i] ** 2 + 1

    with sf.ad.Tape(loss):
        b.copy_from(a), total()
    assert (loss[None], a.grad[0]) == (10, 6)


def test_a_list_takes_the_longest_of_the_lists_that_its_entries_come_from():
    target, source = listed([[9, 9]] * 5, sf.math.ivec2), sf.Vector.field(2, sf.i32)
    for entry, values in enumerate(([1, 2, 3], [4])):
        sf.root.dynamic(sf.i, 12).place(part := source.get_scalar_field(entry))
        for value in values:
            part.append(value)
    target.copy_from(source)
    assert target.to_sparse()[1].tolist() == [[1, 4], [2, 0], [3, 0]]


@pytest.mark.parametrize("make", [listed, masked])
def test_sorts_and_sums_keep_the_active_cells(make):
    keys, values, dense, short = make([5, -3, 9]), make([1, 0, 3]), np.arange(12), np.arange(3)
    a, b, c = at = [cell for (cell,) in cells_of(keys)]
    for moved in (values, dense, short):
        parallel_sort(copy.deepcopy(keys), moved)
    assert list(cells_of(values).values()) == [0, 1, 3] and short.tolist() == [1, 0, 2]
    assert dense.tolist() == [{a: b, b: a}.get(k, k) for k in range(12)]
    parallel_sort(keys)
    assert cells_of(keys) == {(a,): -3, (b,): 5, (c,): 9}
    PrefixSumExecutor(c).run(keys), PrefixSumExecutor(12).run(values)
    assert [keys[k] for k in at] == [-3, 2, 9] and cells_of(values) == {(a,): 0, (b,): 1, (c,): 4}
    with pytest.raises(ValueError, match="3 keys and 2 values"):
        parallel_sort(keys, listed([1, 2]))


def test_an_empty_list_stays_empty():
    keys = listed([], capacity=1 << 30)
    parallel_sort(keys, listed([])), PrefixSumExecutor(1 << 30).run(keys)
    assert keys.length() == 0


@pytest.mark.parametrize("make", [listed, masked])
def test_particles_are_saved_with_their_own_attributes(tmp_path, make):
    meshio, points = pytest.importorskip("meshio"), make(POINTS, sf.math.vec2)
    mass, state = make([1, 0, 3]), sf.Struct.field({"age": sf.i32}, shape=12)
    state.age.from_numpy(np.arange(12))
    path = sf.tools.write_vtk_particles(points, tmp_path / "a", mass=mass, state=state, rank=[7, 8, 9])
    found = meshio.read(path)
    assert found.points[:, :2].tolist() == POINTS
    expected = {"mass": [1, 0, 3], "state.age": [k for (k,) in cells_of(mass)], "rank": [7, 8, 9]}
    assert {name: column.tolist() for name, column in found.point_data.items()} == expected

    writer = sf.tools.PLYWriter(3, 1)
    writer.add_vertex_pos(mass, mass, mass), writer.add_faces(listed([2, 1, 0]))
    writer.export_ascii(tmp_path / "a.ply")
    assert (tmp_path / "a.ply").read_text().endswith("end_header\n1 1 1\n0 0 0\n3 3 3\n3 2 1 0\n")


@pytest.mark.parametrize("make", [listed, masked])
def test_a_gui_draws_nothing_for_the_cells_that_are_not_there(make):
    def picture(points, others, colours):
        gui = sf.GUI("test", 32, show_gui=False)
        gui.circles(points, 3, colours), gui.lines(points, others, color=colours), gui.arrows(points, others)
        gui.triangles(points, others, np.full((3, 2), 0.5), colours)
        return gui.get_image()

    colours = [0xFF0000, 0x00FF00, 0x0000FF]
    found = picture(make(POINTS, sf.math.vec2), make(POINTS[::-1], sf.math.vec2), make(colours))
    assert_array_equal(found, picture(np.array(POINTS), np.array(POINTS[::-1]), np.array(colours)))


def test_a_scene_holds_nothing_for_them():
    corners, scene = [[*point, 1] for point in POINTS], sf.ui.Scene()
    few, scattered = listed(corners, sf.math.vec3), masked(corners, sf.math.vec3, (2, 3, 9))
    scene.particles(few, 1, per_vertex_radius=np.arange(12))
    scene.particles(scattered, 1, per_vertex_radius=np.arange(12), index_offset=3, index_count=7)
    scene.lines(scattered, 1), scene.mesh(few), scene.mesh(scattered, listed([9, 2, 3]))
    scene.mesh_instance(few, transforms=listed([np.eye(4)] * 2, sf.math.mat4))
    spheres, some, lines, mesh, indexed, copies = (item.arrays for item in scene._take().items)
    assert (spheres["sizes"].tolist(), some["sizes"].tolist()) == ([0, 1, 2], [3, 9])
    assert lines["positions"].tolist() == corners[:2] and len(copies["columns"]) == 8
    assert (mesh["corners"].tolist(), indexed["corners"].tolist()) == ([0, 1, 2], [9, 2, 3])


def test_nor_does_a_canvas():
    layers, points = [], listed([*POINTS, [1, 1]], sf.math.vec2)
    canvas = sf.ui.Canvas(SimpleNamespace(add=layers.append, size=(8, 8)))
    canvas.circles(points, 1), canvas.lines(points, 1), canvas.triangles(points)
    discs, lines, triangles = (layer.items[0].arrays for layer in layers)
    assert (len(discs["positions"]), len(lines["positions"]), len(triangles["corners"])) == (4, 4, 3)


def test_linear_algebra_takes_what_a_list_holds():
    def diagonal(at):
        builder = sf.linalg.SparseMatrixBuilder(n := max(at) + 1, n, 99)
        builder.add_triplets(listed(at), listed(at), 2)
        return builder.build()

    A, x = diagonal([0, 1, 2]), listed([1, 2, 3])
    assert A.diagonal().tolist() == [2, 2, 2] and (A @ x).tolist() == [2, 4, 6]
    full = diagonal([1, 11])
    assert (full @ x).tolist() == (x @ full).tolist() == [0, 4] + [0] * 10
    assert sf.linalg.dirichlet(A, np.ones(3), listed([2]), 5)[1].tolist() == [1, 1, 10]
