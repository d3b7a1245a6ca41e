"""Second names for keyword arguments, where Taichi's differ from ours."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def also_named(**names: str) -> Callable[[F], F]:
    """`also_named(val="value")` lets a function take `val=` for its parameter `value`."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            if not keywords:
                return function(*arguments)
            renamed = {names.get(name, name): value for name, value in keywords.items()}
            if len(renamed) < len(keywords):
                raise TypeError(f"{function.__name__}() got one argument under two names")
            return function(*arguments, **renamed)

        vars(call)["other_names"] = names
        return cast(F, call)

    return decorate
