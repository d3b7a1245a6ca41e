"""Calling BLAS by address, and holding its threads."""

import ctypes
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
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


def test_the_last_solve_to_end_restores_what_the_user_set_last():
    def counts():
        return {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"}

    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other:
        with blas.single_threaded:
            other.submit(blas.single_threaded.__enter__).result()
        other.submit(blas.single_threaded.__exit__).result()
        assert counts() == {2}
        with blas.single_threaded:
            threadpoolctl.threadpool_limits(3, "blas")
        assert counts() == {3}


def test_each_task_sets_a_number_that_belongs_to_its_thread(systems, monkeypatch):
    """As with MKL, and OpenBLAS on OpenMP."""
    seen = []
    setter = ctypes.CFUNCTYPE(None, ctypes.c_int)(seen.append)
    monkeypatch.setattr(blas, "_limits", lambda: blas._Limits([], [(setter, lambda: 7)]))
    blas.entry_points.cache_clear()
    try:
        SparseSolver().compute(systems.poisson(30, 30))
    finally:
        blas.entry_points.cache_clear()
    assert seen[-1] == 7 and seen.count(1) > seen.count(7)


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
