"""A struct field's members hide its methods and attributes, and the field works all the same."""

import pickle

import numba
import numpy as np
import pytest

import sparsefield as sf

NAMES = "offset", "parent", "name", "fill", "grad", "dual", "length", "to_numpy", "from_numpy"


@pytest.fixture
def spans():
    x = sf.Struct.field(dict.fromkeys(NAMES, sf.i32), name="spans")
    sf.root.dynamic(sf.i, 8).place(x, offset=-2)
    x.append(range_of(0)), x.append(range_of(10))
    return x


def range_of(start):
    return list(range(start, start + len(NAMES)))


def test_in_python_and_in_kernels(spans):
    @sf.jit
    def total() -> int:
        s = 0
        for i in spans:
            s += spans.offset[i] + spans.parent[i] + spans.grad[i] + spans[i].name + i
        return s

    assert [getattr(spans, name)[-1] for name in NAMES] == range_of(10)
    assert total() == 7 + 47 - 3


def test_the_fields_own_work_is_not_disturbed(spans):
    twin = pickle.loads(pickle.dumps(spans))
    assert "spans" in repr(twin) and "offset (-2,)" in repr(twin) and "parent" in str(twin)
    twin.from_sparse([1], dict.fromkeys(NAMES, [5]))
    assert twin.to_sparse()[0].ravel().tolist() == [-2, -1, 0, 1] and sf.is_active(twin, 1)
    twin.copy_from(spans)
    sf.algorithms.parallel_sort(np.array([2, 1]), twin)
    assert twin.offset.to_sparse()[1].tolist() == [10, 0] and twin.like().shape == (8,)


@pytest.mark.cpu_only
def test_in_plain_numba(spans):
    assert numba.njit(lambda x: (x.offset[-1], x.parent[-1], x.length[-1]))(spans) == (10, 11, 16)


def test_the_shape_stays_the_fields_own():
    x = sf.Struct.field({"shape": sf.i32}, shape=3)
    x[1].shape = 4
    assert x.shape == (3,) and x.get_member_field("shape")[1] == 4
