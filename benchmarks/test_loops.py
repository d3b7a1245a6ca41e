"""Forwarding and hoisting: loops whose loads and stores belong in registers."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

from benchmarks.libraries import COMPILERS, FIELDS

NATURAL_FORMS = ["invariant_load", "in_place"]


def time_form(prepare, measure, topic, form, rows, columns, xp=np):
    """Time one form on arrays of the module `xp`. The inputs are quarters, so f32 arithmetic is exact."""
    rng = np.random.default_rng(0)
    v, d = rng.integers(1, 8, rows).astype(np.float32) / 4, rng.integers(0, 2, columns).astype(np.float32)
    run, output = prepare(form, xp.asarray(v), xp.asarray(d), xp.full(rows, -1, np.float32))
    size, expected = (
        (f"{rows:,} cells", v % 1) if form == "nest" else (f"{rows:,} x {columns:,}", v * d.sum())
    )
    measure(f"{topic}: {form.replace('_', ' ')}", run, size=size)
    assert xp.array_equal(xp.asarray(output()), xp.asarray(expected))


@pytest.mark.libraries(*COMPILERS)
@pytest.mark.parametrize("form", [*NATURAL_FORMS, "by_hand"])
def test_sums(program, measure, scale, form):
    time_form(program("loops").prepare, measure, "loops", form, 8192 * scale, 8192)


@pytest.mark.libraries(*FIELDS)
def test_sums_in_sparse_field(program, measure, scale):
    time_form(program("loops").prepare, measure, "loops", "in_sparse_field", 8192 * scale, 8192)


@pytest.mark.libraries(*COMPILERS)
def test_nest(program, measure, scale):
    time_form(program("loops").prepare, measure, "loops", "nest", 262_144 * scale, 1)


@pytest.mark.libraries("sparsefield", "numba")
@pytest.mark.parametrize("fastmath", [True, False], ids=["fastmath", "strict"])
@pytest.mark.parametrize("form", [*NATURAL_FORMS, "nest"])
def test_njit_pipeline(library, load, measure, scale, form, fastmath):
    """One function on plain arrays and one thread, through the exported pipeline and through Numba's."""
    options = {"parallel": False, "fastmath": fastmath}
    if library.name == "sparsefield":
        from sparsefield.numba_ext import Pipeline

        options["pipeline_class"] = Pipeline
    prepare = partial(load(Path(__file__).parent / "programs" / "loops_numba.py").prepare, **options)
    rows, columns = (65_536, 1) if form == "nest" else (2048, 8192)
    topic = "njit pipeline" if fastmath else "njit pipeline without fastmath"
    time_form(prepare, measure, topic, form, rows * scale, columns)
