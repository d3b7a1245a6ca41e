"""Whether a function may change an array that it is passed. Where that cannot be told, it may."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core import ir, types

from sparsefield.numba_ext.lifting.source import Source, source_of
from sparsefield.numba_ext.types.frame import Unsupported
from sparsefield.numba_ext.types.handles import leaf_types

_OUTPUT_PLACES: dict[Any, int] = {np.dot: 2, np.outer: 2, np.round: 2, np.around: 2, np.clip: 3}
_MUTATORS = "copyto put put_along_axis place putmask fill_diagonal shuffle nan_to_num".split()
_READING_METHODS = "all any argmax argmin astype copy flatten max mean min prod ravel reshape sum transpose"
_READING_BUILTINS = abs, enumerate, len, max, min, sum, zip


def has_output(function: Any, count: int, keywords: Any) -> bool:
    """Whether a NumPy function is given somewhere to write, among `count` arguments and these keywords."""
    place = function.nin if isinstance(function, np.ufunc) else _OUTPUT_PLACES.get(function, count)
    return "out" in keywords or count > place


def _mentions(thing: Any, names: set[str]) -> bool:
    variables = [thing] if isinstance(thing, ir.Var) else getattr(thing, "list_vars", list)()
    return any(variable.name in names for variable in variables)


def _aliases(source: Source, assignments: list[ir.Assign], positions: set[int]) -> set[str]:
    """The variables that may lead to the arguments' memory. Arithmetic always makes a new array."""
    names = {s.target.name for s in assignments if type(s.value) is ir.Arg and s.value.index in positions}
    carriers = [
        statement
        for statement in assignments
        if getattr(statement.value, "op", "") not in ("binop", "unary", "arrayexpr")
        and not all(
            isinstance(k, types.Number | types.Boolean)
            for k in leaf_types(source.types[statement.target.name])
        )
    ]
    while grown := {s.target.name for s in carriers if _mentions(s.value, names)} - names:
        names |= grown
    return names


def _call_writes(source: Source, call: ir.Expr, names: set[str]) -> bool:
    callee, function = source.types[call.func.name], source.called(call)
    if isinstance(callee, types.Dispatcher):
        parameters = list(source.calltypes[call].pysig.parameters)
        given = {**dict(enumerate(call.args)), **{parameters.index(name): v for name, v in call.kws}}
        positions = {min(k, len(parameters) - 1) for k, variable in given.items() if variable.name in names}
        return bool(call.vararg) or may_write(source_of(callee.dispatcher, source.calltypes[call]), positions)
    if isinstance(callee, types.BoundFunction):
        name = function[-1] if isinstance(function, tuple) else str(function).rpartition(".")[2]
        return name not in _READING_METHODS.split() and (name, len(call.args)) != ("dot", 1)
    if str(getattr(function, "__module__", "")).partition(".")[0] == "numpy":
        return function.__name__ in _MUTATORS or has_output(function, len(call.args), dict(call.kws))
    return function not in _READING_BUILTINS and not isinstance(callee, types.NamedTupleClass)


def _writes(source: Source, statement: Any, names: set[str]) -> bool:
    if isinstance(statement, ir.SetItem | ir.StaticSetItem):
        return statement.target.name in names or not isinstance(
            source.types[statement.target.name], types.Array
        )
    if type(statement) is not ir.Assign:
        return not isinstance(statement, ir.Terminator | ir.Print)
    value, operation = statement.value, getattr(statement.value, "op", "")
    if operation == "inplace_binop":
        return value.lhs.name in names
    return operation == "call" and _mentions(value, names) and _call_writes(source, value, names)


def may_write(source: Source, positions: set[int]) -> bool:
    """`positions` are those of some of the function's parameters."""
    statements = [statement for block in source.blocks.values() for statement in block.body]
    names = _aliases(source, [s for s in statements if type(s) is ir.Assign], positions)
    try:
        return any(_writes(source, s, names) for s in statements if _mentions(s, names))
    except Unsupported:
        return True
