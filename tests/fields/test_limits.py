"""Indices, offsets and counts near and past 2**31, and shapes that cannot be addressed."""

import copy

import pytest
from tree_model import build, cells_of, placed

import sparsefield as sf

EDGE = 1 << 31


@sf.jit
def stamp(x) -> sf.i64:
    """Store each active cell's index in it, and return their sum."""
    total = sf.i64(0)
    for i in x:
        x[i] = i
        total += i
    return total


@pytest.mark.parametrize("offset", [EDGE - 4, EDGE - 2, -EDGE, -EDGE - 2, 1 << 50])
def test_offsets_round_the_edge(offset):
    x, y = placed([("pointer", "i", 4)], sf.i64, offset), placed([("pointer", "i", 4)], sf.i64, -EDGE)
    x.from_numpy([1, 0, 1, 1])
    assert stamp(x) == 3 * offset + 5 and cells_of(x) == {(offset + k,): offset + k for k in (0, 2, 3)}
    y.copy_from(x)
    assert y.to_numpy().tolist() == [offset, 0, offset + 2, offset + 3] and x[offset + 3] == offset + 3
    with pytest.raises(IndexError):
        x[offset + 4]


@pytest.mark.parametrize("offset", [0, -EDGE])
def test_an_axis_longer_than_32_bits(offset):
    x = placed([("pointer", "i", 1 << 15), ("pointer", "i", 1 << 15), ("bitmasked", "i", 4)], sf.i64, offset)
    indices = [offset + at for at in (0, EDGE - 1, EDGE, 2 * EDGE - 1)]
    x.from_sparse(indices, [1] * 4)
    assert stamp(x) == sum(indices) and cells_of(copy.deepcopy(x)) == {(i,): i for i in indices}

    @sf.jit
    def first_cell(block: int) -> sf.i64:
        return sf.rescale_index(x.parent(3), x, [block])[0]

    assert first_cell((1 << 15) - 1) == 2 * EDGE - (1 << 17)


def test_the_cost_follows_active_cells_in_a_box_of_2_to_the_60():
    x = placed([("pointer", "ijk", 16)] * 4 + [("bitmasked", "ijk", 16)])
    last = (1 << 20) - 1
    x[last, last, last], x[0, last, 3] = 1, 2
    x.fill(5)
    assert cells_of(x) == {(0, last, 3): 5, (last, last, last): 5}
    x.parent(5).deactivate_all()
    assert cells_of(x) == {} and x.parent(5).stats().blocks == 0


@pytest.mark.cpu_only
def test_a_dense_field_of_over_2_to_the_32_cells():
    """Only the pages that are touched take memory."""
    flat, square = sf.field(sf.u8, 2 * EDGE + 5), sf.field(sf.i16, (70_000, 70_000))

    @sf.jit
    def touch(i: sf.i64, j: int):
        for k in range(i, i + 2):
            flat[k] += 1
        square[j, j] = 7

    for i in (EDGE - 1, 2 * EDGE + 3):
        touch(i, 69_999)
        assert (flat[i - 1], flat[i], flat[i + 1], square[69_999, 69_999]) == (0, 1, 1, 7)
    with pytest.raises(IndexError):
        touch(2 * EDGE + 4, 0)


@pytest.mark.cpu_only
def test_a_list_longer_than_32_bits():
    x = placed([("dynamic", "i", 2 * EDGE)], sf.u8)
    x[EDGE - 2] = 1

    @sf.jit
    def push(value: int) -> sf.i64:
        return x.append(value)

    assert [push(2), push(3), x.append(4)] == [EDGE - 1, EDGE, EDGE + 1]
    assert (x.length(), x[EDGE - 1], x[EDGE], x[EDGE + 1]) == (EDGE + 2, 2, 3, 4)


def test_append_returns_an_index_past_the_edge():
    x = placed([("dynamic", "i", 4)], offset=EDGE - 1)

    @sf.jit
    def push() -> sf.i64:
        return x.append(1)

    assert [push(), push()] == [EDGE - 1, EDGE]


@pytest.mark.parametrize(
    "declare",
    [
        lambda: sf.field(sf.f32, (1 << 25, 1 << 25)),
        lambda: sf.field(sf.f64, 1 << 44),
        lambda: sf.field(sf.f32, 4, offset=1 << 63),
        lambda: sf.root.pointer(sf.ijk, 1 << 15),
        lambda: sf.root.pointer(sf.i, 2).dense(sf.i, 1 << 25).bitmasked(sf.i, 1 << 25),
        lambda: placed([("dynamic", "i", 1 << 50)]),
        lambda: build([("pointer", "i", 1 << 16)] * 4),
        lambda: build([("hash", "ij", 1 << 62)]),
        lambda: build([("hash", "ij", 1 << 30), ("dynamic", "k", 1 << 32)]),
        lambda: build([("pointer", "ij", 1 << 16), ("hash", "ij", 1 << 20)]),
    ],
)
def test_what_cannot_be_addressed_is_refused_where_it_is_declared(declare):
    with pytest.raises(ValueError, match="cannot be addressed"):
        declare()


def test_the_deepest_tree_works_and_a_deeper_one_is_refused():
    x = placed([(kind, "i", 2) for kind in ("pointer", "dense", "bitmasked", "dense") * 8], sf.i64)
    with pytest.raises(ValueError, match="at most 32"):
        x.parent().dense(sf.i, 2)
    x[EDGE] = 1
    assert stamp(x) == 2 * EDGE + 1 and x[EDGE + 1] == EDGE + 1


def nested(depth, **widths):
    kind = sf.f32
    for _ in range(depth):
        kind = sf.types.struct(**dict.fromkeys(widths, kind))
    return kind


@pytest.mark.parametrize("make", [sf.field, sf.ndarray])
@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        (
            lambda: (sf.types.struct(**dict.fromkeys("ab", sf.types.matrix(300, 300, sf.f32))), 3),
            "at most 100,000 scalars",
        ),
        (lambda: (nested(30, a=1, b=1), 3), "at most 100,000 scalars"),
        (lambda: (nested(40, a=1), 3), "at most 32 deep"),
        (lambda: (sf.f32, range(1, 10**12)), "at most 12 axes"),
        (lambda: (sf.f32, 10**30), "cannot be addressed"),
    ],
)
def test_absurd_elements_and_shapes_are_refused(make, arguments, limit):
    with pytest.raises(ValueError, match=limit):
        make(*arguments())


def test_a_vast_field_is_not_made_one_array():
    with pytest.raises(MemoryError, match="to_sparse"):
        placed([("hash", "ijk", 1 << 30)]).to_numpy()
