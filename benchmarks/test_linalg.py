"""Assembly, products and direct solves: least squares, 3D finite elements, and Poisson problems."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

PEERS = ("sparsefield", "taichi", "quadrants")
STIFFNESS = 8.1 * np.eye(8) - 1


def least_squares_triplets(scale):
    rng, rows = np.random.default_rng(0), 10_000 * scale
    column, value = rng.integers(0, 256, (rows, 9), dtype=np.int32), rng.integers(0, 10, (rows, 9))
    return (
        np.repeat(np.arange(rows, dtype=np.int32), 9),
        column.ravel(),
        value.ravel().astype(np.float32),
        (rows, 256),
    )


def hexahedra(cells):
    """The eight nodes of each element of a box, and the number of nodes."""
    ids = np.arange(np.prod(np.add(cells, 1)), dtype=np.int32).reshape(np.add(cells, 1))
    corners = [ids[a:, b:, c:][: cells[0], : cells[1], : cells[2]].ravel() for a, b, c in np.ndindex(2, 2, 2)]
    return np.stack(corners, axis=1), ids.size


def element_triplets(element, nodes):
    row, column = np.repeat(element, 8, axis=1).ravel(), np.tile(element, 8).ravel()
    return row, column, np.tile(STIFFNESS.ravel(), len(element)), (nodes, nodes)


def by_scipy(row, column, value, shape):
    return scipy.sparse.coo_array((value, (row, column)), shape).tocsr()


def superlu(matrix):
    """SciPy's fastest way with a positive definite matrix."""
    return scipy.sparse.linalg.splu(
        matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
    )


class Job:
    """The stages of one job in one library. `run` times the stage under test and merely runs the others."""

    def __init__(self, library, measure, topic, timed):
        self.library, self.measure, self.topic, self.timed = library, measure, topic, timed
        self.is_scipy, self.size = library.name == "scipy", ""

    def run(self, stage, step, before=None, **options):
        if stage == self.timed:
            return self.measure(f"{self.topic}: {stage}", step, before=before, size=self.size, **options)
        if before:
            before()
        return step()

    def assemble(self, triplets, fill):
        row, _, value, shape = triplets
        self.size = f"{len(row):,} triplets"
        if self.is_scipy:
            return self.run("build", scipy.sparse.coo_array((value, triplets[:2]), shape).tocsr)
        sf = self.library.module
        dtype = sf.f32 if value.dtype == np.float32 else sf.f64
        builder = sf.linalg.SparseMatrixBuilder(*shape, max_num_triplets=len(row), dtype=dtype)
        self.run("fill", lambda: fill(builder), before=builder.build)
        builder.build()
        return self.run("build", builder.build, before=lambda: fill(builder))

    def solve(self, A, b, **options):
        """Factorize by LLT, and solve."""
        if self.is_scipy:
            columns = A.tocsc()
            solver = self.run("factorize", lambda: superlu(columns), **options)
        else:
            sf = self.library.module
            solver = sf.linalg.SparseSolver(sf.f32 if b.dtype == np.float32 else sf.f64, "LLT")
            self.run("factorize", lambda: solver.compute(A), **options)
        return self.run("solve", lambda: solver.solve(b))


def cases(stages):
    """SciPy has no stage that matches a kernel's fill."""
    pairs = [
        (name, stage) for stage in stages for name in (*PEERS, "scipy") if (name, stage) != ("scipy", "fill")
    ]
    return pytest.mark.parametrize(("library", "timed"), pairs, indirect=["library"])


@cases(["fill", "build", "gram", "factorize", "solve"])
def test_least_squares(library, program, measure, scale, timed):
    job, triplets = Job(library, measure, "least squares", timed), least_squares_triplets(scale)
    column, value = (part.reshape(-1, 9) for part in triplets[1:3])
    kernels = None if job.is_scipy else program("linalg")
    A = job.assemble(triplets, lambda builder: kernels.fill_rows(builder, column, value))
    gram = job.run("gram", lambda: A.transpose() @ A)
    b = np.random.default_rng(0).random(256, np.float32)
    x, reference = job.solve(gram, b), by_scipy(*triplets).astype(float)
    np.testing.assert_allclose(reference.T @ (reference @ x), b, atol=1e-3)


def assemble_elements(job, program, cells):
    job.library.init(default_fp="f64")
    element, nodes = hexahedra(cells)
    triplets, kernels = element_triplets(element, nodes), None if job.is_scipy else program("linalg")
    A = job.assemble(triplets, lambda builder: kernels.fill_elements(builder, element, STIFFNESS))
    return A, by_scipy(*triplets), np.random.default_rng(0).random(nodes)


@cases(["fill", "build", "product"])
def test_element_assembly(library, program, measure, scale, timed):
    job = Job(library, measure, "finite elements", timed)
    A, reference, x = assemble_elements(job, program, (32 * scale, 32, 32))
    np.testing.assert_allclose(job.run("product", lambda: A @ x), reference @ x, atol=1e-10)


@cases(["factorize", "solve"])
def test_element_solve(library, program, measure, scale, timed):
    """At 20 cells a side, since a peer takes half a minute at 32."""
    job = Job(library, measure, "finite elements", timed)
    A, reference, b = assemble_elements(job, program, (20 * scale, 20, 20))
    job.size = f"{len(b):,} unknowns"
    x = job.solve(A, b, before=forgetting(library), rounds=1)
    np.testing.assert_allclose(reference @ x, b, atol=1e-8)


def forgetting(library):
    """A function after which a new solver must analyse its pattern again."""
    if library.name == "sparsefield":
        from sparsefield.linalg.direct.recent_patterns import forget

        return forget
    return None


@pytest.mark.libraries("sparsefield", "scipy")
@pytest.mark.parametrize("sides", [(512, 512), (40, 40, 40)], ids=["2D", "3D"])
def test_poisson(library, sf, measure, scale, sides):
    if scale > 1 and library.name == "scipy":
        pytest.skip("SuperLU takes minutes here")
    sides, matrix = (sides[0] * scale, *sides[1:]), scipy.sparse.csr_array((1, 1))
    for side in sides:
        line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
        matrix = scipy.sparse.kronsum(matrix, line, format="csc" if library.name == "scipy" else "csr")

    def factorize():
        solver = sf.linalg.SparseSolver(solver_type="LLT")
        solver.compute(matrix)
        return solver

    case, size = f"Poisson {len(sides)}D: analyse and factorize", " x ".join(map(str, sides))
    if library.name == "scipy":
        solver = measure(case, lambda: superlu(matrix), size=size, once=True)
    else:
        solver = measure(case, factorize, before=forgetting(library), size=size, rounds=3)
    b = np.random.default_rng(0).random(matrix.shape[0])
    np.testing.assert_allclose(matrix @ solver.solve(b), b, atol=1e-8)


@pytest.mark.libraries("sparsefield")
def test_build_grows_in_proportion(library, program, measure, benchmark):
    """Ten times the triplets of the "finite elements: build" case, and the peak memory of both."""
    sf, peaks = library.init(default_fp="f64"), []
    fill = program("linalg").fill_elements
    for length in (32, 320):
        element, nodes = hexahedra((length, 32, 32))
        # The first build compiles. A builder keeps its scratch memory, so the one measured is new.
        for measuring in (False, True):
            builder = sf.linalg.SparseMatrixBuilder(nodes, nodes, 64 * len(element), sf.f64)
            fill(builder, element, STIFFNESS)
            if measuring:
                tracemalloc.start()
            builder.build()
        peaks.append(1 + tracemalloc.get_traced_memory()[1] / (64 * len(element) * builder.record.itemsize))
        tracemalloc.stop()

    case, size = "finite elements: build, ten times", f"{64 * len(element):,} triplets"
    A = measure(case, builder.build, before=lambda: fill(builder, element, STIFFNESS), size=size)
    benchmark.extra_info["peak_over_triplets"] = peaks
    assert max(peaks) <= 2.5
    np.testing.assert_allclose(A @ np.ones(nodes), 0.1 * np.bincount(element.ravel()))
