"""`python -m sparsefield --check`: self-tests on this machine's GPU, and a report to paste into a bug.

The tests run in a process of their own, which is replaced after a failure: CUDA keeps an illegal address for
the life of a process, and only its end stops a kernel that hangs.
"""

from __future__ import annotations

import multiprocessing
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

import sparsefield as sf
from sparsefield import libdevice, self_tests
from sparsefield.platform import host_features
from sparsefield.runtime.backend import backend_for

# Triplets, and the matrix's shape. A case is left out unless the device has this many bytes for each triplet.
BUILDS = ((90_000, (10_000, 256)), (50_000_000, (2_000_000, 2_000_000)))
_BYTES_EACH, _ROUNDS = 160, 5
PATIENCE = 180  # seconds for one test


def _say(label: str, text: str = "", end: str = "\n") -> None:
    print(f"{label:28}{text}", end=end, flush=True)


def _describe_device() -> str:
    from sparsefield.linalg.direct.device_direct import has_cudss

    driver = backend_for("cuda").driver
    runtime, device = driver.xp.cuda.runtime, driver.xp.cuda.Device()
    name = runtime.getDeviceProperties(device.id)["name"].decode()
    return (
        f"{name}, sm_{device.compute_capability}, {driver.total_memory / 2**30:.0f} GiB; "
        f"driver {runtime.driverGetVersion()}, runtime {runtime.runtimeGetVersion()}, "
        f"CuPy {driver.xp.__version__}, {'with' if has_cudss() else 'no'} cuDSS; {libdevice.find()}"
    )


def _median_ms(action: Callable[[], Any], before: Callable[[], Any]) -> float:
    """The first round, which may compile, does not count."""
    times = []
    for _ in range(_ROUNDS + 1):
        before()
        sf.sync()
        start = time.perf_counter()
        action()
        sf.sync()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def _time_build(count: int, shape: tuple[int, int]) -> str:
    import cupy
    import cupyx.scipy.sparse

    if cupy.cuda.Device().mem_info[0] < count * _BYTES_EACH:
        return "left out: too little free memory"
    random = np.random.default_rng(0)
    loaded: list[Any] = []
    rows, cols = (cupy.asarray(random.integers(0, side, count, np.int32)) for side in shape)
    values = cupy.ones(count, np.float32)

    def refill(is_new: bool) -> None:
        if is_new:
            loaded[:] = [sf.linalg.SparseMatrixBuilder(*shape, max_num_triplets=count)]
        loaded[0].add_triplets(rows, cols, values)

    first, again = (_median_ms(lambda: loaded[0].build(), partial(refill, new)) for new in (True, False))

    def load() -> None:
        """A COO matrix remembers that its duplicates were summed, so each round needs a new one."""
        loaded[:] = [cupyx.scipy.sparse.coo_matrix((values, (rows, cols)), shape=shape)]

    peer = _median_ms(lambda: loaded[0].tocsr(), load)
    return f"{first:.3g} ms, {again:.3g} ms on a repeated pattern; CuPy {peer:.3g} ms"


def _steps(has_gpu: bool) -> list[tuple[str, Callable[[], Any]]]:
    tests = self_tests.ANYWHERE + self_tests.ON_A_DEVICE * has_gpu
    steps: list[tuple[str, Any]] = [(test.__name__.replace("_", " "), test) for test in tests]
    builds = [(f"build of {count:,}", partial(_time_build, count, shape)) for count, shape in BUILDS]
    return [("gpu", _describe_device), *steps, *builds] if has_gpu else steps


def _serve(pipe: Connection, has_gpu: bool | None, first: int) -> None:
    """Send whether each step from `first` on passed, with a text. Or, for None, whether there is a GPU."""
    try:
        if has_gpu is None:
            backend_for("cuda")
            return pipe.send((True, ""))
        for _, action in _steps(has_gpu)[first:]:
            start = time.perf_counter()
            sf.init(arch=sf.cuda if has_gpu else sf.cpu, enable_fallback=False, offline_cache=False)
            outcome = action()
            sf.sync()
            pipe.send((True, outcome or f"ok, {time.perf_counter() - start:.1f} s"))
    except Exception as error:
        pipe.send((False, str(error) if has_gpu is None else traceback.format_exc()))


class _Worker:
    def __init__(self, has_gpu: bool | None, first: int = 0) -> None:
        # This process never touches the device, so it may fork.
        context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self._pipe, theirs = context.Pipe(duplex=False)
        self._process = context.Process(target=_serve, args=(theirs, has_gpu, first), daemon=True)
        self._process.start()
        theirs.close()

    def outcome(self) -> tuple[bool, str]:
        if not self._pipe.poll(PATIENCE):
            return False, f"it had not ended after {PATIENCE} s"
        with suppress(EOFError):
            return self._pipe.recv()  # type: ignore[no-any-return]
        self._process.join()
        return False, f"its process died with status {self._process.exitcode}"

    def end(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _failures(has_gpu: bool) -> dict[str, str]:
    failures, worker = {}, _Worker(has_gpu)
    for number, (label, _) in enumerate(_steps(has_gpu)):
        _say(label, end="")
        has_passed, text = worker.outcome()
        print(text if has_passed else "FAILED", flush=True)
        if not has_passed:
            failures[label] = text
            worker.end()
            worker = _Worker(has_gpu, number + 1)
    worker.end()
    return failures


def main() -> int:
    """Run the self-tests on the GPU, or on the CPU if there is none. Returns the exit status."""
    packages = ", ".join(f"{name} {version(name)}" for name in ("numba", "llvmlite", "numpy", "scipy"))
    _say(f"sparsefield {sf.__version__}", f"Python {sys.version.split()[0]}, {packages}")
    _say("cpu", ", ".join(host_features()[:2]))
    has_gpu, reason = (probe := _Worker(None)).outcome()
    probe.end()
    if not has_gpu:
        _say("gpu", f"none: {reason}")
    failures, count = _failures(has_gpu), len(_steps(has_gpu))
    for label, details in failures.items():
        print(f"\n--- {label} ---\n{details.rstrip()}")
    place = "the GPU" if has_gpu else "the CPU; no GPU was tested"
    print(f"\n{count - len(failures)} of {count} passed on {place}")
    return int(bool(failures))
