"""Functions that kernels call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from sparsefield.dtypes import i64
from sparsefield.frontend.source import Source
from sparsefield.tracing.program import state
from sparsefield.values.scalar import emit, typed

F = TypeVar("F", bound=Callable[..., Any])


def func(function: F) -> F:
    """Make a function callable from kernels, which inline it. From Python it runs as Python.

    Numbers, vectors, matrices and structs are passed by value, unless the parameter is annotated
    `template()`. Fields and arrays are passed by reference.
    """

    source = Source(function)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if state.program is None:
            return source.function(*arguments, **keywords)
        from sparsefield.frontend.inlining import inline

        return inline(source, arguments, keywords)

    return cast(F, call)


class Outlined:
    """A routine of the runtime that is compiled as a function of its own, once for each layout.

    Its first argument is a compile-time object with a `key`, or None. The others and its result are
    64-bit integers. It touches no cell that a kernel's own loads and stores can see change.
    """

    def __init__(self, function: Callable[..., Any], manner: str, keeps_registers: bool = False) -> None:
        self.function, self.source, self.manner = function, Source(function), manner
        self.keeps_registers = keeps_registers
        self.key = function.__module__, function.__name__

    def can_be_borrowed(self, count: int) -> bool:
        """Whether one copy can serve all the kernels that pass it so many arguments, and no static one."""
        is_cold = "cold" in self.manner and not self.keeps_registers
        return is_cold and count == self.function.__code__.co_argcount - 1

    def __call__(self, static: Any, *arguments: Any) -> Any:
        program = state.program
        if program is None:
            return self.function(static, *arguments)
        attribute = program.static(self), -1 if static is None else program.static(static)
        return emit("call", i64, *[typed(argument, i64) for argument in arguments], attribute=attribute)


def hot(function: Callable[..., Any]) -> Outlined:
    """An outlined routine that LLVM inlines into its callers."""
    return Outlined(function, "alwaysinline")


def cold(function: Callable[..., Any]) -> Outlined:
    """An outlined routine that is rarely reached and stays a call."""
    return Outlined(function, "cold noinline optsize")


def unobtrusive(function: Callable[..., Any]) -> Outlined:
    """A cold routine that changes no register, so that the loops which may call it need not spill theirs."""
    return Outlined(function, "cold noinline optsize", keeps_registers=True)


def apart(function: Callable[..., Any]) -> Outlined:
    """An outlined routine that is optimised for speed, and stays a call so that it is compiled once."""
    return Outlined(function, "noinline")
