"""One expression of the same inputs has one value, bit for bit, under `fast_math`.

python tests/support/one_value.py FIRST_SEED COUNT [INSTRUCTION_SET]

A random func is evaluated in several kinds of loop and outside any, with lanes forced or not and with the
passes off. Beside it, a compensated sum must be what NumPy's scalars give as written.
"""

import random
import sys

import numpy as np
from isolation import failures
from kernel_model import DTYPES
from random_kernels import command_line, define, forcing, warm_start

import sparsefield as sf

_UNARY = "sin cos tan tanh exp log sqrt rsqrt asin acos floor round".split()
_BINARY = [
    *["({} + {})", "({} - {})", "({} * {})"] * 3,
    *["({} / {})"] * 2,
    *["({} % {})", "sf.atan2({}, {})", "(abs({}) ** {})", "max({}, {})"],
]
_TERNARY = ["({} * {} + {})", "({} - {} * {})", "({} + {} + {})", "({} * {} * {})", "({} if {} > 0 else {})"]
# Each place fills one row of `out` with the func's values, for the first `count` inputs or only for some.
_PLACES = {
    "a parallel loop": ["for i in range(count):", "    out[ROW, i] = f(x[i], y[i], w[i])"],
    "a serial loop": [
        "sf.loop_config(serialize=True)",
        "for i in range(count):",
        "    out[ROW, i] = f(x[i], y[i], w[i])",
    ],
    "an inner loop": [
        "for k in range(2):",
        "    for i in range(k * (count // 2), count // 2 + k * (count - count // 2)):",
        "        out[ROW, i] = f(x[i], y[i], w[i])",
    ],
    "a branch": [
        "for i in range(count):",
        "    if i % 3 != 0:",
        "        out[ROW, i] = f(x[i], y[i], w[i])",
    ],
    "a while": [
        "for k in range(count // 2):",
        "    i = 2 * k",
        "    while i < 2 * k + 1 + k % 2:",
        "        out[ROW, i] = f(x[i], y[i], w[i])",
        "        i += 1",
    ],
    "a loop that writes it out": [
        "for i in range(count):",
        "    a, b, c = x[i], y[i], w[i]",
        "    out[ROW, i] = EXPRESSION",
    ],
    "a loop that also stores its products": [
        "for i in range(count):",
        "    a, b, c = x[i], y[i], w[i]",
        "    spare[i] = max(a * b, max(b * c, a * c))",
        "    out[ROW, i] = f(a, b, c)",
    ],
    "a loop with two fixed arguments": [
        "for i in range(min(count, 8)):",
        "    out[ROW, i] = f(x[i], y[0], w[0])",
    ],
    "a loop with a literal argument": [
        "for i in range(min(count, 8)):",
        "    out[ROW, i] = f(x[i], y[i], REAL(1.75))",
    ],
    "a vector": [
        "for k in range(count // 2):",
        "    pair = sf.Vector([f(x[2 * k + d], y[2 * k + d], w[2 * k + d]) for d in sf.static(range(2))])",
        "    out[ROW, 2 * k], out[ROW, 2 * k + 1] = pair[0], pair[1]",
    ],
    "no loop": ["out[ROW, 0] = f(x[0], y[0], w[0])"],
    "literals": ["out[ROW, 0] = f(REAL(0.625), REAL(-2.5), REAL(1.75))"],
}
_COMPENSATED = [
    "for k in range(4):",
    "    total, lost = REAL(0), REAL(0)",
    "    for i in range(k, count):",
    "        term = terms[i] - lost",
    "        ahead = total + term",
    "        lost = (ahead - total) - term",
    "        total = ahead",
    "    sums[k] = total",
]
_UNWRITTEN = 12345


def _expression(rng, depth, dtype):
    kind = rng.random()
    if depth == 0:
        return rng.choice("abc") if kind < 0.85 else f"sf.{dtype}({rng.choice([0.1, 3.0, -0.7, 2.0])})"
    parts = [_expression(rng, rng.choice([0, depth - 1, depth - 1]), dtype) for _ in range(3)]
    if kind < 0.25:
        return f"sf.{rng.choice(_UNARY)}({parts[0]})"
    if kind < 0.3:
        return f"({parts[0]} ** {rng.choice([2, 3, 5, 0.5, -1])})"
    if kind < 0.35:
        return f"sf.{dtype}(sf.{rng.choice(['f16', 'f32', 'f64'])}({parts[0]}))"
    return rng.choice(_BINARY if kind < 0.7 else _TERNARY).format(*parts)


def _source(expression, places, dtype):
    body = [line.replace("ROW", str(row)) for row, place in enumerate(places) for line in _PLACES[place]]
    lines = ["@sf.func", "def f(a, b, c):", "    return EXPRESSION", "@sf.jit"]
    lines += ["def kernel(x, y, w, terms, out, spare, sums, count):"]
    lines += ["    " + line for line in body + _COMPENSATED]
    return "\n".join([*lines, ""]).replace("EXPRESSION", expression).replace("REAL", f"sf.{dtype}")


def _inputs(seed, real):
    """The first are the literals. In the first eight, the last two arguments do not change."""
    rng = np.random.default_rng(seed)
    inputs = rng.normal(0, 1, (3, 70)) * rng.choice([1, 1, 1, 1e-3, 30, 1e4], (3, 70))
    inputs[rng.random(inputs.shape) < 0.03] = rng.choice([np.nan, np.inf, -np.inf, 0])
    inputs[0, 0], inputs[1, :8], inputs[2, :8] = 0.625, -2.5, 1.75
    terms = rng.normal(0, 1, 70) * rng.choice([1e-3, 1, 100], 70)
    return [*inputs.astype(real), terms.astype(real)]


def _compensated(terms):
    total = lost = terms.dtype.type(0)
    for given in terms:
        term = given - lost
        ahead = total + term
        total, lost = ahead, (ahead - total) - term
    return total


def _same(a, b):
    """`fast_math` ignores the sign of zero, and that of a NaN is left to chance."""
    return (a == b) | ((a != a) & (b != b))


def check(seed, init=sf.init):
    rng = random.Random(seed)
    dtype, count = rng.choice(["f32", "f32", "f32", "f64", "f64", "f16"]), rng.randint(8, 70)
    expression, real = _expression(rng, rng.choice([1, 2, 2, 3]), dtype), DTYPES[dtype]
    with np.errstate(over="ignore"):
        inputs = _inputs(seed, real)
    runs = [("the passes off", False, None, ["a parallel loop"])]
    lanes = rng.choice([None, *[(width, rng.random() < 0.5, False) for width in (4, 8, 16)]])
    runs.append((f"forced lanes {lanes}", True, lanes, rng.sample(list(_PLACES), 3)))
    first = None
    for name, passes, lanes, places in runs:
        source = _source(expression, places, dtype)
        out, sums = np.full((len(places), count), _UNWRITTEN, real), np.zeros(4, real)
        init(fast_math=True, advanced_optimization=passes)
        with forcing(lanes):
            kernel = define(source, {"sf": sf}, f"<one value {seed} {name}>")
            kernel(*inputs, out, np.zeros(count, real), sums, count)
        first = out[0] if first is None else first
        for place, row in zip(places, out, strict=True):
            assert (is_written := row != real(_UNWRITTEN)).any(), f"{place} wrote nothing\n{source}"
            for k in np.flatnonzero(is_written & ~_same(row, first))[:1]:
                raise AssertionError(
                    f"{expression} of {dtype} {[float(x[k]) for x in inputs[:3]]} is {float(row[k])} in "
                    f"{place} with {name}, but {float(first[k])} with the passes off\n{source}"
                )
        right = [float(_compensated(inputs[3][k:count])) for k in range(4)]
        assert sums.tolist() == right, (
            f"with {name}, compensated sums are {sums.tolist()}, not {right}\n{source}"
        )


def main():
    given = command_line(__doc__).parse_args()
    init, failed = warm_start(given.instruction_set), []
    for seed, failure in failures(
        lambda seed: check(seed, init), range(given.first, given.first + given.count)
    ):
        if failure:
            failed.append(seed)
            print(f"seed {seed}: {failure}", flush=True)
    print(f"{given.count} expressions, {len(failed)} failed", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
