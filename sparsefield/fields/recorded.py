"""The door through which all that Python does to storage reaches a tape.

A function that reads or writes storage names its rule here, and `sparsefield/ad/rules/` has the rules. A name
without one is refused wherever the function is given something that has a derivative.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from sparsefield.runtime import profiler, recording
from sparsefield.tracing.program import state

F = TypeVar("F", bound=Callable[..., Any])


def recorded(rule: str) -> Callable[[F], F]:
    """Let a tape make the calls of a function."""

    def decorate(plain: F) -> F:
        function = profiler.listed(plain)

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            tape = recording.recorder
            if tape is None or state.program is not None:
                return function(*arguments, **keywords)
            return tape.operation(rule, function, arguments, keywords)

        return cast(F, call)

    return decorate
