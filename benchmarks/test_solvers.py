"""Time-stepping: reassembly, solves that need pivoting, and multigrid. Every solve includes its set-up."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg

from benchmarks.test_linalg import STIFFNESS, by_scipy, element_triplets, forgetting, hexahedra


def along(axis, line, sizes):
    matrix = sp.eye_array(1)
    for k, size in enumerate(sizes):
        matrix = sp.kron(matrix, line if k == axis else sp.eye_array(size), format="csr")
    return matrix


def stencil(weights, sizes):
    lines = (sp.diags_array(weights, offsets=[-1, 0, 1], shape=(n, n)) for n in sizes)
    return sum(along(axis, line, sizes) for axis, line in enumerate(lines))


def stokes(sizes):
    """On a staggered grid, with the last pressure removed."""
    faces = [[n - (k == axis) for k, n in enumerate(sizes)] for axis in range(len(sizes))]
    viscosity = sp.block_diag([stencil([-1.0, 2.0, -1.0], shape) for shape in faces])
    steps = [sp.eye_array(n - 1, n, k=1) - sp.eye_array(n - 1, n) for n in sizes]
    gradient = sp.vstack([along(k, step, sizes) for k, step in enumerate(steps)], "csr")[:, :-1] / sizes[-1]
    return sp.block_array([[viscosity, gradient], [gradient.T, None]], format="csr")


PIVOTING = {
    "Stokes 2D": ("LDLT", lambda scale: stokes((128 * scale, 128))),
    "Stokes 3D": ("LDLT", lambda scale: stokes((15 * scale, 15, 15))),
    "convection 3D": ("LU", lambda scale: stencil([-1.8, 2.0, -0.2], (28 * scale, 28, 28))),
}


def by_mumps(matrix, kind, b):
    from petsc4py import PETSc

    A = PETSc.Mat().createAIJ(matrix.shape, csr=(matrix.indptr, matrix.indices, matrix.data))
    A.setOption(PETSc.Mat.Option.SYMMETRIC, kind == "LDLT")
    PETSc.Options()["mat_mumps_icntl_14"] = 200  # percent of spare room, for delayed pivots
    factor, x = PETSc.PC().create(), A.createVecRight()
    factor.setOperators(A)
    factor.setType("cholesky" if kind == "LDLT" else "lu")
    factor.setFactorSolverType("mumps")
    factor.apply(PETSc.Vec().createWithArray(b), x)
    return x.array.copy()


@pytest.mark.libraries("sparsefield", "scipy", "mumps")
@pytest.mark.parametrize("name", PIVOTING)
def test_pivoting(library, sf, measure, scale, name):
    if scale > 1 and library.name == "scipy":
        pytest.skip("SuperLU takes minutes here")
    kind, make = PIVOTING[name]
    matrix = make(scale).sorted_indices()
    b = matrix @ np.ones(matrix.shape[0])

    def solve():
        if library.name == "scipy":
            return scipy.sparse.linalg.splu(matrix.tocsc()).solve(b)
        if library.name == "mumps":
            return by_mumps(matrix, kind, b)
        solver = sf.linalg.SparseSolver(solver_type=kind)
        solver.compute(matrix)
        return solver.solve(b)

    options = {"once": True} if library.name == "scipy" else {"rounds": 3, "before": forgetting(library)}
    x = measure(f"pivoting: {name}", solve, size=f"{len(b):,} unknowns", **options)
    np.testing.assert_allclose(x, 1, rtol=1e-5)


@pytest.mark.libraries("sparsefield", "pyamg")
@pytest.mark.parametrize("name", ["Poisson 2D", "Poisson 3D", "elasticity 2D"])
def test_multigrid(library, sf, measure, scale, name):
    """To 1e-8 with conjugate gradients. pyamg gets the faster of its two methods for each problem."""
    pyamg = pytest.importorskip("pyamg")
    if name == "elasticity 2D":
        blocks, motions = pyamg.gallery.linear_elasticity((400 * scale, 400))
        matrix = blocks.tocsr()
    else:
        sides = (1000 * scale, 1000) if name == "Poisson 2D" else (100 * scale, 100, 100)
        blocks = matrix = pyamg.gallery.poisson(sides, format="csr")
        motions = None
    b = np.random.default_rng(0).random(matrix.shape[0])

    def solve():
        if library.name == "sparsefield":
            M = "amg" if motions is None else sf.linalg.amg(matrix, motions)
            return sf.linalg.cg(matrix, b, M=M, rtol=1e-8).x
        if name == "Poisson 2D":
            return pyamg.ruge_stuben_solver(matrix).solve(b, tol=1e-8, accel="cg")
        return pyamg.smoothed_aggregation_solver(blocks, motions).solve(b, tol=1e-8, accel="cg")

    options = {"once": True} if library.name == "pyamg" else {"rounds": 1}
    x = measure(f"multigrid: {name}", solve, size=f"{len(b):,} unknowns", **options)
    assert np.linalg.norm(matrix @ x - b) < 2e-8 * np.linalg.norm(b)


@pytest.mark.parametrize(
    ("library", "way"),
    [("sparsefield", "fill and build"), ("sparsefield", "in place"), ("scipy", "fill and build")],
    indirect=["library"],
)
def test_reassembly(library, program, measure, scale, way):
    """SciPy is handed its triplets ready made."""
    sf = library.init(default_fp="f64")
    element, nodes = hexahedra((48 * scale, 48, 48))
    triplets = element_triplets(element, nodes)
    if library.name == "sparsefield":
        fill, builder = program("linalg").fill_elements, sf.linalg.SparseMatrixBuilder(nodes, dtype=sf.f64)

    def rebuilt():
        if library.name == "scipy":
            return by_scipy(*triplets)
        fill(builder, element, STIFFNESS)
        return builder.build()

    def in_place():
        A.fill(0)
        fill(A, element, STIFFNESS)
        return A

    A = [rebuilt() for _ in range(3)][-1]
    step = in_place if way == "in place" else rebuilt
    A = measure(f"reassembly: {way}", step, size=f"{len(triplets[0]):,} triplets")
    np.testing.assert_allclose(A @ np.ones(nodes), 0.1 * np.bincount(element.ravel()))


@pytest.mark.libraries("sparsefield")
@pytest.mark.parametrize("changing", [0.01, 1])
def test_contacts(library, measure, scale, changing):
    """3 x 3 blocks between the four nodes of each element, of which a share are new at each step."""
    sf, rng = library.init(default_fp="f64"), np.random.default_rng(0)
    nodes, builder = 16_000 * scale, sf.linalg.SparseMatrixBuilder(48_000 * scale)
    element = np.sort(rng.integers(0, nodes - 30, 5 * nodes))[:, None] + np.zeros(4, np.int64)

    @sf.jit
    def fill(A, node):
        for e in range(node.shape[0]):
            for a, b in sf.ndrange(4, 4):
                A.add_block(3 * node[e, a], 3 * node[e, b], sf.Matrix.one(float, 3, 3))

    def collide(share=changing):
        count = int(share * len(element))
        element[-count:, 1:] = element[-count:, :1] + rng.integers(0, 30, (count, 3))

    def step():
        fill(builder, element)
        return builder.build()

    collide(1)
    size = f"{144 * len(element):,} triplets"
    A = measure(f"reassembly: blocks, {changing:.0%} new", step, before=collide, size=size)
    np.testing.assert_allclose(
        A @ np.ones(3 * nodes), 12 * np.bincount(element.ravel(), None, nodes).repeat(3)
    )


@pytest.mark.libraries("sparsefield", "scipy")
def test_product_of_blocks(library, sf, measure, scale):
    """SciPy gets its block format."""
    rng = np.random.default_rng(0)
    matrix = sp.kron(by_scipy(*element_triplets(*hexahedra((24 * scale, 24, 24)))), rng.random((3, 3)), "bsr")
    A, x = (
        matrix if library.name == "scipy" else sf.linalg.SparseMatrix.from_scipy(matrix).copy(),
        rng.random(matrix.shape[1]),
    )
    y = measure("3 x 3 blocks: product", lambda: A @ x, size=f"{matrix.nnz:,} entries")
    np.testing.assert_allclose(y, matrix @ x, atol=1e-10)
