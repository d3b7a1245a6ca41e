"""Cheaper imports, since they are the largest share of a short program's time."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType

# Python 3.12 starts with a few hundred frozen objects of its own.
_FROZEN_BY_PYTHON = 1000


@contextmanager
def importing() -> Iterator[None]:
    """For a large import, whose objects all stay alive: the garbage collector does not walk them three times.

    Freezing and thawing moves them straight to the oldest generation, where they can still be collected.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
        if gc.get_freeze_count() < _FROZEN_BY_PYTHON:
            gc.freeze()
            gc.unfreeze()
    finally:
        if was_collecting:
            gc.enable()


def lazily(name: str) -> ModuleType:
    """`import_module`, for a large part of the package."""
    if name in sys.modules:
        return import_module(name)
    with importing():
        return import_module(name)


def extension_alone(name: str) -> ModuleType:
    """A compiled module, without running the package that holds it. A later `import` of it works as usual."""
    if name in sys.modules:
        return import_module(name)
    package = find_spec(name.rpartition(".")[0])
    spec = package and PathFinder.find_spec(name, package.submodule_search_locations)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    spec.loader.exec_module(module := module_from_spec(spec))
    # Cython enters it there, and an `import` that found it would not make it an attribute of its package.
    sys.modules.pop(name, None)
    return module
