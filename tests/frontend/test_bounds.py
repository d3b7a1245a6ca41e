"""Loops over unsigned and 64-bit bounds visit what Python's `range` does."""

import numpy as np
import pytest

import sparsefield as sf

TOP, BOTTOM = 2**63 - 1, -(2**63)


@sf.jit
def plain(start, stop, step):
    count, total = sf.i64(0), sf.i64(0)
    for i in range(start, stop):
        count += 1
        total += sf.i64(i) >> 8
    serial = sf.i64(0)
    sf.loop_config(serialize=True)
    for i, _ in sf.ndrange((start, stop), 2):
        serial += sf.i64(i) >> 8
    return count, total, serial


@sf.jit
def stepped(start, stop, step):
    count, total = sf.i64(0), sf.i64(0)
    for i in range(start, stop, step):
        count += 1
        total += sf.i64(i) >> 8
    last = sf.i64(0)
    sf.loop_config(serialize=True)
    for i in reversed(range(start, stop, step)):
        last = i
    return count, total, last


def wrapped_sum(indices):
    return sf.i64(sum(index >> 8 for index in indices))


SPANS = {
    np.uint8: [(0, 255), (200, 100), (0, 0)],
    np.int32: [(2**31 - 9, 2**31 - 1), (-(2**31), 5 - 2**31), (2**31 - 1, -(2**31))],
    np.uint32: [(2**31 - 5, 2**31 + 5), (2**32 - 70_000, 2**32 - 1), (2**31 + 5, 3), (0, 4), (0, 0)],
    np.int64: [
        (TOP - 9, TOP),
        (TOP - 70_000, TOP),
        (BOTTOM, BOTTOM + 70_000),
        (TOP, BOTTOM),
        (2**62, -3 * 2**61),
    ],
    np.uint64: [(2**32 - 5, 2**32 + 5), (TOP - 9, TOP), (7, 0)],
}


@pytest.mark.parametrize("kind", SPANS)
def test_bounds_at_the_ends_of_their_type(kind):
    for start, stop in SPANS[kind]:
        indices = range(start, stop)
        total = wrapped_sum(indices)
        assert plain(kind(start), kind(stop), 0) == (len(indices), total, sf.i64(2 * total)), (start, stop)
        indices = range(start, stop, 3)
        expected = len(indices), wrapped_sum(indices), start if indices else 0
        assert stepped(kind(start), kind(stop), kind(3)) == expected, (start, stop)


def test_steps_across_all_of_i64():
    for bounds in [
        (BOTTOM, TOP, 2**61),
        (TOP, BOTTOM, -(2**62)),
        (0, TOP, TOP),
        (TOP, BOTTOM, BOTTOM),
        (5, -TOP, 7),
    ]:
        indices = range(*bounds)
        assert stepped(*bounds) == (len(indices), wrapped_sum(indices), indices[0] if indices else 0)


def test_a_bound_beyond_i64_is_refused():
    @sf.jit
    def literal():
        for _ in range(2**63, 2**63 + 2):
            pass

    with pytest.raises(OverflowError, match=str(2**63 + 5)):
        plain(np.uint64(TOP - 5), np.uint64(2**63 + 5), 0)
        sf.sync()
    with pytest.raises(sf.CompileError, match="index is i64"):
        literal()


def test_an_index_between_unsigned_bounds_is_signed():
    @sf.jit
    def below(begin: sf.u32, end: sf.u32) -> int:
        total = 0
        for i in range(begin, end):
            total += (i - 6) // 2
        return total

    assert below(5, 7) == -1
