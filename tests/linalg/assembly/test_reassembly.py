"""A builder that meets its pattern again, against a new builder, which sorts."""

import copy

import numpy as np
import pytest

import sparsefield as sf
from sparsefield.fields.triplets import KEY_STEP
from sparsefield.linalg import SparseMatrixBuilder
from sparsefield.linalg.assembly import compress

N, ELEMENTS = 900, 20_000


@sf.jit
def fill(A, nodes, values, counts):
    for e in range(nodes.shape[0]):
        for a in range(counts[e]):
            A[nodes[e, 0], nodes[e, a]] += values[e, a]


class Mesh:
    def __init__(self, rng, dtype=np.float64):
        self.rng, self.dtype = rng, dtype
        self.nodes = (np.sort(rng.integers(0, N, ELEMENTS))[:, None] + rng.integers(0, 9, (ELEMENTS, 4))) % N
        self.nodes = self.nodes.astype(np.int32)
        self.counts = np.full(ELEMENTS, 4)
        self.builder = SparseMatrixBuilder(N, dtype=dtype)

    def step(self, launches=1, extra=()):
        """The next matrix, which must have the bits that sorting gives."""
        values = self.rng.standard_normal(self.nodes.shape) * 10.0 ** self.rng.integers(-6, 6, (1, 4))
        values[self.nodes[:, 0] == 5] = -0.0
        fresh = SparseMatrixBuilder(N, dtype=self.dtype)
        for builder in (fresh, self.builder):
            for _ in range(launches):
                fill(builder, self.nodes, values, self.counts)
                builder.add_triplets(np.array(extra, int), np.array(extra, int), 1.5)
        self.echoed = (self.builder._run_table()[:, KEY_STEP] == 8).any()
        matrix = self.builder.build()
        for ours, sorted_ in zip(matrix._csr[1:], fresh.build()._csr[1:], strict=True):
            assert ours.tobytes() == sorted_.tobytes()
        return matrix


@pytest.fixture
def sorts(monkeypatch):
    """How often the mesh's own builder has sorted."""
    calls, original = [], compress.compress
    monkeypatch.setattr(compress, "compress", lambda *given: calls.append(given[-1]) or original(*given))
    return lambda mesh: calls.count(mesh.builder._assembler._scratch)


@pytest.mark.cpu_only
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", ["regular", "ragged", "shuffled", "twice", "from Python too"])
def test_only_the_first_two_builds_sort(init, rng, sorts, threads, dtype, form):
    init(cpu_max_num_threads=threads)
    mesh = Mesh(rng, dtype)
    if form == "ragged":
        mesh.counts = rng.integers(0, 5, ELEMENTS)
    if form == "shuffled":
        rng.shuffle(mesh.nodes)
    for _ in range(5):
        mesh.step(1 + (form == "twice"), [3, 800] if form == "from Python too" else ())
    assert sorts(mesh) == 2 and (mesh.echoed or threads > 1)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_pattern_that_changes_at_any_time(init, rng, dtype):
    init(cpu_max_num_threads=3)
    mesh = Mesh(rng, dtype)
    for _ in range(70):
        e, change = rng.choice([0, ELEMENTS - 1, rng.integers(ELEMENTS)]), rng.integers(14)
        if change == 0:
            mesh.nodes[e, rng.integers(4)] = rng.integers(N)
        elif change == 1:
            mesh.counts[e] = rng.integers(5)
        elif change == 2:
            mesh.nodes[[e, e - 7]] = mesh.nodes[[e - 7, e]]
        elif change == 3:
            mesh.counts[[e, e - 999]] = mesh.counts[[e - 999, e]]
        mesh.step()


@pytest.mark.cpu_only
@pytest.mark.parametrize("change", ["changed", "inserted", "moved"])
def test_what_repeats_is_not_sorted_again(init, rng, sorts, change):
    init(cpu_max_num_threads=3)
    mesh = Mesh(rng)
    for _ in range(3):
        mesh.step()
    for _ in range(6):
        some = rng.integers(0, ELEMENTS, 30)
        if change == "changed":
            mesh.nodes[some] = rng.integers(0, N, (30, 4))
        elif change == "inserted":
            mesh.counts[some] = rng.integers(0, 5, 30)
        else:
            mesh.nodes = np.roll(mesh.nodes, some[0], axis=0)
        mesh.step(extra=some % N)
    assert sorts(mesh) == 2


@pytest.mark.cpu_only
@pytest.mark.parametrize("steps", [2, 4])
def test_an_entry_that_is_no_longer_added_to_leaves_the_pattern(rng, steps):
    mesh = Mesh(rng)
    mesh.nodes[0, 1] = N // 2
    before = [mesh.step().nnz for _ in range(steps)]
    mesh.nodes[0, 1] = mesh.nodes[0, 0]
    assert mesh.step().nnz == before[0] - 1


@pytest.mark.cpu_only
def test_editing_one_matrix_reaches_neither_the_builder_nor_its_other_matrices(rng):
    mesh = Mesh(rng)
    kept = mesh.step()
    expected = kept.to_numpy()
    for view in (lambda A: A.to_scipy(), lambda A: copy.copy(A).to_scipy(), lambda A: A.tocsr()):
        edited = view(mesh.step())
        edited.data[::2] = 0
        edited.eliminate_zeros()
    mesh.step()
    assert np.array_equal(kept.to_numpy(), expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize(("index_type", "step"), [(np.int32, -N), (np.int32, N), (np.int64, 1 << 32)])
def test_an_index_outside_the_matrix_is_no_remembered_key(init, rng, index_type, step):
    init(cpu_max_num_threads=1)
    mesh = Mesh(rng)
    mesh.nodes = mesh.nodes.astype(index_type)
    for _ in range(4):
        mesh.step()
    mesh.nodes[77, 2] += step
    with pytest.raises(IndexError, match="outside the matrix"):
        fill(mesh.builder, mesh.nodes, np.ones((ELEMENTS, 4)), mesh.counts)
    assert mesh.echoed and mesh.builder.build().sum() < 4 * ELEMENTS


@pytest.mark.cpu_only
def test_echoed_triplets_can_be_listed(rng):
    mesh, values = Mesh(rng), rng.random((ELEMENTS, 4))
    for _ in range(3):
        mesh.step()
    fill(mesh.builder, mesh.nodes, values, mesh.counts)
    listed = mesh.builder._host_triplets()
    assert all(map(np.array_equal, listed, (mesh.nodes[:, 0].repeat(4), mesh.nodes.ravel(), values.ravel())))


def test_precision_follows_default_fp(init):
    for dtype in (sf.f32, sf.f64):
        init(default_fp=dtype)
        assert SparseMatrixBuilder(3).build().dtype == sf.linalg.SparseMatrix(3).dtype == dtype
        assert SparseMatrixBuilder(3, dtype=sf.f32).dtype == sf.f32
