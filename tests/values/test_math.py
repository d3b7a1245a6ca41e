import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import sparsefield as sf
from sparsefield import math as sm


def check(got, expected):
    for x, y in zip(got, expected, strict=True):
        assert_allclose(x, y, rtol=1e-5, atol=1e-6)


def test_ramps_and_steps(evaluate):
    def every(x):
        ramps = sm.clamp(x, 0, 1), sm.clamp(x, 2, 1), sm.mix(1, 3, x), sm.smoothstep(0, 2, x), sm.step(0, x)
        return *ramps, sm.sign(x), sm.fract(x), sm.mod(x, 2), sm.degrees(x), sm.radians(x), sm.log2(x + 2)

    x = np.array([-1.25, 0, 0.5, 3], np.float32)
    expected = [np.clip(x, 0, 1), [1] * 4, 1 + 2 * x, [0, 0, 0.15625, 1], [0, 1, 1, 1], np.sign(x), x % 1]
    check(evaluate(every, x), [*expected, x % 2, np.degrees(x), np.radians(x), np.log2(x + 2)])


def test_classification_survives_fast_math_and_can_be_summed(evaluate):
    x = [np.nan, np.inf, -np.inf, 1.0]
    nan, inf, count = evaluate(lambda x: (sm.isnan(x), sm.isinf(x), sm.isinf(x).sum()), x)
    assert (nan.tolist(), inf.tolist(), count) == ([1, 0, 0, 0], [0, 1, 1, 0], 2)


def test_bit_counts(evaluate):
    assert_array_equal(evaluate(lambda k: (sm.popcnt(k), sm.clz(k)), [0, 5, -1]), [[0, 2, 32], [32, 29, 0]])


def test_vector_functions(evaluate):
    def every(d, n):
        measures = sm.length(2 * d), sm.distance(d, n), sm.dot(d, n), sm.normalize(5 * d), sm.cross(d, n)
        return *measures, sm.reflect(d, n), sm.refract(d, n, 0.5), sm.refract(d, n, 2), sm.vdir(d.x)

    expected = [2, 3.6**0.5, -0.8, [0.6, -0.8, 0], [0, 0, 0.6], [0.6, 0.8, 0], [0.3, -(0.91**0.5), 0]]
    check(evaluate(every, [0.6, -0.8, 0], [0.0, 1, 0]), [*expected, [0] * 3, [np.cos(0.6), np.sin(0.6)]])


def test_rotations_match_scipy_and_act_on_rows(evaluate):
    def every(a):
        return sm.rot_by_axis(a, 0.9), sm.rot_yaw_pitch_roll(*a), sm.rotation3d(a.y, a.z, a.x)

    a = np.array([0.3, 0.5, 0.7])
    rotations = [Rotation.from_rotvec(0.9 * a / np.linalg.norm(a)), *[Rotation.from_euler("YXZ", a)] * 2]
    for got, rotation in zip(evaluate(every, a), rotations, strict=True):
        expected = np.eye(4)
        expected[:3, :3] = rotation.as_matrix().T
        assert_allclose(got, expected, atol=1e-6)


def test_translation_and_scaling_act_on_columns(evaluate):
    def every(a):
        transform = sm.translate(*a) @ sm.scale(*a)
        return (
            transform @ sm.vec4(1),
            sm.determinant(transform),
            sm.inverse(transform) @ transform - sm.eye(4),
        )

    check(evaluate(every, [1, 2, 4]), [[2, 4, 8, 1], 8, np.zeros((4, 4))])


@pytest.mark.parametrize("z", [1 + 2j, -4 + 0j, 3 - 4j])
def test_complex_arithmetic(evaluate, z):
    def every(z, w):
        algebraic = sm.cmul(z, w), sm.cdiv(z, w), sm.cinv(z), sm.cconj(z), sm.csqrt(z), sm.csqrt(0 * w)
        return *algebraic, sm.cexp(z), sm.clog(z), sm.cpow(z, 2.5), sm.cpow(0 * w, 2)

    w = 0.5 - 1j
    expected = [z * w, z / w, 1 / z, z.conjugate(), np.sqrt(z), 0, np.exp(z), np.log(z), z**2.5, 0]
    check([complex(*pair) for pair in evaluate(every, [z.real, z.imag], [w.real, w.imag])], expected)


def test_wrong_shapes_are_named():
    with pytest.raises(TypeError, match="not a 3-vector"):
        sm.cmul(sm.vec3(1), sm.vec2(1))
    with pytest.raises(TypeError, match="not a 2-vector"):
        sm.rot_by_axis(sf.Vector([1, 0]), 1)
