"""Single cells of a sparse field from Python, once there have been so many that kernels take over."""

import numpy as np
import pytest

import sparsefield as sf
from sparsefield.fields import field


@pytest.fixture(autouse=True)
def soon(monkeypatch):
    monkeypatch.setattr(field, "_INTERPRETED_CELLS", 0)


@pytest.mark.parametrize(
    "dtype, given", [(sf.f16, 0.1), (sf.f32, 1e50), (sf.i8, 300), (sf.u64, -1), (sf.i32, 2.9), (sf.u1, 2)]
)
def test_a_cell_holds_what_it_would_have_held(dtype, given, monkeypatch):
    x = sf.field(dtype)
    sf.root.pointer(sf.ij, 4).bitmasked(sf.ij, 4).place(x, offset=(-8, 0))
    x[-8, 15] = given
    compiled = x[-8, 15], x[7, 0]
    monkeypatch.undo()
    x[0, 0] = given
    assert repr(compiled) == repr((x[0, 0], x[7, 0])) and x.to_sparse()[0].tolist() == [[-8, 15], [0, 0]]


def test_a_bad_index_raises_whatever_kernels_do(init):
    init(out_of_bounds="zero")
    x = sf.field(sf.i32)
    sf.root.pointer(sf.i, 4).dense(sf.i, 4).place(x)
    x[3] = 7
    for index in (-1, 16, (1, 1)):
        with pytest.raises(IndexError):
            x[index]
    assert (x[3], x[np.int64(3)]) == (7, 7)


def test_a_list_grows_and_is_still_reached_by_fewer_indices():
    x = sf.field(sf.i32, background=9)
    sf.root.dense(sf.i, 2).dynamic(sf.j, 64, chunk_size=8).place(x)
    x[1, 20] = 5
    assert (x[1].length(), x[1, 20], x[1, 3], x[1, 50]) == (21, 5, 9, 9)
