"""Calling a `func`: its body is executed into the caller's program."""

from __future__ import annotations

from typing import Any

from sparsefield.frontend.markers import ArrayAnnotation, template
from sparsefield.frontend.program import active
from sparsefield.frontend.source import Source
from sparsefield.frontend.statements import Statements, returned
from sparsefield.frontend.variables import declare, snapshot

DEPTH_LIMIT = 256


def is_template(annotation: Any) -> bool:
    return annotation is template or isinstance(annotation, template | ArrayAnnotation)


def execute(source: Source, variables: dict[str, Any]) -> Any:
    program = active()
    if program.call_depth >= DEPTH_LIMIT:
        raise RecursionError(
            f"funcs are inlined, and these nest over {DEPTH_LIMIT} deep; "
            "write the recursion as a loop, or end it with a static(...) condition"
        )
    site, program.call_depth = program.site, program.call_depth + 1
    try:
        body = Statements(source)
        body.scopes[0].update(variables)
        return body.run()
    finally:
        program.site, program.call_depth = site, program.call_depth - 1


def inline(source: Source, arguments: Any, keywords: dict[str, Any]) -> Any:
    bound = source.signature.bind(*arguments, **keywords)
    bound.apply_defaults()
    variables, is_method = {}, source.code.co_varnames[:1] == ("self",)
    for position, (name, value) in enumerate(bound.arguments.items()):
        annotation = source.annotations.get(name)
        if is_template(annotation) or (is_method and position == 0):
            variables[name] = value
        elif source.signature.parameters[name].kind.name.startswith("VAR_"):
            variables[name] = declare(snapshot(value))
        else:
            variables[name] = declare(returned(snapshot(value), annotation))
    return execute(source, variables)
