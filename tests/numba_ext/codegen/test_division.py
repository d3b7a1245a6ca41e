"""Integer division in lanes, which goes through doubles where they are exact."""

import itertools
import random

import numpy as np
import pytest
from forced_lanes import forced_lanes

import sparsefield as sf

pytestmark = pytest.mark.cpu_only


def operands(dtype):
    """Pairs of edge values, and then whole rounds of each size, with dividends at and beside a multiple."""
    about, rng = np.iinfo(dtype), random.Random(0)
    sizes = [0, 1, 2, 3, 7, 49, 2**15, 2**31, 2**47, 2**48, 2**53, about.max]
    edges = {sign * size + step for size in sizes for sign in (1, -1) for step in (-1, 0, 1)}
    pairs = list(itertools.product(sorted(edges), repeat=2))
    for bits in range(2, about.bits):
        for _ in range(96):
            a, b = (rng.randrange(-(1 << n) * (about.min < 0), 1 << n) for n in (bits, rng.randint(1, bits)))
            pairs.append((a - a % (b or 1) + rng.randint(-1, 1), b))
    return [pair for pair in pairs if about.min <= min(pair) and max(pair) <= about.max and pair[1]]


@pytest.mark.parametrize("width", [8, 16])
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32, np.int64, np.uint64])
def test_quotients_and_remainders_are_exact(dtype, width):
    @sf.jit
    def divide(a, b, out):
        for i in a:
            out[0, i], out[1, i] = a[i] // b[i], a[i] % b[i]
            out[2, i], out[3, i] = sf.raw_div(a[i], b[i]), sf.raw_mod(a[i], b[i])
            out[4, i] = a[i] % sf.cast(49, a.dtype)

    pairs, expected = operands(dtype), []
    for a, b in pairs:
        cut = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
        expected.append([number % 2**64 for number in (a // b, a % b, cut, a - cut * b, a % 49)])
    out = np.zeros((5, len(pairs)), dtype)
    with forced_lanes(width):
        divide(*np.array(pairs, dtype).T.copy(), out)
        assert "vector lanes" in divide.explain()
    np.testing.assert_array_equal(out.T, np.array(expected, np.uint64).astype(dtype))
