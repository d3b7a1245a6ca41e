"""One function under stock Numba and under the exported pipeline."""

import numba
import numpy as np

import sparsefield as sf
from sparsefield.numba_ext import Pipeline
from sparsefield.tracing.operations import ACCESSES


def accesses(body, depth=0):
    """Each load and store with the number of loops round it. A checked copy is only a fallback."""
    for statement in body:
        if statement.code in (*ACCESSES, "activate"):
            yield statement.code, depth
        for inner in statement.bodies[: 1 if statement.has_fallback else None]:
            yield from accesses(inner, depth + (statement.code in ("for", "while")))


def contents(argument):
    if isinstance(argument, sf.Field):
        return argument.to_sparse()
    if isinstance(argument, sf.linalg.SparseMatrixBuilder):
        argument = argument.build()
    if isinstance(argument, sf.linalg.SparseMatrix):
        return (argument.to_numpy(),)
    return (argument,) if isinstance(argument, np.ndarray) else ()


def bits(array):
    """The sign and the payload of a NaN are left to chance."""
    array = np.asarray(array)
    return (np.where(np.isnan(array), np.nan, array) if array.dtype.kind == "f" else array).tobytes()


def outcome(function, arguments):
    try:
        result = function(*arguments)
    except (LookupError, ArithmeticError, ValueError, AssertionError, sf.CapacityError) as error:
        result = error
    stored = map(contents, arguments)
    return repr(result), [bits(part) for parts in stored for part in parts]


class Both:
    """One function through both pipelines."""

    def __init__(self, function, **options):
        self.stock = numba.njit(function, **options)
        self.ours = numba.njit(function, pipeline_class=Pipeline, **options)

    def agree(self, make):
        """They give the same result or exception, and leave the same bits and the same active cells."""
        expected = outcome(self.stock, make())
        found = outcome(self.ours, make())
        assert found == expected, (found[0], expected[0])
        return expected[0]

    @property
    def regions(self):
        return self.ours.get_metadata(self.ours.signatures[-1])["sparsefield"]

    @property
    def accesses(self):
        return sorted(found for region in self.regions for found in accesses(region.body))


def numbers(*shape, dtype=np.float64, seed=0):
    return (np.random.default_rng(seed).standard_normal(shape) * 10).astype(dtype)
