"""`python -m sparsefield`: what is installed, what it can run on, and the state of the cache."""

from __future__ import annotations

import argparse
import sys
from importlib.metadata import version

import sparsefield
from sparsefield.platform import available_cores, host_features
from sparsefield.runtime import cache
from sparsefield.runtime.cuda import Driver


def _gpu() -> str:
    try:
        driver = Driver()
    except RuntimeError as error:
        return f"none: {error}"
    device = driver.xp.cuda.Device()
    name = driver.xp.cuda.runtime.getDeviceProperties(device.id)["name"].decode()
    return f"{name}, {driver.total_memory / 2**30:.0f} GiB, through CuPy {driver.xp.__version__}"


def _cache() -> str:
    sizes = [size for _, size, _ in cache.entries()]
    used = f"{sum(sizes) / 2**20:.1f} of {cache.SIZE_LIMIT >> 20} MiB"
    return f"{cache.folder()} ({len(sizes)} kernels, {used})"


def main() -> None:
    parser = argparse.ArgumentParser("python -m sparsefield", description="Describe this installation.")
    parser.add_argument("--clear-cache", action="store_true", help="delete the compiled kernels on disk")
    if parser.parse_args().clear_cache:
        try:
            cache.evict(0)
        except OSError as error:
            sys.exit(f"the cache cannot be cleared: {error}")
        facts = {"cache": _cache()}
    else:
        facts = {
            "sparsefield": sparsefield.__version__,
            "python": sys.version.split()[0],
            **{package: version(package) for package in ("numba", "llvmlite", "numpy", "scipy")},
            "cpu": f"{host_features()[1]}, {available_cores()} cores available",
            "gpu": _gpu(),
            "cache": _cache(),
        }
    for label, fact in facts.items():
        print(f"{label:12}{fact}")


if __name__ == "__main__":
    main()
