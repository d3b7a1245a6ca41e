"""Sweep reductions by dtype, operator, place and trip count, against NumPy.

python tests/support/reductions.py FIRST COUNT [INSTRUCTION_SET]

The cases are numbered in a shuffled order, so any stretch is a fair sample. A large COUNT runs them all.
"""

import itertools
import random
import sys
from typing import NamedTuple

import numpy as np
from isolation import failures
from kernel_model import DTYPES
from random_kernels import command_line, define, warm_start

import sparsefield as sf

_ROWS, _LONGEST = 37, 70
_OPERATORS = {
    "add": ("{} += {}", np.add),
    "mul": ("{} *= {}", np.multiply),
    "min": ("{0} = min({0}, {1})", np.fmin),
    "max": ("{0} = max({0}, {1})", np.fmax),
    "and": ("{} &= {}", np.bitwise_and),
    "or": ("{} |= {}", np.bitwise_or),
    "xor": ("{} ^= {}", np.bitwise_xor),
}
_PLACES = {
    "local": """
    for i in range({rows}):
        kept = out[i]
        for j in range({trips}):
            {step}
        out[i] = kept
""",
    "atomic": """
    for j in range({trips}):
        sf.atomic_{operator}(out[0], table[0, j])
""",
}


class Reduction(NamedTuple):
    """Where `trips` is None it is the kernel's argument, and every count is tried."""

    dtype: str
    operator: str
    place: str
    trips: int | None

    def source(self):
        step = _OPERATORS[self.operator][0].format("kept", "table[i, j]")
        trips = "n" if self.trips is None else self.trips
        body = _PLACES[self.place].format(rows=_ROWS, trips=trips, step=step, operator=self.operator)
        return "@sf.jit\ndef kernel(n):" + body


def all_reductions():
    choices = itertools.product(DTYPES, _OPERATORS, _PLACES, [None, *range(_LONGEST + 1)])
    cases = [Reduction(*case) for case in choices if case[0][0] != "f" or case[1] not in ("and", "or", "xor")]
    random.Random(0).shuffle(cases)
    return cases


def _numbers(case, rng, shape):
    """Floats give the same in any order. An entry that is left out or taken twice is likely to show."""
    dtype = DTYPES[case.dtype]
    if case.dtype[0] == "f":
        factors = np.where(rng.random(shape) < 0.08, rng.choice([2, 0.5], shape), rng.choice([1, -1], shape))
        data = (
            factors if case.operator == "mul" else rng.integers(-20, 21, shape) / (1 + (dtype != np.float16))
        )
        is_special = rng.random(shape) < 0.005
        return np.where(is_special, rng.choice([np.nan, np.inf, -np.inf], shape), data).astype(dtype)
    if case.operator in ("and", "or"):
        bits = (rng.random(shape) < 0.2).astype(dtype) << rng.integers(0, np.iinfo(dtype).bits, shape, dtype)
        return ~bits if case.operator == "and" else bits
    data = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return data | dtype(case.operator == "mul")


def check(case, init=sf.init):
    init()
    rng, dtype = np.random.default_rng(case.trips or 0), getattr(sf, case.dtype)
    columns = _LONGEST if case.trips is None else max(case.trips, 1)
    table, out = sf.field(dtype, (_ROWS, columns)), sf.field(dtype, _ROWS)
    kernel = define(case.source(), {"sf": sf, "table": table, "out": out}, f"<{case}>")
    rows = _ROWS if case.place == "local" else 1
    for trips in range(_LONGEST + 1) if case.trips is None else [case.trips] * 3:
        given, first = _numbers(case, rng, table.shape), _numbers(case, rng, _ROWS)
        table.from_numpy(given)
        out.from_numpy(first)
        kernel(trips)
        with np.errstate(all="ignore"):
            terms = np.column_stack([first, given[:, :trips]])
            right = _OPERATORS[case.operator][1].reduce(terms, axis=1, dtype=given.dtype)
        np.testing.assert_array_equal(out.to_numpy()[:rows], right[:rows], f"with {trips} trips")


def main():
    given = command_line(__doc__).parse_args()
    init, failed = warm_start(given.instruction_set), 0
    cases = all_reductions()[given.first : given.first + given.count]
    for number, (case, failure) in enumerate(failures(lambda case: check(case, init), cases), given.first):
        if failure:
            failed += 1
            print(f"case {number}, {case}: {failure}\n{case.source()}", flush=True)
    print(f"{len(cases)} of {len(all_reductions())} reductions, {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
