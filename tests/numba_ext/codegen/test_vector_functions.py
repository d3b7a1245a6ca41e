"""The vector versions of the transcendental functions, against NumPy in a wider type."""

import numpy as np
import pytest
from forced_lanes import forced_lanes

import sparsefield as sf

pytestmark = pytest.mark.cpu_only
# The bounds that docs/passes.md states, in units of the last place.
ULPS = {
    "sin": 3,
    "cos": 3,
    "tan": 5,
    "exp": 2,
    "log": 2,
    "tanh": 3,
    "asin": 4,
    "acos": 4,
    "atan": 3,
    "atan2": 3,
    "pow": 3,
}
EDGES = [0.0, -0.0, 1, -1, 0.5, 2, -3, np.inf, -np.inf, np.nan, 88.7, -103.5, 709.7, -744.0, 1e4, 3.1e4, 1e22]


def arguments(dtype, seed):
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    wide = np.exp(rng.uniform(np.log(limits.smallest_subnormal), np.log(limits.max), 5000))
    near_zeros = np.arange(1, 5000) * (np.pi / 2)
    parts = [rng.uniform(-size, size, 5000) for size in (1, 10, 100, 6e4, 1e7, 1e12)] + [
        wide,
        -wide,
        near_zeros,
    ]
    parts.append(rng.choice([*EDGES, limits.max, limits.tiny, limits.smallest_subnormal], 5000))
    mixed = np.concatenate([rng.permutation(np.concatenate(parts)), *parts])
    return mixed.astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ULPS)
def test_within_a_few_ulps_with_every_special_case_right(name, dtype):
    function, count = getattr(np, name), 2 if name in ("atan2", "pow") else 1

    @sf.jit
    def apply(a, b, out):
        for i in out:
            out[i] = function(*[a[i], b[i]][:count])

    a, b = arguments(dtype, 0), arguments(dtype, 1)
    found = np.empty_like(a)
    with forced_lanes(8):
        apply(a, b, found)
    assert "8 vector lanes" in apply.explain()
    with np.errstate(all="ignore"):
        exact = function(*[x.astype(np.longdouble) for x in (a, b)[:count]])
        rounded = exact.astype(dtype)
        is_special = ~np.isfinite(rounded) | (exact == 0)
        errors = abs(found - exact) / np.spacing(np.minimum(abs(rounded), np.finfo(dtype).max / 2))
    np.testing.assert_array_equal(found[is_special], rounded[is_special])
    np.testing.assert_array_equal(np.signbit(found[exact == 0]), np.signbit(rounded[exact == 0]))
    assert errors[~is_special].max() <= ULPS[name]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name, first_peak", [("sin", 0.5), ("cos", 0.0)])
def test_every_peak_is_exactly_one_and_nothing_near_it_is_more(name, first_peak, dtype):
    function = getattr(np, name)

    @sf.jit
    def apply(a, out):
        for i in out:
            out[i] = function(a[i])

    beside = np.linspace(-4, 4, 81) * np.sqrt(np.finfo(dtype).eps)
    a = ((np.arange(-500, 500) + first_peak)[:, None] * np.pi + beside).astype(dtype)
    found = np.empty_like(a)
    apply(a.ravel(), found.ravel())
    np.testing.assert_array_equal(found[:, 40], (-1.0) ** np.arange(-500, 500))
    assert abs(found).max() == 1
