"""Tracing a whole kernel or routine into a program."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from sparsefield.dtypes import f64, i64
from sparsefield.frontend.func import Outlined
from sparsefield.frontend.inlining import execute
from sparsefield.frontend.loops import collect_garbage
from sparsefield.frontend.source import Source
from sparsefield.frontend.variables import declare
from sparsefield.frontend.widening import until_settled
from sparsefield.settings import Settings
from sparsefield.tracing.program import Program, writing
from sparsefield.values.parameters import next_word
from sparsefield.values.scalar import effect, typed
from sparsefield.values.types import leaves, rebuild


class _DeepRecursion:
    """Room for long `elif` chains and deeply nested funcs, which the compiler follows by recursion.

    Garbage collection is paused too: the many small objects made meanwhile all stay alive. Both settings
    belong to the process, so the last thread to finish puts them back.
    """

    lock = threading.RLock()
    wanted: ClassVar[list[int]] = []
    limit, was_collecting = 0, False

    def __init__(self, depth: int) -> None:
        self.depth = depth

    def __enter__(self) -> None:
        with self.lock:
            if not self.wanted:
                _DeepRecursion.limit, _DeepRecursion.was_collecting = sys.getrecursionlimit(), gc.isenabled()
                gc.disable()
            self.wanted.append(self.depth)
            sys.setrecursionlimit(max(self.limit, *self.wanted))

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.wanted.remove(self.depth)
            sys.setrecursionlimit(max([self.limit, *self.wanted]))
            if not self.wanted and self.was_collecting:
                gc.enable()


deep_recursion = _DeepRecursion(50_000)
# A trace runs the user's Python, whose runaway recursion must raise before it exhausts the C stack.
_while_tracing = _DeepRecursion(10_000)


def routine_settings(arch: str, reassociate: bool = False) -> Settings:
    return Settings(arch, default_fp=f64, default_ip=i64, fast_math=reassociate, out_of_bounds="unchecked")


def _emit_result(value: Any, dtypes: list[Any]) -> Any:
    """Return each scalar in `value`, and give back its shape with zeros in it."""
    if isinstance(value, tuple | list):
        return tuple(_emit_result(item, dtypes) for item in value)
    for scalar in map(typed, leaves(value)):
        effect("result", scalar, attribute=len(dtypes))
        dtypes.append(scalar.dtype)
    return rebuild(value, [0] * len(leaves(value)))


def trace(program: Program, source: Source, arguments: Callable[[], dict[str, Any]]) -> None:
    """Fill `program`. `arguments` makes the parameters' values once tracing has begun."""
    with writing(program), _while_tracing:
        program.prepared["start"] = program.gap()
        attempt = partial(execute, source, arguments())
        result = attempt() if program.is_routine else until_settled(program, attempt)
        dtypes: list[Any] = []
        program.result = None if result is None else (_emit_result(result, dtypes), dtypes)
        collect_garbage()
        if not program.subjects:
            # A fault of the kernel as a whole, such as no memory for its variables, is put down to the first.
            program.subject("")
    program.prepared.clear()
    program.handles.clear()


def trace_outlined(routine: Outlined, static: Any, count: int, arch: str) -> Program:
    """The program of an outlined routine that is called with `count` integers."""
    program = Program(routine.key[1], routine_settings(arch), is_routine=True)
    program.words = 0

    def arguments() -> dict[str, Any]:
        given = declare([next_word() for _ in range(count)])
        bound = routine.source.signature.bind(static, *given)
        bound.apply_defaults()
        return dict(bound.arguments)

    trace(program, routine.source, arguments)
    return program
