"""Arguments and results that are nested in tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from sparsefield.runtime.arguments import remade


def leaves(nest: Any) -> Iterator[Any]:
    if isinstance(nest, tuple | list | dict):
        for item in nest.values() if isinstance(nest, dict) else nest:
            yield from leaves(item)
    else:
        yield nest


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, dict):
        return {name: mapped(function, item) for name, item in nest.items()}
    if not isinstance(nest, tuple | list):
        return function(nest)
    items = [mapped(function, item) for item in nest]
    is_own_kind = isinstance(nest, tuple) and type(nest) is not tuple and not hasattr(nest, "_make")
    return type(nest)(items) if is_own_kind else remade(nest, items)
