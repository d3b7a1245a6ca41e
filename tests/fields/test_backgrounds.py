"""Inactive cells read a field's background, and a cell starts at it."""

import pickle

import numba
import numpy as np
import pytest
from tree_model import build

import sparsefield as sf

CHAINS = {
    "pointer": [("pointer", "ij", 2), ("dense", "ij", (3, 16))],
    "hash, bitmasked": [("hash", "ij", 2), ("bitmasked", "ij", (3, 16))],
    "bitmasked, pointer": [("bitmasked", "i", 2), ("pointer", "ij", (3, 16)), ("dense", "j", 2)],
    "bitmasked, dense": [("bitmasked", "ij", 2), ("dense", "ij", (3, 16))],
    "list": [("pointer", "i", 6), ("dynamic", "j", 32)],
}


def declared(name="pointer", dtype=sf.f32, background=3.0, **options):
    x, nodes = sf.field(dtype, background=background, **options), build(CHAINS[name])
    nodes[-1].place(x)
    return x, nodes


@sf.jit
def read_all(x, out):
    for i, j in sf.ndrange(*x.shape):
        out[i, j] = x[i, j]


def seen(x):
    out = np.zeros(x.shape)
    read_all(x, out)
    np.testing.assert_array_equal(out, x.to_numpy())
    return out


@pytest.mark.parametrize("name", CHAINS)
def test_cells_start_at_the_background_and_return_to_it(name):
    x, plain, nodes = sf.field(sf.f32, background=3), sf.field(sf.i16), build(CHAINS[name])
    nodes[-1].place(plain, x)
    sparse = [node for node in nodes if node.declaration.kind != "dense"][-1]

    @sf.jit
    def update():
        for k in range(64):
            x[1, 5] += 1
            sf.atomic_min(x[4, 20 + k % 2], 2 + 2 * (k % 2))

    expected = np.full(x.shape, 3.0)
    assert (seen(x) == expected).all() and x[1, 5] == x.background == 3
    expected[1, 5], expected[4, 20], expected[5, 2] = 67, 2, 0
    for node in (sparse, nodes[0], sparse):
        update()
        x[5, 2], plain[0, 30] = 0, 7
        assert (seen(x) == expected).all() and x[0, 30] == 3 and plain[1, 5] == plain[5, 31] == 0
        node.deactivate_all()
        assert (seen(x) == 3).all() and x[4, 20] == 3


@pytest.mark.parametrize("dtype", [sf.f32, sf.types.vector(40, sf.f32)], ids=["small", "large"])
def test_a_bitmasked_cell_is_reset_within_one_kernel(dtype):
    x, node = sf.field(dtype, background=3), sf.root.bitmasked(sf.i, 4)
    node.place(x)

    @sf.jit
    def churn() -> float:
        x[1] = 5
        sf.deactivate(node, 1)
        x[1] += 1
        return sf.Vector([x[1]]).sum() if sf.static(dtype is sf.f32) else x[1][39]

    assert churn() == 4
    sf.deactivate(node, 1)
    assert (x.to_numpy() == 3).all()


def test_a_stencil_reads_it_across_blocks_and_0_outside(init):
    init(out_of_bounds="zero")
    x, y = sf.field(sf.f32, background=3), sf.field(sf.f32)
    sf.root.pointer(sf.ij, 3).dense(sf.ij, 8).place(x, y)
    x[0, 0], x[8, 8] = 1, 2

    @sf.jit
    def around():
        for i, j in x:
            y[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1]

    around()
    (i, j), padded = y.to_sparse()[0].T + 1, np.pad(x.to_numpy(), 1)
    expected = padded[i - 1, j] + padded[i + 1, j] + padded[i, j - 1] + padded[i, j + 1]
    assert (y.to_sparse()[1] == expected).all()


def test_each_entry_of_a_list_of_vectors_has_its_own():
    v, tag = sf.Vector.field(3, sf.f32, background=[1, 0, np.inf]), sf.field(sf.i32, background=-1)
    sf.root.dynamic(sf.i, 64, chunk_size=2).place(v, tag)

    @sf.jit
    def entry(i: int, k: int) -> float:
        return v[i][k]

    tag.append(4)
    v.append([7, 8, 9])
    assert [[entry(i, k) for k in range(3)] for i in (0, 1, 40)] == [
        [1, 0, np.inf],
        [7, 8, 9],
        [1, 0, np.inf],
    ]
    assert tag.to_numpy()[:3].tolist() == [4, -1, -1] and v[50].to_list() == [1, 0, np.inf]


def test_a_list_that_a_copy_shortens_is_reset():
    long, short = declared("list")[0], declared("list")[0]
    long.from_sparse([[2, k] for k in range(9)], np.arange(9))
    short[2, 1] = 8
    long.copy_from(short)
    long[2, 6] = 1
    assert long.to_numpy()[2, :8].tolist() == [3, 8, 3, 3, 3, 3, 1, 3]


def test_dense_fields_start_at_it():
    m = sf.Matrix.field(2, 2, sf.f64, shape=3, background=[[1, 2], [0, 4]], layout=sf.Layout.SOA)
    s = sf.Struct.field({"d": sf.f16, "id": sf.u8}, shape=(), background={"d": 0.5, "id": 255})
    assert (m.to_numpy() == [[1, 2], [0, 4]]).all() and m.background.to_list() == [[1, 2], [0, 4]]
    assert (s[None].d, s[None].id, s.id.background) == (0.5, 255, 255)


@pytest.mark.parametrize("background", [3.0, np.nan])
def test_conversions_take_it_for_zero(background):
    x, _ = declared("hash, bitmasked", background=background)
    x[0, 0] = 9
    given = np.full(x.shape, background)
    given[1, 2], given[5, 30] = 0, 1
    x.from_numpy(given)
    np.testing.assert_array_equal(x.to_numpy(), given)
    assert x.to_sparse()[0].tolist() == [[0, 0], [1, 2], [5, 30]]
    for twin in (x.like(), sf.field(sf.f64, x.shape)):
        twin[3, 3] = 4
        twin.copy_from(x)
        np.testing.assert_array_equal(twin.to_numpy(), given)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(x)).to_numpy(), given)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(x)).background, background)


def test_like_and_copies_between_backgrounds():
    x, _ = declared()
    assert [y.background for y in (x.like(), x.like(sf.i32), x.like(background=1))] == [3, 0, 1]
    assert "f32 = 3" in repr(x.parent())
    with pytest.raises(ValueError, match="inactive cells would differ"):
        x.like(background=0).copy_from(x)


@pytest.mark.parametrize(
    ("dtype", "background", "error"),
    [(sf.i32, 0.5, ValueError), (sf.i32, np.inf, ValueError), (sf.u8, 300, OverflowError),
     (sf.f32, [1, 2], (TypeError, ValueError)), (sf.f32, "far", (TypeError, ValueError))],
)  # fmt: skip
def test_a_background_must_be_an_element(dtype, background, error):
    with pytest.raises(error):
        sf.field(dtype, background=background)


def test_no_activate_leaves_the_background_alone():
    x, nodes = declared()

    @sf.jit
    def stray():
        sf.no_activate(nodes[0])
        for i in range(2):
            x[i, 0] = 1

    with pytest.raises(IndexError):
        stray()
        sf.sync()
    assert x[5, 5] == x[0, 0] == 3


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["hash, bitmasked", "list"])
def test_numba_sees_it(name):
    @numba.njit
    def update(x):
        x[1, 1] += 1
        return x[1, 1], x[1, 0], x[4, 20], x.background

    assert update(declared(name)[0]) == (4, 3, 3, 3)


def test_a_tape_takes_it_for_a_constant():
    x, nodes = declared(dtype=sf.f64, needs_grad=True)
    loss = sf.field(sf.f64, shape=(), needs_grad=True)
    x[2, 0] = 5

    @sf.jit
    def product():
        loss[None] += x[2, 0] * x[3, 0] * x[2, 1]

    with sf.ad.Tape(loss):
        product()
    assert (loss[None], x.grad[2, 0], x.grad[2, 1], x.grad[3, 0]) == (45, 9, 15, 0)

    nodes[0].deactivate_all()
    scale = sf.field(sf.f64, shape=(), needs_grad=True)
    scale[None] = 2

    @sf.jit
    def grow():
        x[2, 0] += scale[None] ** 2

    with sf.ad.Tape(loss):
        for _ in range(2):
            nodes[0].deactivate_all()
            grow()
            product()
    assert (loss[None], scale.grad[None]) == (2 * 7 * 9, 2 * 4 * 9)
    assert (x[2, 0], x[2, 1], x[3, 0]) == (7, 3, 3)


def test_a_matrix_free_solve_sees_only_the_unknowns():
    x, b = sf.field(sf.f64, background=3), sf.field(sf.f64, background=1)
    sf.root.bitmasked(sf.i, 8).place(x, b)
    b[3] = b[4] = 1

    @sf.jit
    def laplacian(u, out):
        for i in u:
            out[i] = 2 * u[i] - u[i - 1] - u[i + 1]

    assert sf.linalg.MatrixFreeCG(sf.linalg.LinearOperator(laplacian), b, x, tol=1e-12)
    np.testing.assert_allclose(x.to_sparse()[1], 1)
