"""Dense fields of scalars, vectors, matrices and structs, in every arrangement."""

import numpy as np
import pytest
from tree_model import placed

import sparsefield as sf


def numbered(shape, dtype=np.int32):
    return np.arange(1, np.prod(shape, dtype=int) + 1).astype(dtype).reshape(shape)


@sf.jit
def add_coordinates(x):
    for I in sf.grouped(x):
        for axis in sf.static(range(len(x.shape))):
            x[I] += I[axis] * 100**axis


@pytest.mark.parametrize("shape", [(), (1,), (7,), (3, 5), (2, 1, 3), (2, 3, 2, 1, 3)])
def test_python_and_numpy_see_the_same_cells(shape):
    x, array = sf.field(sf.i32, shape), numbered(shape)
    assert x.shape == shape and x.dtype is sf.i32 and not x.to_numpy().any()
    x.from_numpy(array)
    for index in np.ndindex(shape):
        assert x[index or None] == array[index]
        x[index or None] = -array[index]
    np.testing.assert_array_equal(x.to_numpy(), -array, strict=True)


@pytest.mark.parametrize("name", "i8 i16 i32 i64 u8 u16 u32 u64 f32 f64".split())
def test_each_scalar_type_keeps_its_extremes(name):
    x = sf.field(getattr(sf, name), 3)
    limits = (np.finfo if name[0] == "f" else np.iinfo)(x.dtype)
    x[0], x[2] = limits.min, limits.max
    assert (x[0], x[1], x[2]) == (limits.min, 0, limits.max)
    assert x.to_numpy().dtype == np.dtype(x.dtype)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sf.field(sf.i32, (6, 15), offset=(-2, 5)),
        lambda: sf.field(sf.i32, (6, 15), order="ji"),
        lambda: placed([("dense", "ij", (2, 5)), ("dense", "ij", 3)], offset=(1, -20)),
        lambda: placed([("dense", "j", 5), ("dense", "i", 6), ("dense", "j", 3)]),
    ],
    ids=["offset", "transposed", "tiled", "interleaved"],
)
def test_a_struct_for_visits_each_cell_once_by_its_index(make):
    x, array = make(), numbered((6, 15))
    x.from_numpy(array)
    add_coordinates(x)
    i, j = np.indices((6, 15)) + np.reshape(x.offset, (2, 1, 1))
    np.testing.assert_array_equal(x.to_numpy(), array + i + 100 * j)
    assert x[i[4, 7], j[4, 7]] == x.to_numpy()[4, 7]


def test_fields_of_one_node_do_not_overlap():
    fields = [sf.field(dtype) for dtype in (sf.u8, sf.f64, sf.i16, sf.f32)]
    sf.root.dense(sf.i, 5).place(*fields)
    for step, x in enumerate(fields):
        x.from_numpy(numbered(5) + 10 * step)
    assert [x.to_numpy().tolist() for x in fields] == [(numbered(5) + 10 * k).tolist() for k in range(4)]


def test_a_field_placed_on_the_root_has_no_axes():
    x, y = sf.field(sf.i32), sf.Vector.field(2, sf.f32)
    sf.root.place(x, y)
    x[None], y[None] = 3, [1, 2]
    assert (x.shape, x[None], y[None].to_list()) == ((), 3, [1, 2])


@pytest.mark.parametrize("layout", [sf.Layout.AOS, sf.Layout.SOA])
def test_matrix_fields(layout):
    m, v = sf.Matrix.field(2, 3, sf.f32, 4, layout=layout), sf.Vector.field(2, sf.f32, 4, layout=layout)
    array = numbered((4, 2, 3), np.float32)
    m.from_numpy(array)

    @sf.jit
    def multiply():
        for i in m:
            v[i] = m[i] @ sf.Vector([1.0, 0.0, 2.0])

    multiply()
    np.testing.assert_array_equal(v.to_numpy(), array @ [1, 0, 2])
    np.testing.assert_array_equal(m.get_scalar_field(1, 2).to_numpy(), array[:, 1, 2])
    assert (m.n, m.m, v.n, v.to_numpy(keep_dims=True).shape) == (2, 3, 2, (4, 2, 1))


def test_an_element_seen_from_python_is_a_view():
    v = sf.Vector.field(3, sf.i32, 2)
    element = v[1]
    element[0], element.z = 4, 6
    v[1][1] += 5
    assert v.to_numpy().tolist() == [[0, 0, 0], [4, 5, 6]]
    v[1] = v[1].zyx
    assert element.to_list() == [6, 5, 4]


@pytest.mark.parametrize("layout", [sf.Layout.AOS, sf.Layout.SOA])
def test_struct_fields(layout):
    inner = sf.types.struct(tag=sf.u8, weight=sf.f64)
    p = sf.Struct.field({"at": sf.types.vector(2, sf.f32), "more": inner}, shape=3, layout=layout)
    p[1] = {"at": [1, 2], "more": inner(7, 0.5)}
    p[2].more.weight = 2

    @sf.jit
    def move():
        for i in p:
            p[i].at += p[i].more.weight

    move()
    arrays = p.to_numpy()
    assert arrays["at"].tolist() == [[0, 0], [1.5, 2.5], [2, 2]] and p.more.tag[1] == 7
    p.fill(0)
    assert p[1].more.tag == 0
    p.from_numpy(arrays)
    assert p[1].to_dict() == {"at": [1.5, 2.5], "more": {"tag": 7, "weight": 0.5}}


def test_fill_from_python_and_in_a_kernel():
    x, v = sf.field(sf.f32, (2, 3)), sf.Vector.field(2, sf.i32, 3)
    x.fill(1.5)
    v.fill([1, 2])
    assert (x.to_numpy() == 1.5).all() and v.to_numpy().tolist() == [[1, 2]] * 3

    @sf.jit
    def refill(value: float):
        x.fill(value)
        v.fill(7)

    refill(-2)
    assert (x.to_numpy() == -2).all() and (v.to_numpy() == 7).all()


def test_copy_from_converts_and_lines_up_first_cells():
    x, y = sf.field(sf.f32, 4, offset=-2), sf.field(sf.i32, 4, offset=3)
    x.from_numpy(np.array([1.5, -2.5, 3, 4]))
    y.copy_from(x)
    assert y.to_numpy().tolist() == [1, -2, 3, 4]
    with pytest.raises(ValueError, match="shapes differ"):
        y.copy_from(sf.field(sf.i32, 5))


@pytest.mark.parametrize(
    "dress",
    [np.asfortranarray, np.ndarray.tolist, lambda a: a.astype(">f8"), lambda a: a.repeat(2, 1)[:, ::2]],
    ids=["fortran", "list", "big-endian", "strided"],
)
def test_from_numpy_takes_arrays_as_they_come(dress):
    x = sf.field(sf.i32, (3, 4))
    x.from_numpy(dress(numbered((3, 4))))
    np.testing.assert_array_equal(x.to_numpy(), numbered((3, 4)))


def test_bad_writes_from_python_change_nothing():
    x, v = sf.field(sf.i32, (2, 3)), sf.Vector.field(2, sf.f32, 2)
    for index in [(2, 0), (0, -1), 0, (0, 0, 0), None, (1 << 70, 0)]:
        for _ in range(2):
            with pytest.raises(IndexError):
                x[index] = 1
            with pytest.raises(IndexError):
                x[index]
            assert x[0, 0] == 0
    for index in [(0.0, 1), (slice(None), 0)]:
        with pytest.raises(TypeError, match="integer indices"):
            x[index]
    for field, index, value in [(x, (0, 0), "1"), (x, (0, 0), [1, 2]), (v, 0, [1, 2, 3]), (v, 0, [1, None])]:
        with pytest.raises(TypeError):
            field[index] = value
    with pytest.raises(ValueError, match=r"shape \(2, 3\)"):
        x.from_numpy(np.ones((3, 2)))
    with pytest.raises(TypeError, match="real numbers"):
        x.from_numpy(np.ones((2, 3), complex))
    assert not x.to_numpy().any() and not v.to_numpy().any()


@pytest.mark.parametrize("layout", ["members", "apart", "tiles"])
def test_cells_that_lie_apart_read_alike_before_and_after_they_get_kernels(layout, monkeypatch):
    monkeypatch.setattr("sparsefield.fields.bulk._WORTH_A_COMPILE", 3 * 64 * 64 * 3)
    x, beside = sf.Vector.field(3, sf.f32), sf.field(sf.i32)
    nodes = [sf.root.dense(sf.ij, 8).dense(sf.ij, 8) if layout == "tiles" else sf.root.dense(sf.ij, 64)]
    nodes += [sf.root.dense(sf.ij, 64) if layout == "apart" else nodes[0] for _ in range(2)]
    for entry, node in enumerate(nodes):
        node.place(x.get_scalar_field(entry), offset=(-3, 5))
    nodes[0].place(beside)
    beside.fill(7)
    for turn in range(3):
        given = np.random.default_rng(turn).choice(np.float32([-0.0, 1.5, np.nan]), (64, 64, 3))
        x.from_numpy(given)
        assert x.to_numpy().tobytes() == given.tobytes()
        np.testing.assert_equal(x[-3, 5].to_list(), given[0, 0].tolist())
        x.fill([1, 2, turn])
        assert (x.to_numpy() == [1, 2, turn]).all() and (beside.to_numpy() == 7).all()
