"""From an energy to a Newton step: generated Hessians, and their projection."""

import timeit

import numpy as np
import pytest

pytestmark = pytest.mark.parametrize("precision", ["f32", "f64"])


class Tetrahedra:
    def __init__(self, sf, job, count):
        random, self.job = np.random.default_rng(0), job
        self.x, self.rest = sf.Vector.field(12, float, count), sf.Matrix.field(3, 3, float, count)
        self.H, self.projected = (sf.Matrix.field(12, 12, float, count) for _ in range(2))
        self.x.from_numpy(np.r_[np.zeros(3), np.eye(3).ravel()] + random.uniform(-0.1, 0.1, (count, 12)))
        self.rest.from_numpy(np.eye(3) + random.uniform(-0.1, 0.1, (count, 3, 3)))

    def fill(self, way):
        self.job.fill(getattr(self.job, way), self.x, self.rest, self.H)

    def project(self):
        self.job.project(self.H, self.projected)


@pytest.fixture
def tetrahedra(library, program, precision, scale):
    def make(**options):
        sf = library.init(default_fp=precision, **options)
        return Tetrahedra(sf, program("energies"), 10_000 * scale)

    return make


def nearest(matrices):
    values, vectors = np.linalg.eigh(matrices)
    return vectors * values.clip(0)[:, None] @ vectors.swapaxes(1, 2)


@pytest.mark.libraries("sparsefield")
@pytest.mark.parametrize("way", ["derived", "by_hand"])
def test_hessian(tetrahedra, measure, precision, way):
    mesh = tetrahedra()
    case = f"energies: 12 x 12 Hessian {way.replace('_', ' ')}, {precision}"
    measure(case, lambda: mesh.fill(way), size=f"{mesh.x.shape[0]:,} tetrahedra")
    found = mesh.H.to_numpy()
    mesh.fill("by_hand" if way == "derived" else "derived")
    np.testing.assert_allclose(found, mesh.H.to_numpy(), atol=1e-3 if precision == "f32" else 1e-11)


@pytest.mark.libraries("sparsefield")
def test_make_spd(tetrahedra, measure, precision):
    mesh = tetrahedra()
    mesh.fill("derived")
    measure(f"energies: make_spd, {precision}", mesh.project, size=f"{mesh.x.shape[0]:,} matrices")
    expected = nearest(mesh.H.to_numpy()[:1000].astype(float))
    tolerance = 1e-3 if precision == "f32" else 1e-11
    np.testing.assert_allclose(mesh.projected.to_numpy()[:1000], expected, atol=tolerance)


@pytest.mark.libraries("sparsefield")
def test_targets(tetrahedra, precision):
    """On one thread, which is all that NumPy uses here. Run with `-s` to see the figures."""
    mesh = tetrahedra(offline_cache=False, cpu_max_num_threads=1)

    def each(*steps, rounds):
        """In turns, so that a busy machine slows all alike."""
        times = [[timeit.timeit(step, number=1) for step in steps] for _ in range(rounds)]
        return np.min(times, axis=0) / mesh.x.shape[0] * 1e9

    mesh.fill("by_hand")
    compiling = timeit.timeit(lambda: mesh.fill("derived"), number=1)
    by_hand, derived = each(lambda: mesh.fill("by_hand"), lambda: mesh.fill("derived"), rounds=100)
    stack = mesh.H.to_numpy()
    projected, by_numpy = each(mesh.project, lambda: np.linalg.eigh(stack), rounds=5)
    print(f"\n{precision}: {compiling=:.2f} s; in ns, {derived=:.0f} and {by_hand=:.0f},", end=" ")
    print(f"{projected=:.0f} and {by_numpy=:.0f}")
    assert derived < 2 * by_hand and compiling < 3 and 5 * projected < by_numpy
