"""`sf.ad.gradient` and `sf.ad.hessian`, against differences of the same func run in Python."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsefield as sf


def derivatives(f, points, *others):
    points, gradient, hessian = np.asarray(points), sf.ad.gradient(f), sf.ad.hessian(f)
    count, n = points.shape
    x, g = (sf.Vector.field(n, float, count) for _ in range(2))
    H = sf.Matrix.field(n, n, float, count)
    x.from_numpy(points)

    @sf.kernel
    def run():
        for i in x:
            g[i], H[i] = gradient(x[i], *others), hessian(x[i], *others)

    run()
    return g.to_numpy(), H.to_numpy()


def differences(f, x, step=1e-3):
    """To fourth order."""
    near = [
        (f(x + step * u) - f(x - step * u), f(x + 2 * step * u) - f(x - 2 * step * u)) for u in np.eye(len(x))
    ]
    return np.array([(8 * a - b) / (12 * step) for a, b in near])


def check(f, points, *others, model=None, tolerance=1e-6):
    def value(x):
        return model(x) if model else f(sf.Vector(x.tolist()), *others)

    g, H = derivatives(f, points, *others)
    assert_allclose(g, [differences(value, x) for x in np.asarray(points, float)], atol=tolerance)
    second = [differences(lambda y: differences(value, y), x) for x in np.asarray(points, float)]
    assert_allclose(H, second, atol=tolerance)
    assert (H == H.swapaxes(1, 2)).all()


def test_a_neo_hookean_tetrahedron_at_rest_and_deformed():
    @sf.func
    def energy(x, mu):
        F = sf.Matrix.zero(float, 3, 3)
        for k, d in sf.ndrange(3, 3):
            F[d, k] = x[3 * k + 3 + d] - x[d]
        swelling = sf.log(F.determinant())
        return mu / 2 * (F.norm_sqr() - 3) - mu * swelling + 2 * swelling**2

    def model(x):
        F = x[3:].reshape(3, 3) - x[:3]
        swelling = np.log(np.linalg.det(F))
        return 1.5 * ((F**2).sum() - 3) - 3 * swelling + 2 * swelling**2

    rest = np.r_[np.zeros(3), np.eye(3).ravel()]
    check(energy, [rest, rest + np.random.default_rng(0).normal(0, 0.1, 12)], 3.0, model=model)


def test_branches_and_loops_that_keep_state(vector):
    weights = vector(0.5, 1.5, -1, 2)

    @sf.func
    def barrier(d):
        if d >= 1:
            return 0.0
        return -((d - 1) ** 2) * sf.log(d)

    @sf.func
    def sums(x):
        total = barrier(x.norm()) + x[1] * sf.max(x[0], 0.0) ** 2.5
        for k in range(int(weights[3]) + 1):
            if weights[k] > 0:
                total += weights[k] * sf.sin(x[k] * x[0])
        return total

    @sf.func
    def root(x):
        y, steps = 1.0, 0
        while steps < 30 and abs(y * y * y + y - x.norm_sqr()) > 1e-15:
            y, steps = y - (y * y * y + y - x.norm_sqr()) / (3 * y * y + 1), steps + 1
        return y * x[2]

    for f in (sums, root):
        check(f, [[0.3, 0.2, 0.4], [-1, 2, 0.5]])


def test_a_large_variable_inside():
    @sf.func
    def powers(x):
        table = sf.Vector.one(float, 40)
        for k in range(1, 40):
            table[k] = table[k - 1] * x[k % 2] / 2 + 0.1
        return table.norm_sqr()

    check(powers, [[0.7, 1.1]])


@pytest.mark.parametrize(("n", "dtype"), [(2, sf.f64), (3, sf.f32)])
def test_energies_of_singular_values_and_rotations_at_rest(init, n, dtype):
    init(default_fp=dtype)

    @sf.func
    def energy(x):
        F = sf.Matrix([[x[i * n + j] for j in sf.static(range(n))] for i in sf.static(range(n))])
        U, S, V = sf.svd(F)
        logs = sf.log(sf.Vector([S[d, d] for d in sf.static(range(n))]))
        total = (F - U @ V.transpose()).norm_sqr() + logs.norm_sqr()
        if sf.static(n == 2):
            total += (V @ sf.Matrix.diag(n, logs) @ V.transpose())[0, 1] + sf.polar_decompose(F)[1][0, 0] ** 2
        return total

    def model(x):
        _, s, Vt = np.linalg.svd(x.reshape(n, n))
        more = (Vt.T * np.log(s) @ Vt)[0, 1] + (Vt.T * s @ Vt)[0, 0] ** 2
        return ((s - 1) ** 2 + np.log(s) ** 2).sum() + more * (n == 2)

    noise = np.random.default_rng(0).normal(size=n * n)
    points = [np.eye(n).ravel() + size * noise for size in (0, 1e-7, 1e-4, 0.1)]
    points = np.array([*points, np.diag([1.5] + [1] * (n - 1)).ravel()], dtype.dtype)
    check(energy, points, model=model, tolerance=3e-3 if dtype is sf.f32 else 2e-6)


def test_the_code_in_the_manual_runs(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "energies.md").read_text()
    script = tmp_path / "page.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    assert runpy.run_path(str(script))["slope"][0] == -1


def test_scalars_matrices_methods_and_derivatives_of_derivatives():
    @sf.data_oriented
    class Spring:
        stiffness = 3

        @sf.func
        def energy(self, x, rest=0.0):
            return self.stiffness * (x - rest) ** 4

        force = sf.ad.gradient(energy)

        @sf.kernel
        def run(self, x: float):
            third = sf.ad.gradient(sf.ad.hessian(self.energy))(x)
            return self.force(x), self.force(2 * x, rest=x), sf.ad.hessian(self.energy)(2), third

    assert Spring().run(2) == (96, 96, 144, 144)
    volume = lambda F, same: F.determinant() + same[0, 0]  # noqa: E731

    @sf.kernel
    def cofactors(F: sf.math.mat2):
        return sf.ad.gradient(volume)(F, F), sf.ad.hessian(volume)(F, F)

    g, H = cofactors(sf.Matrix([[1.0, 2], [3, 4]]))
    assert g.to_list() == [[4, -3], [-2, 1]] and H.to_list() == np.diag([1, -1, -1, 1])[::-1].tolist()


def test_the_method_of_a_struct_that_changes():
    @sf.dataclass
    class Material:
        weights: sf.math.vec2

        @sf.func
        def energy(self, x):
            total = 0
            for i in range(2):
                total += self.weights[i] * x[i] ** 3
            return total

    @sf.kernel
    def run(weight: float):
        material = Material([1, 1])
        for _ in sf.static(range(2)):
            material.weights[1] *= weight
        return sf.ad.hessian(material.energy)(sf.Vector([1, 2]))

    assert run(3).to_list() == [[6, 0], [0, 108]]


def test_a_tape_passes_through_forces_that_vanish(loss, vector):
    x, stiffness = vector(0.6, 0.8), vector(5)

    @sf.func
    def energy(d):
        return stiffness[0] / 2 * (d.norm() - 1) ** 2 + stiffness[0] * d[0]

    @sf.kernel
    def run():
        loss[None] += sf.ad.gradient(energy)(sf.Vector([x[0], x[1]]))[0]

    with sf.ad.Tape(loss):
        run()
    assert_allclose([*x.grad.to_numpy(), stiffness.grad[0]], [5 * 0.36, 5 * 0.48, 1])


def test_a_tape_passes_through_the_stress_of_a_fibre_at_rest(loss):
    F = sf.Matrix.field(2, 2, float, (), needs_grad=True)
    F[None] = np.eye(2)

    @sf.func
    def energy(F):
        _, S, V = sf.svd(F)
        strain = V @ sf.Matrix.diag(2, sf.log(sf.Vector([S[0, 0], S[1, 1]]))) @ V.transpose()
        return 3 * strain[0, 1] ** 2 + strain[0, 0]

    @sf.kernel
    def run():
        loss[None] += sf.ad.gradient(energy)(F[None])[0, 1]

    with sf.ad.Tape(loss):
        run()
    # To second order the strain is e + G'G / 2 - e e, where G is F - I and e its symmetric part.
    assert_allclose(F.grad.to_numpy(), [[0, 1.5 - 0.5], [1.5 - 0.5, 0]], atol=1e-6)


def test_a_kink_has_a_gradient_and_its_hessian_is_nan():
    g, H = derivatives(lambda x: x.norm() ** 2, [[0.0, 0.0]])
    assert (g == 0).all() and np.isnan(H).all()


def test_checks_inside_stay(vector):
    table = vector(1, 2)

    @sf.func
    def energy(x, k):
        return x * x + table[k]

    @sf.kernel
    def run(k: int):
        return sf.ad.hessian(energy)(1.0, k)

    assert run(1) == 2
    with pytest.raises(IndexError):
        run(2)
        sf.sync()


def test_what_cannot_be_differentiated_is_named(vector):
    table = vector(1, 2)

    @sf.func
    def writes(x):
        table[0] = x
        return x

    for f, argument, message in [
        (writes, 1.0, r"(?s)not write anything.*table\[0\] = x"),
        (lambda x: x * sf.random(), 1.0, "random"),
        (lambda x: sf.Vector([x, x]), 1.0, "one scalar, not a 2-vector"),
        (lambda x: x[0], table, "first argument"),
        (lambda x: sf.frexp(x)[0], 1.0, "no derivative"),
    ]:

        @sf.kernel
        def run():
            return sf.ad.gradient(f)(argument)

        with pytest.raises(sf.CompileError, match=message):
            run()
    with pytest.raises(RuntimeError, match="only be called in a kernel"):
        sf.ad.hessian(writes)(1.0)
    with pytest.raises(TypeError, match="takes a func"):
        sf.ad.gradient(table)


@pytest.mark.cpu_only
def test_assembly_leaves_the_work_before_it_in_lanes():
    x, builder = sf.Vector.field(4, float, 500), sf.linalg.SparseMatrixBuilder(2000, 2000, 8000)
    x.fill([0, 0, 0.5, 0])
    hessian = sf.ad.hessian(lambda x: ((x[0:2] - x[2:4]).norm() - 1) ** 2 / 2)

    @sf.kernel
    def assemble(A):
        for e in x:
            A.add_block(4 * e, 4 * e, sf.make_spd(hessian(x[e])))

    assemble(builder)
    # A compressed spring keeps only its stiffness along its length.
    assert_allclose(
        builder.build().to_scipy()[-4:, -4:].toarray(), np.outer(*[[1, 0, -1, 0]] * 2), atol=1e-14
    )
    report = assemble.explain()
    assert "runs lane by lane from here" in report or "lanes" not in report
    assert "go on without waiting" not in report
