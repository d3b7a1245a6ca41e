"""SciPy's BLAS for compiled routines, and a way to keep its threads out of our pool's way."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import threadpoolctl

from sparsefield import platform
from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import static
from sparsefield.imports import extension_alone

# The table that routines take: two entry points, the addresses of three constants, a value's bytes, and the
# functions that set a thread's own number of BLAS threads, up to a 0.
GEMM, TRSM, ONE, ZERO, MINUS_ONE, ITEM, SETTERS = range(7)
PLAIN, TRANSPOSED, LOWER, RIGHT = (ord(letter) for letter in "NTLR")
# Fortran takes its integers by reference: each thread needs this many bytes to hold them.
CALL_BYTES = 128
# Address space for OpenBLAS: a wheel's build maps 32 MB for each calling thread, and others up to 128 MB.
ROOM_EACH, ROOM_SPARE = 40 << 20, 96 << 20

_OPENBLAS_SETTERS = [
    f"{prefix}openblas_set_num_threads{suffix}" for prefix in ("", "scipy_") for suffix in ("", "64_", "_64")
]
# Importing all of `scipy.linalg` would take a fifth of a first solve.
_SCIPY_BLAS = extension_alone("scipy.linalg.cython_blas")
_CONSTANTS = {np.dtype(t): np.array([1, 0, -1], t) for t in (np.float32, np.float64)}


@functools.cache
def entry_points(dtype: np.dtype) -> np.ndarray:
    prefix = "s" if dtype == np.float32 else "d"
    constants = [_CONSTANTS[dtype].ctypes.data + k * dtype.itemsize for k in range(3)]
    setters = [ctypes.cast(setter, ctypes.c_void_p).value for setter, _ in _limits().local]
    return np.array(
        [_address(prefix + "gemm"), _address(prefix + "trsm"), *constants, dtype.itemsize, *setters, 0]
    )


def _address(name: str) -> int:
    capsule = _SCIPY_BLAS.__pyx_capi__[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)


def require_room(callers: int) -> None:
    """Raise unless BLAS could map its buffers for so many threads. Refused one, OpenBLAS retries for ever."""
    size = ROOM_EACH * callers + ROOM_SPARE
    try:
        platform.mapping(size).close()
    except OSError:
        raise MemoryError(
            f"BLAS needs up to {size >> 20} MB of address space for its buffers, which the system refuses; "
            "raise the limit (ulimit -v), or use sf.linalg.cg, which needs none"
        ) from None


@functools.cache
def _take_first_buffers() -> None:
    """NumPy's BLAS and SciPy's each keep a buffer, once they have needed one."""
    require_room(2)
    np.linalg.solve(np.eye(2), np.ones(2))
    letters = [ctypes.byref(ctypes.c_char(letter)) for letter in (RIGHT, LOWER, PLAIN, PLAIN)]
    two, one = ctypes.byref(ctypes.c_int64(2)), ctypes.byref(ctypes.c_double(1))
    l, b = ((ctypes.c_double * 4)(1, 0, 0, 1) for _ in range(2))
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 11)(_address("dtrsm"))(
        *letters, two, two, one, l, two, b, two
    )


class _Limits(NamedTuple):
    """The libraries' own ways to set their number of threads."""

    shared: list[tuple[Callable[[], int], Callable[[int], object]]]  # get and set, for the whole process
    local: list[tuple[Any, Callable[[], int]]]  # a C setter for the calling thread, and what to give it back


@functools.cache
def _limits() -> _Limits:
    """threadpoolctl finds the libraries. Its own setters will not do: OpenBLAS's obeys only one thread."""
    limits = _Limits([], [])
    for library in threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers:
        native, is_openblas = library.dynlib, library.internal_api == "openblas"
        if library.internal_api == "mkl":
            # The setter returns the thread's former number, which is 0 if it had none of its own.
            limits.local.append(
                (native.MKL_Set_Num_Threads_Local, partial(native.MKL_Set_Num_Threads_Local, 1))
            )
        elif is_openblas and library.threading_layer == "openmp" and hasattr(native, "omp_set_num_threads"):
            limits.local.append((native.omp_set_num_threads, native.omp_get_max_threads))
        else:
            setters = [
                getattr(native, name) for name in _OPENBLAS_SETTERS if is_openblas and hasattr(native, name)
            ]
            limits.shared.append((library.get_num_threads, [*setters, library.set_num_threads][0]))
    return limits


class _SingleThreaded:
    """Holds BLAS to one thread while any solver is inside. Its idle threads spin, against ours.

    Ctrl-C may cut either method short. So nothing is counted, and the libraries' own numbers are forgotten
    only once they are back in place: the next exit finishes what was left undone. A number that the user sets
    meanwhile stands.
    """

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}
        self._own = threading.local()
        self._restart()
        platform.at_fork(after_in_child=self._restart)

    def _restart(self) -> None:
        self._lock, self._inside = threading.RLock(), set[int]()
        self._restore()

    def __enter__(self) -> None:
        _take_first_buffers()
        shared, local = _limits()
        if not getattr(self._own, "counts", None):
            self._own.counts = [former() for _, former in local]
        for setter, _ in local:
            setter(1)
        with self._lock:
            self._inside.add(threading.get_ident())
            for position, (getter, setter) in enumerate(shared):
                if (count := getter()) != 1:
                    self._counts[position] = count
                    setter(1)

    def __exit__(self, *exception: object) -> None:
        for (setter, _), count in zip(_limits().local, self._own.counts, strict=False):
            setter(count)
        self._own.counts = []
        with self._lock:
            self._inside.discard(threading.get_ident())
            if not self._inside:
                self._restore()

    def _restore(self) -> None:
        for position, count in self._counts.items():
            getter, setter = _limits().shared[position]
            if getter() == 1:
                setter(count)
        self._counts = {}


single_threaded = _SingleThreaded()


def threads_for(side: int) -> contextlib.AbstractContextManager[None]:
    """BLAS's own threads for a dense matrix large enough to pay for them, and otherwise one."""
    if side <= 1000:
        return single_threaded
    _take_first_buffers()
    require_room(platform.available_cores())
    return contextlib.nullcontext()


@func
def stay_on_this_thread(blas: Any) -> None:
    """For a task of the pool: some libraries keep a number for each thread, which only it can set."""
    position = i64(SETTERS)
    while blas[position] != 0:
        raw.call(blas[position], 1)
        position += 1


@func
def _by_reference(call: Any, numbers: Any) -> None:
    """Store eight bytes each. Our processors are little-endian, so BLAS may read one, four or all eight:
    this serves a SciPy with 64-bit BLAS integers as well as one with 32."""
    for position, number in static(enumerate(numbers)):
        raw.store(i64, call + 8 * position, number)


@func
def gemm(
    blas: Any, call: Any, b_form: Any, m: Any, n: Any, k: Any,
    a: Any, lda: Any, b: Any, ldb: Any, beta: Any, c: Any, ldc: Any,
) -> None:  # fmt: skip
    """C = beta C - A op(B), column-major, with C m x n. Matrices are addresses; `beta` is ONE or ZERO."""
    _by_reference(call, (PLAIN, b_form, m, n, k, lda, ldb, ldc))
    raw.call(
        blas[GEMM], call, call + 8, call + 16, call + 24, call + 32,
        blas[MINUS_ONE], a, call + 40, b, call + 48, blas[beta], c, call + 56,
    )  # fmt: skip


@func
def trsm(blas: Any, call: Any, l_form: Any, m: Any, n: Any, l: Any, ldl: Any, b: Any, ldb: Any) -> None:
    """B = B op(L)^-1, column-major, with B m x n and L lower triangular."""
    _by_reference(call, (RIGHT, LOWER, l_form, PLAIN, m, n, ldl, ldb))
    raw.call(
        blas[TRSM], call, call + 8, call + 16, call + 24, call + 32, call + 40,
        blas[ONE], l, call + 48, b, call + 56,
    )  # fmt: skip
