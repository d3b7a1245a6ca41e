"""`sf.ndarray`."""

import numpy as np
import pytest

import sparsefield as sf


def test_scalars_from_python_and_kernels():
    a = sf.ndarray(sf.i32, (2, 3))
    a.fill(2)
    a[1, 2] = 7

    @sf.jit
    def add(array: sf.types.ndarray(sf.i32, ndim=2)):
        for i, j in array:
            array[i, j] += 10 * i + j

    add(a)
    assert a.to_numpy().tolist() == np.asarray(a).tolist() == [[2, 3, 4], [12, 13, 19]]
    assert (a[0, 1], a.shape, a.dtype) == (3, (2, 3), sf.i32)


def test_vectors_and_matrices():
    v, m = sf.Vector.ndarray(2, sf.f32, 3), sf.Matrix.ndarray(2, 2, sf.f32, 3)
    v.from_numpy(np.arange(6).reshape(3, 2))
    m.fill([[0, 1], [1, 0]])
    m[2][0, 0] = 2

    @sf.jit
    def apply(m, v):
        for i in v:
            v[i] = m[i] @ v[i]

    apply(m, v)
    assert v.to_numpy().tolist() == [[1, 0], [3, 2], [13, 4]] and v[2].x == 13


def test_structs():
    kind = sf.types.struct(n=sf.u8, at=sf.types.vector(2, sf.f64))
    a = sf.ndarray(kind, 2)
    a.fill(kind(1, [2, 3]))
    a[1].n = 4
    a[1].at[0] = 5

    @sf.jit
    def scale(a):
        for i in a:
            a[i].at *= a[i].n

    scale(a)
    assert a.to_numpy()["at"].tolist() == [[2, 3], [20, 12]]


def test_copying_and_bad_input():
    a, b = sf.ndarray(sf.f32, 3), sf.ndarray(sf.f32, 3)
    a.from_numpy([1, 2, 3])
    b.copy_from(a)
    a[0] = 9
    with pytest.raises(IndexError):
        b[-1] = 1
    with pytest.raises(ValueError, match="shape"):
        b.from_numpy(np.zeros(4))
    with pytest.raises(TypeError, match="real numbers"):
        b.from_numpy(np.zeros(3, complex))
    with pytest.raises(ValueError, match="shape"):
        b.copy_from(sf.ndarray(sf.f32, 2))
    assert b.to_numpy().tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "dtype, value", [(sf.f32, 1.5), (sf.types.vector(3, sf.i16), [1, 2, 3]), (sf.math.mat2, [[1, 2], [3, 4]])]
)
@pytest.mark.parametrize("shape", [(101, 103), (128, 128)])
def test_filling_a_large_array_reaches_every_element(dtype, value, shape):
    a = sf.ndarray(dtype, shape)
    a.fill(value)
    assert (a.to_numpy() == np.array(value)).all()
