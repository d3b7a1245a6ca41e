"""`python -m sparsefield`: run a Taichi program unchanged, or describe this installation."""

from __future__ import annotations

import argparse
import runpy
import sys
from pathlib import Path

import sparsefield
from sparsefield import stand_in
from sparsefield.platform import available_cores, host_features
from sparsefield.runtime import cache


def _gpu() -> str:
    from sparsefield.runtime.device_driver import Driver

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


def _installation() -> dict[str, str]:
    from importlib.metadata import version

    return {
        "sparsefield": sparsefield.__version__,
        "python": sys.version.split()[0],
        **{package: version(package) for package in ("numba", "llvmlite", "numpy", "scipy")},
        "cpu": f"{host_features()[1]}, {available_cores()} cores available",
        "gpu": _gpu(),
        "cache": _cache(),
    }


def _run(script: str, arguments: list[str]) -> None:
    """Run a program as `python script` would, except that `taichi` is answered by sparsefield."""
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(script).resolve().parent)
    sys.path.insert(0, str(Path(stand_in.__file__).parent))
    sys.argv = [script, *arguments]
    runpy.run_path(str(Path(script).absolute()), run_name="__main__")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m sparsefield",
        description="Run a Taichi program on sparsefield. With no arguments, describe this installation.",
    )
    parser.add_argument("--clear-cache", action="store_true", help="delete the compiled kernels on disk")
    parser.add_argument("--check", action="store_true", help="run self-tests on the GPU and print a report")
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, metavar="script.py ...", help="a program, and its own arguments"
    )
    return parser


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if options.program and not Path(options.program[0]).exists():
        parser.error(f"there is no file {options.program[0]!r}")
    if options.program and options.check:
        parser.error("--check takes no script; to pass it to one, put it after the script's name")
    if options.clear_cache:
        try:
            cache.evict(0)
        except OSError as error:
            sys.exit(f"the cache cannot be cleared: {error}")
    if options.check:
        from sparsefield.check import main as check

        sys.exit(check())
    if options.program:
        _run(options.program[0], options.program[1:])
        return
    for label, fact in ({"cache": _cache()} if options.clear_cache else _installation()).items():
        print(f"{label:12}{fact}")


if __name__ == "__main__":
    main()
