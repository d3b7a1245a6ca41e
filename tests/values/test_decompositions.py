import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsefield as sf


def transposed(matrices):
    return matrices.swapaxes(1, 2)


def hard_matrices(n, dtype, symmetric=False):
    """Random ones, then ones with repeated, zero and graded singular values, then tiny and huge ones."""
    rng = np.random.default_rng(n)

    def frames(count):
        return np.linalg.qr(rng.normal(size=(count, n, n)))[0]

    spectra = np.array(list(itertools.product([1, -1, 1 + 1e-6, 0, 1e-3, 1e-7, 1e-15], repeat=n)))
    diagonal, left = spectra[:, None, :] * np.eye(n), frames(len(spectra))
    graded = left @ diagonal @ transposed(left if symmetric else frames(len(spectra)))
    random, whole = rng.normal(size=(100, n, n)), rng.integers(-1, 2, (150, n, n))
    extreme = float(np.finfo(dtype.dtype).max) ** 0.9
    matrices = np.concatenate([random, whole, diagonal, graded, random[:9] * extreme, random[:9] / extreme])
    return ((matrices + transposed(matrices)) / 2 if symmetric else matrices).astype(dtype.dtype)


def in_python(function, inputs, shapes):
    return [np.array(part) for part in zip(*(function(sf.Matrix(a)) for a in inputs), strict=True)]


def in_kernel(function, inputs, shapes):
    source = sf.Matrix.field(*inputs.shape[1:], inputs.dtype, len(inputs))
    kinds = {1: sf.Vector, 2: sf.Matrix}
    outputs = [kinds[len(shape)].field(*shape, inputs.dtype, len(inputs)) for shape in shapes]
    source.from_numpy(inputs)

    @sf.jit
    def run():
        for i in source:
            parts = function(source[i])
            for k in sf.static(range(len(outputs))):
                outputs[k][i] = parts[k]

    run()
    return [
        out.to_numpy().astype(float).reshape(-1, *shape) for out, shape in zip(outputs, shapes, strict=True)
    ]


class Trial:
    def __init__(self, apply, dtype):
        self.apply, self.dtype, self.tolerance = apply, dtype, 20 * float(np.finfo(dtype.dtype).eps)

    def close(self, got, expected, inputs=None):
        """Equal to rounding, relative to the largest entry of each input."""
        scale = 1 if inputs is None else np.abs(inputs.astype(float)).max(axis=(1, 2))
        error = np.abs(got - expected).reshape(len(got), -1).max(axis=1)
        assert np.all(error <= self.tolerance * scale)

    def orthogonal(self, Q):
        self.close(transposed(Q) @ Q, np.eye(Q.shape[1]))


@pytest.fixture(
    params=[(in_python, sf.f64), (in_kernel, sf.f32), (in_kernel, sf.f64)], ids=["py", "f32", "f64"]
)
def trial(request):
    return Trial(*request.param)


@pytest.mark.parametrize("n", [2, 3])
def test_svd(trial, n):
    A = hard_matrices(n, trial.dtype)
    U, S, V = trial.apply(sf.svd, A, [(n, n)] * 3)
    sigma = S.diagonal(axis1=1, axis2=2)
    trial.close(U @ S @ transposed(V), A, A)
    trial.close(abs(sigma), np.linalg.svd(A.astype(float), compute_uv=False), A)
    trial.orthogonal(U)
    trial.orthogonal(V)
    assert np.all(S == sigma[:, None] * np.eye(n))
    assert np.all(np.diff(abs(sigma)) <= 0) and np.all(sigma[:, :2] >= 0)
    assert np.all(np.linalg.det(V) > 0) and (n == 2 or np.all(np.linalg.det(U) > 0))


@pytest.mark.parametrize("n", [2, 3])
def test_polar_decompose(trial, n):
    A = hard_matrices(n, trial.dtype)
    R, S = trial.apply(sf.polar_decompose, A, [(n, n)] * 2)
    trial.close(R @ S, A, A)
    trial.orthogonal(R)
    trial.close(S, transposed(S), A)
    # In 2D S has no negative eigenvalue. In 3D R is a rotation, so S's least may be negative.
    trial.close(np.minimum(np.linalg.eigvalsh(S)[:, n - 2], 0), 0, A)
    assert n == 2 or np.all(np.linalg.det(R) > 0)


@pytest.mark.parametrize("n", [2, 3])
def test_sym_eig(trial, n):
    A = hard_matrices(n, trial.dtype, symmetric=True)
    values, vectors = trial.apply(sf.sym_eig, A, [(n,), (n, n)])
    trial.close(values[:, ::-1] if n == 2 else values, np.linalg.eigvalsh(A.astype(float)), A)
    trial.close(A @ vectors, vectors * values[:, None], A)
    trial.orthogonal(vectors)


def test_eig(trial):
    A = hard_matrices(2, trial.dtype)
    pairs, parts = trial.apply(sf.eig, A, [(2, 2), (4, 2)])
    values, vectors = pairs @ [1, 1j], parts[:, ::2] + 1j * parts[:, 1::2]
    trial.close(A @ vectors, vectors * values[:, None], A)
    trial.close(values.sum(axis=1), np.trace(A, axis1=1, axis2=2), A)
    trial.close(np.linalg.norm(vectors, axis=1), 1)
    assert np.all(pairs[:, 0] >= pairs[:, 1])


@pytest.mark.parametrize("n", [2, 3, 4])
def test_solve_pivots(trial, n):
    rng = np.random.default_rng(0)
    permutations = np.eye(n)[list(itertools.permutations(range(n)))]
    A = np.concatenate([rng.normal(size=(50, n, n)), permutations, permutations + 1e-12])
    A, b = A.astype(trial.dtype.dtype), list(range(1, n + 1))
    (x,) = trial.apply(lambda A: (sf.solve(A, b),), A, [(n,)])
    trial.close((A @ x[..., None])[..., 0], b, A * abs(x).max(axis=1)[:, None, None])


def test_signs_of_the_2d_vectors(evaluate):
    """The values that Taichi 1.7.4 gives, which programs that use U or V alone depend on."""
    A = [[-0.7037, -1.2654], [-0.6233, 0.0413]]
    U, _, V, _, E = evaluate(lambda A: (*sf.svd(A), *sf.sym_eig(A + A.transpose())), A)
    assert_allclose(U, [[0.9775, 0.211], [0.211, -0.9775]], atol=1e-3)
    assert_allclose(V, [[-0.555, 0.8319], [-0.8319, -0.555]], atol=1e-3)
    assert_allclose(E, [[0.5626, -0.8267], [-0.8267, -0.5626]], atol=1e-3)


def test_nan_ends_the_iteration_and_reaches_the_result(evaluate):
    S, values = evaluate(lambda A: (sf.svd(A)[1], sf.sym_eig(A)[0]), np.full((3, 3), np.nan))
    assert np.isnan(S[0, 0]) and np.isnan(values).all()


def test_dt_sets_the_working_precision(evaluate_in_kernel):
    S = evaluate_in_kernel(lambda A: sf.svd(A, sf.f64)[1], [[1, 1], [0, 1]])
    assert_allclose(S[0, 0], (1 + 5**0.5) / 2, rtol=1e-15)


@pytest.mark.parametrize(
    "action, message",
    [
        (lambda: sf.svd(np.eye(4)), "2x2 or 3x3 matrix, not a 4x4"),
        (lambda: sf.eig(np.eye(3)), "2x2 matrix"),
        (lambda: sf.sym_eig([1, 2]), "not a 2-vector"),
        (lambda: sf.make_spd(np.eye(25)), "up to 24x24, not a 25x25"),
        (lambda: sf.solve(np.eye(2), [1, 2, 3]), "takes a 2-vector"),
        (lambda: sf.polar_decompose(np.eye(2), sf.i32), "f32 or f64"),
    ],
)
def test_bad_input_says_what_is_wrong(action, message):
    with pytest.raises(TypeError, match=message):
        action()


def solved(A):
    return (sf.solve(A, sf.Vector.one(float, A.n)),)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("n", [2, 3])
@pytest.mark.parametrize("apply", [in_python, in_kernel])
def test_no_result_hides_a_nan_or_an_infinity(n, apply):
    inputs = np.tile(np.eye(n).ravel(), (2 * n * n, 1))
    inputs[np.arange(2 * n * n), np.arange(2 * n * n) // 2] = [np.nan, np.inf] * n * n

    def everything(A):
        return *sf.svd(A), *sf.polar_decompose(A), *sf.sym_eig(A), *solved(A), *(sf.eig(A) if n == 2 else ())

    shapes = [part.shape for part in everything(sf.Matrix.identity(float, n))]
    for part in apply(everything, inputs.reshape(-1, n, n), shapes):
        assert np.isnan(part).reshape(len(inputs), -1).any(axis=1).all()


def hard_symmetric(n, dtype):
    """Random ones, clustered and graded spectra, blocks that do not couple, then tiny and huge ones."""
    rng = np.random.default_rng(n)
    spectra = rng.choice([1, -1, 1 + 1e-6, 0, 1e-3, -1e-7, 1e-15], (40, n))
    spectra[:4] = [np.ones(n), np.zeros(n), np.eye(n)[0], 0.1 ** np.arange(n)]
    frames, random = np.linalg.qr(rng.normal(size=(40, n, n)))[0], rng.normal(size=(20, n, n))
    wilkinson = np.diag(abs(np.arange(n) - n // 2)) + 2 * np.eye(n, k=1)
    extreme = float(np.finfo(dtype.dtype).max) ** 0.9
    matrices = np.concatenate([
        random, frames * spectra[:, None] @ transposed(frames), spectra[:9, None] * np.eye(n),
        random * (rng.random((20, n, n)) < 0.1), [wilkinson, np.eye(n, k=1), np.ones((n, n))],
        random[:3] * extreme, random[:3] / extreme,
    ])  # fmt: skip
    return ((matrices + transposed(matrices)) / 2).astype(dtype.dtype)


@pytest.mark.parametrize(
    ("apply", "n", "dtype"),
    [(in_kernel, *case) for case in [(1, sf.f32), (2, sf.f32), (3, sf.f64), (4, sf.f32), (9, sf.f64)]]
    + [(in_python, 3, sf.f64), (in_python, 5, sf.f64)],
)
def test_sym_eig_and_make_spd_of_any_size(apply, n, dtype):
    trial, A = Trial(apply, dtype), hard_symmetric(n, dtype)
    trial.tolerance *= n
    A[-1, 0, -1] = np.inf
    with np.errstate(invalid="ignore"):
        found = apply(lambda A: (*sf.sym_eig(A), sf.make_spd(A)), A, [(n,), (n, n), (n, n)])
    assert all(np.isnan(part[-1]).all() for part in found)
    A, (values, vectors, nearest) = A[:-1], [part[:-1] for part in found]
    expected, Q = np.linalg.eigh(A.astype(float))
    trial.close(values[:, ::-1] if n == 2 else values, expected, A)
    trial.close(A @ vectors, vectors * values[:, None], A)
    trial.orthogonal(vectors)
    trial.close(nearest, Q * expected.clip(0)[:, None] @ transposed(Q), A)
    is_definite = values.min(axis=1) >= 0
    assert (nearest == transposed(nearest)).all() and (nearest == A)[is_definite].all()


def test_the_largest_size():
    trial, A = Trial(in_kernel, sf.f32), hard_symmetric(24, sf.f32)[::40]
    trial.tolerance *= 24
    values, vectors = in_kernel(sf.sym_eig, A, [(24,), (24, 24)])
    trial.close(values, np.linalg.eigvalsh(A.astype(float)), A)
    trial.close(A @ vectors, vectors * values[:, None], A)
