"""Fixed costs: launching a tiny kernel, and reading one cell from Python."""

import numpy as np
import pytest

from benchmarks.libraries import COMPILERS

pytestmark = pytest.mark.libraries(*COMPILERS)
VALUES = np.arange(64, dtype=np.float32)


def test_launch(program, measure, scale):
    calls = 1000 * scale
    launch, read = program("calls").prepare(VALUES)

    def launches():
        for _ in range(calls):
            launch(3.0)

    measure("calls: launch", launches, size=f"{calls:,} launches")
    assert [read(i) for i in range(len(VALUES))] == list(3 * VALUES)


def test_read_cell(program, measure, scale):
    calls = 1000 * scale
    launch, read = program("calls").prepare(VALUES)
    launch(3.0)
    values = measure("calls: read a cell", lambda: [read(7) for _ in range(calls)], size=f"{calls:,} reads")
    assert values == [21] * calls
