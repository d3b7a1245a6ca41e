"""Large funcs that only compute stay functions, which are compiled once for each signature.

A func is inlined at its first call, which shows how large it is. If it is called again in a program that has
grown large, it is traced into a program of its own. One that touches a cell, can fault or has a `while` is
always inlined, since the passes have to see those. So is one that takes or gives a run-time value in any
other way than as an argument or a result, such as in an attribute of an object.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from types import MethodType, ModuleType
from typing import Any

from sparsefield.dtypes import DataType
from sparsefield.frontend.source import Source
from sparsefield.frontend.variables import declare
from sparsefield.frontend.widening import until_settled
from sparsefield.tracing.operations import PURE
from sparsefield.tracing.program import Program, Traced, active, nested, writing
from sparsefield.values.locals import may_use_loops
from sparsefield.values.matrix import Matrix
from sparsefield.values.parameters import next_word
from sparsefield.values.scalar import NUMBERS, Scalar, effect, emit
from sparsefield.values.struct import Struct

# In values: the least that a func makes, and that the program has by then.
LARGE_FUNC, LARGE_PROGRAM = 120, 600
_MOST_HELD = 256
_ALLOWED = PURE | {
    "declare",
    "get",
    "set",
    "if",
    "group",
    "block",
    "for",
    "box",
    "coordinate",
    "leave",
    "result",
}
Execute = Callable[[Source, dict[str, Any]], Any]


class Subprogram:
    """`outline` is what the func returns, with the number of a result in place of each run-time scalar.

    Its own values are numbered after those that it has `skipped`.
    """

    def __init__(
        self,
        program: Program,
        parameters: list[DataType],
        results: list[DataType],
        outline: Any,
        skipped: int = 0,
    ) -> None:
        self.program, self.parameters, self.results, self.outline = program, parameters, results, outline
        self.key = program.fingerprint()
        self.size: int = len(program.types) - skipped + sum(inner.size for inner in program.statics)


class _Result(int):
    pass


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(mapped(change, item) for item in value)
    if isinstance(value, Matrix):
        return Matrix.of(list(map(change, value.entries)), value.shape)
    if isinstance(value, Struct):
        return Struct.of(
            {name: mapped(change, item) for name, item in value.members.items()}, value.struct_type
        )
    return change(value)


def signature_of(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value), *map(signature_of, value)
    if isinstance(value, Matrix):
        return value.shape, *map(signature_of, value.entries)
    if isinstance(value, Struct):
        return value.struct_type, *[(name, signature_of(item)) for name, item in value.members.items()]
    if isinstance(value, Scalar):
        return value.dtype
    return repr(value) if isinstance(value, (*NUMBERS, str)) else id(value)


def _parts(thing: object) -> Iterable[object]:
    """What a container or an object of the user's holds."""
    if isinstance(thing, list | tuple | dict):
        return thing.values() if isinstance(thing, dict) else thing
    if isinstance(thing, Matrix | Struct):
        return thing.entries if isinstance(thing, Matrix) else thing.members.values()
    if isinstance(thing, MethodType):
        return [thing.__self__]
    if isinstance(thing, type | ModuleType) or type(thing).__module__.startswith("sparsefield."):
        return ()
    slots = [name for kind in type(thing).__mro__ for name in getattr(kind, "__slots__", ())]
    return [*getattr(thing, "__dict__", {}).values(), *[getattr(thing, name, None) for name in slots]]


def _held_in(value: object) -> list[object]:
    """The first things that lie in the objects of a value, where `mapped` does not look."""
    outer: list[object] = []
    mapped(outer.append, value)
    found = [thing for thing in outer if not isinstance(thing, (Scalar, *NUMBERS))]
    seen = set[int]()
    for thing in found:
        if id(thing) not in seen:
            seen.add(id(thing))
            found += islice(_parts(thing), max(_MOST_HELD - len(found), 0))
    return found


def _hides_scalars(held: list[object]) -> bool:
    return any(isinstance(thing, Scalar) for thing in held)


def _is_closed(program: Program, values: int, variables: int) -> bool:
    """Whether it uses none of the values and variables that come before its own."""
    return all(
        min(arguments, default=values) >= values and (code not in ("get", "set") or about[0] >= variables)
        for code, _, arguments, about, _ in nested(program.top.operations)
    )


def _only_computes(operations: Sequence[Traced]) -> bool:
    return all(operation[0] in _ALLOWED for operation in nested(operations))


def _trace(execute: Execute, source: Source, variables: dict[str, Any]) -> Subprogram | None:
    caller, parameters, results = active(), list[DataType](), list[DataType]()
    program = Program(source.code.co_name, caller.settings)
    program.words, program.may_have_left, program.call_depth = 0, 1, caller.call_depth
    # No number then names both a value of the caller's and one of its own.
    program.types, program.variables = caller.types.copy(), caller.variables.copy()
    skipped = len(caller.types)
    program.prepared |= {"functions": caller.prepared["functions"], "start": program.gap()}

    def parameter(value: Any) -> Any:
        if not isinstance(value, Scalar):
            return value
        parameters.append(value.dtype)
        return next_word(value.dtype)

    def result(value: Any) -> Any:
        if not isinstance(value, Scalar):
            return value
        effect("result", value.read(), attribute=len(results))
        results.append(value.dtype)
        return _Result(len(results) - 1)

    with writing(program):
        given = {
            name: declare(mapped(parameter, value)) if scalars_in(value) else value
            for name, value in variables.items()
        }
        outline = mapped(result, until_settled(program, lambda: execute(source, given)))
    if not _is_closed(program, skipped, len(caller.variables)):
        caller.epoch += 1
        return None
    if program.words != len(parameters) or program.operands or not _only_computes(program.top.operations):
        return None
    if "is placed" in program.prepared or not results or _hides_scalars(_held_in([outline, *given.values()])):
        return None
    return Subprogram(program, parameters, results, outline, skipped)


def scalars_in(value: Any) -> list[Scalar]:
    found: list[Any] = []
    mapped(found.append, value)
    return [item for item in found if isinstance(item, Scalar)]


def call(execute: Execute, source: Source, variables: dict[str, Any], by_reference: list[Any]) -> Any:
    """What `execute` gives, through a function where that is possible and worth it."""
    program = active()
    is_shared = any(isinstance(value, list | dict) or scalars_in(value) for value in by_reference)
    is_trapped = program.settings.trap_nan and not source.is_library
    if is_shared or is_trapped or program.at_top or program.on_device or not may_use_loops():
        return execute(source, variables)
    sizes, functions = program.prepared.setdefault("functions", ({}, {}))
    is_due = sizes.get(source) and (len(program.types) >= LARGE_PROGRAM or functions)
    if is_due and not _hides_scalars(held := _held_in(list(variables.values()))):
        state = [repr(thing) if isinstance(thing, (*NUMBERS, str)) else id(thing) for thing in held]
        key = source, program.settings, *map(signature_of, variables.values()), *state
        if key not in functions:
            # The arguments are kept, since the key holds the ids of some.
            functions[key] = _trace(execute, source, variables), variables, held
        if function := functions[key][0]:
            number, given = program.static(function), [s.read() for s in scalars_in(list(variables.values()))]
            values = [
                emit("invoke", t, *given, attribute=(number, k)) for k, t in enumerate(function.results)
            ]
            return mapped(lambda item: values[item] if type(item) is _Result else item, function.outline)
    before, start = len(program.types), len(program.region.operations)
    result = execute(source, variables)
    if source not in sizes:
        size = len(program.types) - before
        sizes[source] = (
            size if size >= LARGE_FUNC and _only_computes(program.region.operations[start:]) else 0
        )
    return result
