"""`python -m sparsefield --check`: self-tests on this machine's GPU, and a report to paste into a bug.

Each line is begun before its test runs, so the report also shows where a hang or a crash was.
"""

from __future__ import annotations

import statistics
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

import sparsefield as sf
from sparsefield import libdevice, self_tests
from sparsefield.platform import host_features
from sparsefield.runtime.backend import backend_for

# Triplets, and the matrix's shape. A case is left out unless the device has this many bytes for each triplet.
BUILDS = ((90_000, (10_000, 256)), (50_000_000, (2_000_000, 2_000_000)))
_BYTES_EACH, _ROUNDS = 160, 5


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


def _attempt(label: str, arch: Any, action: Callable[[], Any], failures: dict[str, str]) -> None:
    _say(label, end="")
    start = time.perf_counter()
    try:
        sf.init(arch=arch, enable_fallback=False, offline_cache=False)
        outcome = action()
        sf.sync()
    except Exception:
        failures[label] = traceback.format_exc()
        outcome = "FAILED"
    print(outcome or f"ok, {time.perf_counter() - start:.1f} s", flush=True)


def main() -> int:
    """Run the self-tests on the GPU, or on the CPU if there is none. Returns the exit status."""
    packages = ", ".join(f"{name} {version(name)}" for name in ("numba", "llvmlite", "numpy", "scipy"))
    _say(f"sparsefield {sf.__version__}", f"Python {sys.version.split()[0]}, {packages}")
    _say("cpu", ", ".join(host_features()[:2]))
    steps: list[tuple[str, Any]] = [(test.__name__, test) for test in self_tests.ANYWHERE]
    try:
        backend_for("cuda")
    except RuntimeError as error:
        arch, place = sf.cpu, "the CPU; no GPU was tested"
        _say("gpu", f"none: {error}")
    else:
        arch, place = sf.cuda, "the GPU"
        steps = [("gpu", _describe_device), *steps, *((t.__name__, t) for t in self_tests.ON_A_DEVICE)]
        steps += [(f"build of {count:,}", partial(_time_build, count, shape)) for count, shape in BUILDS]
    failures: dict[str, str] = {}
    for label, action in steps:
        _attempt(label.replace("_", " "), arch, action, failures)
    for label, details in failures.items():
        print(f"\n--- {label} ---\n{details.rstrip()}")
    print(f"\n{len(steps) - len(failures)} of {len(steps)} passed on {place}")
    return int(bool(failures))
