"""`real_func`: Taichi's function with a frame of its own. Here it is inlined, under the same rules."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from sparsefield.frontend.inlining import inline
from sparsefield.frontend.markers import template
from sparsefield.frontend.results import returned
from sparsefield.frontend.source import Source
from sparsefield.frontend.variables import snapshot
from sparsefield.tracing.program import state
from sparsefield.values.types import CompoundType

F = TypeVar("F", bound=Callable[..., Any])
_RECURSION_LIMIT = 64


class ref(template):
    """Annotates a parameter that refers to the caller's variable or cell."""

    def __init__(self, tp: Any) -> None:
        self.tp = tp


def _converted(value: Any, annotation: Any) -> Any:
    is_declared = value is not None and isinstance(annotation, CompoundType)
    return returned(snapshot(value), annotation) if is_declared else value


def real_func(fn: F) -> F:
    """A `func` whose loops are serial and whose annotations all convert. It cannot recurse at run time."""
    source = Source(fn)

    @functools.wraps(fn)
    def call(*arguments: Any, **keywords: Any) -> Any:
        program = state.program
        if program is None:
            return source.function(*arguments, **keywords)
        depth = program.prepared.get(source, 0)
        if depth >= _RECURSION_LIMIT:
            raise RecursionError(
                f"{fn.__name__} calls itself, and sparsefield inlines a real_func, so its recursion cannot "
                "depend on run-time values; write a `while` loop with a stack in a vector or a field"
            )
        bound = source.signature.bind(*arguments, **keywords)
        for name, value in bound.arguments.items():
            bound.arguments[name] = _converted(value, source.annotations.get(name))
        program.prepared[source] = depth + 1
        program.may_have_left += 1
        result = inline(source, bound.args, bound.kwargs)
        program.may_have_left -= 1
        program.prepared[source] = depth
        return _converted(snapshot(result), source.annotations.get("return"))

    return cast(F, call)
