"""A kernel's call of a Numba function on a device, where the function's source is inlined as a func's is."""

from __future__ import annotations

import ast

from sparsefield.dtypes import f64, i64
from sparsefield.frontend.inlining import bind, inline
from sparsefield.frontend.source import Source
from sparsefield.tracing.program import active
from sparsefield.values.matrix import Matrix
from sparsefield.values.scalar import Scalar


def _changed_in_place(definition: ast.FunctionDef) -> list[ast.Name]:
    """The names before `[...] =` and `+=`."""
    found = []
    for node in ast.walk(definition):
        if isinstance(node, ast.AugAssign) or (
            isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        ):
            target: ast.expr = node.target if isinstance(node, ast.AugAssign) else node
            while isinstance(target, ast.Subscript):
                target = target.value
            found += [target] if isinstance(target, ast.Name) else []
    return found


def _lent(source: Source, arguments: list[object], keywords: dict[str, object]) -> set[str]:
    """To Numba a vector is an array, so its caller sees what is written there, unless the name is rebound."""
    names = {
        name
        for name, value in bind(source, arguments, keywords).arguments.items()
        if isinstance(value, Matrix) and not any(type(entry) is Scalar for entry in value.entries)
    }
    changed = _changed_in_place(source.definition)
    rebound = {
        node.id
        for node in ast.walk(source.definition)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node not in changed
    }
    if both := sorted(names & rebound & {node.id for node in changed}):
        raise TypeError(
            f"{source.code.co_name} both changes `{both[0]}` in place and assigns to that name, "
            "which cannot be followed on the GPU; give the new value a name of its own"
        )
    return names - rebound


def inline_as_numba(source: Source, arguments: list[object], keywords: dict[str, object]) -> object:
    program = active()
    settings = program.settings
    program.settings = settings._replace(default_fp=f64, default_ip=i64)
    # As after an early return, no loop from here on is parallel.
    program.may_have_left += 1
    try:
        return inline(source, arguments, keywords, _lent(source, arguments, keywords))
    finally:
        program.settings, program.may_have_left = settings, program.may_have_left - 1
