"""Dynamic lists, in kernels and from Python."""

import numpy as np
import pytest
from tree_model import cells_of, placed

import sparsefield as sf


@pytest.mark.parametrize("chunk_size", [None, 1, 3, 5000])
def test_a_long_list_holds_every_append(chunk_size):
    x = sf.field(sf.i32)
    sf.root.dynamic(sf.i, 10_001, chunk_size=chunk_size).place(x)

    @sf.jit
    def fill() -> int:
        wrong = 0
        for i in range(10_001):
            at = x.append(i)
            wrong += x[at] != i
        for i in x:
            x[i] += 1
        return wrong

    assert fill() == 0 and x.length() == 10_001
    np.testing.assert_array_equal(np.sort(x.to_numpy()), np.arange(1, 10_002))


def test_lists_under_sparse_blocks():
    x = placed([("pointer", "i", 10), ("dense", "i", 3), ("dynamic", "j", 40)])
    sums = sf.field(sf.i32, 30)

    @sf.jit
    def fill():
        for n in range(100):
            sf.append(x.parent(), n % 4 * 7, n)
        for i in sums:
            for j in range(x[i].length()):
                sums[i] += x[i, j]
        x[7].deactivate()

    fill()
    assert {i: n for i, n in enumerate(x.lengths()) if n} == {0: 25, 14: 25, 21: 25}
    assert [sums[7 * k] for k in range(4)] == [sum(range(k, 100, 4)) for k in range(4)]
    sf.deactivate(x.parent(3), 4)
    assert x[14].length() == 0 and x[14, 0] == 0 and x[14].append(5) == 0 and x[14, 1] == 0


def test_writing_past_the_end_extends_a_list_with_zeros():
    x = placed([("dense", "i", 2), ("dynamic", "j", 100)])

    @sf.jit
    def write():
        x[1, 37] = 5

    for _ in range(2):
        write()
        x[0, 2] = 1
        assert x.lengths().tolist() == [3, 38] and x[1, 99] == 0
        assert x.to_numpy().sum() == 6
        x.fill(9)
        x.parent().deactivate_all()
        assert cells_of(x) == {}


def test_lists_from_python():
    x = placed([("dense", "i", 3), ("dynamic", "j", 5)])
    assert [x[1].append(value) for value in (7, 8, 9, 10, 11)] == [0, 1, 2, 3, 4]
    with pytest.raises(sf.CapacityError, match="full at 5"):
        x[1].append(12)
    x[1][0] = 6
    assert list(x[1]) == [6, 8, 9, 10, 11] and sf.length(x.parent(), 1) == 5
    x[1].deactivate()
    assert x[1].length() == 0 and x[1, 2] == 0
    with pytest.raises(IndexError):
        x[3].append(1)
    with pytest.raises(TypeError, match="not a single list"):
        x.append(1)
    with pytest.raises(TypeError, match="dynamic"):
        sf.field(sf.i32, 3).lengths()


def test_lists_of_vectors_and_structs():
    pair = sf.types.struct(a=sf.u8, at=sf.types.vector(2, sf.f64))
    p, v = pair.field(), sf.Vector.field(3, sf.f32)
    sf.root.dynamic(sf.i, 9).place(p)
    sf.root.dense(sf.i, 2).dynamic(sf.j, 9).place(v)
    p.append(pair(1, [2, 3]))
    v[1].append([1, 2, 3])

    @sf.jit
    def more():
        p.append(pair(4, p[0].at * 2))
        v[1].append(v[1, 0] + 1)

    more()
    assert p[1].to_dict() == {"a": 4, "at": [4, 6]} and int(p.lengths()) == 2
    assert [element.to_list() for element in v[1]] == [[1, 2, 3], [2, 3, 4]]


def test_a_list_with_an_offset_is_indexed_by_the_fields_indices():
    x = placed([("dense", "i", 2), ("dynamic", "j", 4)], offset=(-1, 10))
    assert x[-1].append(3) == 10 and x[-1, 10] == 3
    assert x.lengths().tolist() == [1, 0] and cells_of(x) == {(-1, 10): 3}


def test_a_full_list_is_named_also_through_the_function():
    members = sf.field(sf.i32)
    sf.root.dense(sf.i, 2).dynamic(sf.j, 8).place(members)

    @sf.jit
    def overfill():
        for k in range(9):
            sf.append(members.parent(), 1, k)

    with pytest.raises(sf.CapacityError, match=r"the list members\.parent\(\)\[1\] is full at 8"):
        overfill()
        sf.sync()
