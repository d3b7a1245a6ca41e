"""Cheaper imports leave the process as ordinary ones would."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.cpu_only

SCRIPT = """
import gc, sys, weakref
import sparsefield as sf

class Cycle:
    pass

cycle = Cycle()
cycle.itself, watch = cycle, weakref.ref(cycle)
sf.linalg
import sparsefield.linalg.direct.host_direct
del cycle
gc.collect()
assert watch() is None and gc.isenabled() and "scipy.linalg" not in sys.modules

gc.freeze()
sf.tools
assert gc.get_freeze_count() > 1000

import scipy.linalg.cython_blas
assert "dgemm" in scipy.linalg.cython_blas.__pyx_capi__ and scipy.linalg.solve([[2.0]], [4.0]) == 2
"""


def test_garbage_is_still_collected_and_scipy_still_imports():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
