"""Importing a library that comes with one of the package's extras."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def library(name: str, extra: str) -> Any:
    """The module, or an error that names the extra which brings it."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(f"this needs {error.name}; install sparsefield's `{extra}` extra") from error
