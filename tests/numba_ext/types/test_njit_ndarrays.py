"""An `sf.ndarray` in Numba is the array that it holds."""

import sys

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

import sparsefield as sf

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize("njit", [numba.njit, sf.njit])
def test_it_is_read_written_and_mixed_with_arrays(njit):
    @njit
    def run(a, b):
        for _ in range(2):
            for i in range(len(a)):
                b[i] = a[i] + 1
            a, b = b, a
        return a.sum() + (2 * b)[1:].sum()

    a, b = sf.ndarray(sf.f64, 3), np.zeros(3)
    references = sys.getrefcount(a.array)
    assert run(a, b) == 6 + 4
    afterwards = sys.getrefcount(a.array)
    assert a.to_numpy().tolist() == [2] * 3 and afterwards == references


def test_it_converts_to_a_declared_array():
    a = sf.ndarray(sf.f64, 3)
    a.fill(2)
    total = numba.njit("f8(f8[:])")(lambda a: a.sum())
    assert numba.njit(lambda a: total(a))(a) == total(np.asarray(a)) == 6


def test_vectors_and_structs():
    vectors, structs = sf.Vector.ndarray(2, sf.f32, 3), sf.ndarray(sf.types.struct(m=sf.f32), 1)

    @sf.jit
    def second(v):
        return v[2].y

    @numba.njit
    def run(v, s):
        v[2][1] = 5
        s[0].m = second(v) + second(v)

    run(vectors, structs)
    assert (vectors[2].y, structs[0].m) == (5, 10)


def test_it_cannot_be_captured():
    a = sf.ndarray(sf.f64, 3)
    with pytest.raises(TypingError, match="pass it as an argument"):
        numba.njit(lambda: a[0])()
