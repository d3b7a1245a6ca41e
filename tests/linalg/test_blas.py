"""Calling BLAS by address, and holding its threads."""

import ctypes
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import threadpoolctl

from sparsefield.frontend import raw
from sparsefield.linalg import SparseSolver, blas
from sparsefield.runtime.routine import routine

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize("integer", [ctypes.c_int32, ctypes.c_int64])
def test_blas_may_have_integers_of_either_width(integer):
    seen = []

    @ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 13)
    def gemm(*addresses):
        seen.extend(integer.from_address(addresses[k]).value for k in (2, 3, 4, 7, 9, 12))

    @routine
    def call(table, room):
        blas.gemm(table, raw.address(room), blas.PLAIN, 1, 2, 3, 0, 4, 0, 5, blas.ONE, 0, 6)

    table = blas.entry_points(np.dtype(np.float64)).copy()
    table[blas.GEMM] = ctypes.cast(gemm, ctypes.c_void_p).value
    call(table, np.full(blas.CALL_BYTES, 255, np.uint8))
    assert seen == [1, 2, 3, 4, 5, 6]


def test_a_hold_that_was_never_left_ends_with_the_next():
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        blas.single_threaded.__enter__()
        with blas.single_threaded:
            assert threadpoolctl.threadpool_info() != before
        assert threadpoolctl.threadpool_info() == before


@pytest.mark.parametrize("kind", ["LLT", "LU"])
def test_a_sparse_factorization_asks_for_room_first(systems, monkeypatch, kind):
    def refuse(size):
        raise OSError

    monkeypatch.setattr(blas, "platform", SimpleNamespace(mapping=refuse))
    with pytest.raises(MemoryError, match="ulimit"):
        SparseSolver(solver_type=kind).compute(systems.poisson(30, 30))


LIMITED = """
import resource, scipy.sparse as sp, sparsefield as sf
import sparsefield.linalg.direct.host_direct, sparsefield.linalg.direct.pivoting
solvers = [sf.linalg.SparseSolver(solver_type=kind) for kind in ("LLT", "LU")]
line = sp.diags_array([-1.0, 2.1, -1.0], offsets=[-1, 0, 1], shape=(20, 20))
limit = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (30 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for solver in solvers:
    try:
        solver.compute(sp.kronsum(line, line))
    except MemoryError as error:
        print(solver.info(), "ulimit" in str(error))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_no_room_for_blas_is_a_memory_error(tmp_path):
    (tmp_path / "limited.py").write_text(LIMITED)
    done = subprocess.run([sys.executable, tmp_path / "limited.py"], capture_output=True, timeout=300)
    assert done.stdout.split() == [b"False", b"True"] * 2, done.stderr
