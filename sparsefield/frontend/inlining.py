"""Calling a `func`: its body is executed into the caller's program."""

from __future__ import annotations

from collections.abc import Collection
from inspect import BoundArguments
from typing import Any

from sparsefield.frontend import functions
from sparsefield.frontend.markers import ArrayAnnotation, template
from sparsefield.frontend.results import returned
from sparsefield.frontend.source import Source
from sparsefield.frontend.statements import Statements
from sparsefield.frontend.variables import declare, snapshot
from sparsefield.frontend.widening import calling
from sparsefield.tracing.limits import CALL_DEPTH
from sparsefield.tracing.program import active
from sparsefield.values.matrix import Matrix
from sparsefield.values.scalar import Reference, Scalar, dtype_of
from sparsefield.values.struct import Struct
from sparsefield.values.types import MatrixType, conform, leaves


def is_template(annotation: Any) -> bool:
    return annotation is template or isinstance(annotation, template | ArrayAnnotation)


def execute(source: Source, variables: dict[str, Any]) -> Any:
    program = active()
    program.spend("calls of funcs")
    if program.call_depth >= CALL_DEPTH:
        raise RecursionError(
            f"funcs are inlined, and these nest over {CALL_DEPTH} deep; "
            "end the recursion with a static(...) condition, or use @sf.real_func"
        )
    site, callers, program.call_depth = program.site, program.callers, program.call_depth + 1
    if program.call_depth > 1 and program.functions and not source.is_library:
        program.callers = site, *callers
    try:
        body = Statements(source)
        body.scopes[0].update(variables)
        return body.run()
    finally:
        program.site, program.callers, program.call_depth = site, callers, program.call_depth - 1


def is_by_reference(source: Source, position: int, name: str, value: Any) -> bool:
    """Whether a parameter is a template, or the object that a method was called on, whatever it is named."""
    owners = source.function.__qualname__.split(".")[-2:-1]
    is_receiver = name == "self" or (isinstance(value, Struct) and owners not in ([], ["<locals>"]))
    return is_template(source.annotations.get(name)) or (position == 0 and is_receiver)


def _argument(value: Any, annotation: Any) -> Any:
    """A vector or matrix annotation checks the shape of a matrix, and leaves its entries' type alone."""
    if isinstance(value, Matrix) and isinstance(annotation, MatrixType):
        if not annotation.dtype.is_float and dtype_of(value.entries[0]).is_float:
            active().warn(f"this passes floats for a {annotation}, and a func does not convert them")
        return Matrix.of(conform(value, annotation), annotation.shape)
    return returned(value, annotation)


def _is_temporary(value: Any) -> bool:
    return isinstance(value, Struct) and any(type(leaf) is Scalar for leaf in leaves(value))


def _outlives(result: Any, first_variable: int) -> bool:
    """Whether a result is a cell or a caller's variable, which is then handed on as such."""
    return all(
        isinstance(leaf, Reference)
        and not (hasattr(leaf, "variable") and leaf.variable.number >= first_variable)
        for leaf in leaves(result)
    )


def bind(source: Source, arguments: Any, keywords: dict[str, Any]) -> BoundArguments:
    try:
        bound = source.signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise TypeError(f"{source.code.co_name}(): {error}") from None
    bound.apply_defaults()
    return bound


def inline(source: Source, arguments: Any, keywords: dict[str, Any], lent: Collection[str] = ()) -> Any:
    """The parameters that are `lent` go by reference, whatever they hold."""
    bound = bind(source, arguments, keywords)
    variables, by_reference, first_variable = {}, [], len(active().variables)
    for position, (name, value) in enumerate(bound.arguments.items()):
        annotation = source.annotations.get(name)
        if name in lent or is_by_reference(source, position, name, value):
            # A method may fill in a struct that has only just been built.
            variables[name] = value = declare(value) if _is_temporary(value) else value
            by_reference.append(value)
        elif source.signature.parameters[name].kind.name.startswith("VAR_"):
            variables[name] = declare(snapshot(value))
        else:
            variables[name] = declare(_argument(snapshot(value), annotation))
    with calling(source.code):
        result = functions.call(execute, source, variables, by_reference)
    return result if not source.is_library and _outlives(result, first_variable) else snapshot(result)
