"""SciPy's BLAS for compiled routines, and a way to keep its threads out of our pool's way."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from typing import Any

import numpy as np
import scipy.linalg.cython_blas
import threadpoolctl

from sparsefield import platform
from sparsefield.dtypes import i32
from sparsefield.frontend import raw
from sparsefield.frontend.func import func

# The table that routines take: two entry points, the addresses of three constants, a value's bytes.
GEMM, TRSM, ONE, ZERO, MINUS_ONE, ITEM = range(6)
PLAIN, TRANSPOSED, LOWER, RIGHT = (ord(letter) for letter in "NTLR")
# Fortran takes its integers by reference: each thread needs this many bytes to hold them.
CALL_BYTES = 128

_CONSTANTS = {np.dtype(t): np.array([1, 0, -1], t) for t in (np.float32, np.float64)}


@functools.cache
def entry_points(dtype: np.dtype) -> np.ndarray:
    prefix = "s" if dtype == np.float32 else "d"
    constants = [_CONSTANTS[dtype].ctypes.data + k * dtype.itemsize for k in range(3)]
    return np.array([_address(prefix + "gemm"), _address(prefix + "trsm"), *constants, dtype.itemsize])


def _address(name: str) -> int:
    capsule = scipy.linalg.cython_blas.__pyx_capi__[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)


class _SingleThreaded:
    """Holds BLAS to one thread while any solver is inside. Its idle threads spin, against ours."""

    def __init__(self) -> None:
        self._libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
        self._counts: list[int] = []
        self._restart()
        platform.at_fork(after_in_child=self._restart)

    def _restart(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._counts = [library.get_num_threads() for library in self._libraries]
                for library in self._libraries:
                    library.set_num_threads(1)
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                for library, count in zip(self._libraries, self._counts, strict=True):
                    library.set_num_threads(count)


single_threaded = _SingleThreaded()


def threads_for(side: int) -> contextlib.AbstractContextManager[None]:
    """BLAS's own threads for a dense matrix large enough to pay for them, and otherwise one."""
    return contextlib.nullcontext() if side > 1000 else single_threaded


@func
def gemm(
    blas: Any, call: Any, b_form: Any, m: Any, n: Any, k: Any,
    a: Any, lda: Any, b: Any, ldb: Any, beta: Any, c: Any, ldc: Any,
) -> None:  # fmt: skip
    """C = beta C - A op(B), column-major, with C m x n. Matrices are addresses; `beta` is ONE or ZERO."""
    raw.store(i32, call, PLAIN)
    raw.store(i32, call + 4, b_form)
    raw.store(i32, call + 8, m)
    raw.store(i32, call + 12, n)
    raw.store(i32, call + 16, k)
    raw.store(i32, call + 20, lda)
    raw.store(i32, call + 24, ldb)
    raw.store(i32, call + 28, ldc)
    raw.call(
        blas[GEMM], call, call + 4, call + 8, call + 12, call + 16,
        blas[MINUS_ONE], a, call + 20, b, call + 24, blas[beta], c, call + 28,
    )  # fmt: skip


@func
def trsm(blas: Any, call: Any, l_form: Any, m: Any, n: Any, l: Any, ldl: Any, b: Any, ldb: Any) -> None:
    """B = B op(L)^-1, column-major, with B m x n and L lower triangular."""
    raw.store(i32, call, RIGHT)
    raw.store(i32, call + 4, LOWER)
    raw.store(i32, call + 8, l_form)
    raw.store(i32, call + 12, PLAIN)
    raw.store(i32, call + 16, m)
    raw.store(i32, call + 20, n)
    raw.store(i32, call + 24, ldl)
    raw.store(i32, call + 28, ldb)
    raw.call(
        blas[TRSM], call, call + 4, call + 8, call + 12, call + 16, call + 20,
        blas[ONE], l, call + 24, b, call + 28,
    )  # fmt: skip
