"""Funcs that have stayed functions: one definition for scalars, and one for each width of lanes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sparsefield.dtypes import u1
from sparsefield.frontend.functions import Subprogram
from sparsefield.numba_ext.codegen.lanes.control import lower_function_in_lanes
from sparsefield.numba_ext.codegen.module import type_of
from sparsefield.numba_ext.ir.reading import read_program
from sparsefield.numba_ext.ir.statements import Statement, Value
from sparsefield.numba_ext.passes.final.sums import loosen_running_sums
from sparsefield.numba_ext.passes.lanes.choice import plan_function
from sparsefield.numba_ext.passes.memory.forward import forward
from sparsefield.numba_ext.passes.memory.hoist import hoist
from sparsefield.numba_ext.passes.normal.branches import flatten_branches
from sparsefield.numba_ext.passes.normal.dead_code import finish
from sparsefield.numba_ext.passes.normal.schedule import schedule_loops
from sparsefield.numba_ext.passes.normal.simplify import simplify

if TYPE_CHECKING:
    from sparsefield.numba_ext.codegen.lowering import Lowering


def _statements(function: Subprogram) -> tuple[list[Statement], list[Statement], list[Value]]:
    """The parameters, the rest of the body, and the results."""
    region = read_program(function.program)
    for transform in (
        schedule_loops,
        simplify,
        forward,
        hoist,
        finish,
        flatten_branches,
        loosen_running_sums,
    ):
        transform(region)
    parameters = [statement for statement in region.body if statement.code == "parameter"]
    body = [statement for statement in region.body if statement.code not in ("parameter", "result")]
    return parameters, body, [statement.args[0] for statement in region.body if statement.code == "result"]


def _define(text: Lowering, function: Subprogram, name: str, width: int) -> None:
    parameters, body, results = _statements(function)
    given = {statement.result: f"%a{statement.parameter[0]}" for statement in parameters}
    kinds = [f"{type_of(dtype, width)} %a{number}" for number, dtype in enumerate(function.parameters)]
    if width:
        whole = plan_function(body, given, results, width, text.target.vector_bits())
        names = lower_function_in_lanes(text, whole, given, results)
        kinds.append(f"{type_of(u1, width)} %mask")
    else:
        text.names.update(given)
        text.body(body)
        names = list(map(text.use, results))
    record, packed = _record(function, width), "poison"
    for number, (value, result) in enumerate(zip(results, names, strict=True)):
        packed = text.put(f"insertvalue {record} {packed}, {type_of(value.dtype, width)} {result}, {number}")
    text.do(f"ret {record} {packed}")
    text.finish(f"internal {record} {name}({', '.join(kinds)}) nounwind willreturn memory(none) noinline")


def _record(function: Subprogram, width: int) -> str:
    return "{" + ", ".join(type_of(dtype, width) for dtype in function.results) + "}"


def invoke(
    caller: Lowering, statement: Statement, arguments: Sequence[str], width: int = 0, mask: str = ""
) -> str:
    (function, number), module = statement.invoked, caller.module
    if (function.key, width) not in module.definitions:
        module.definitions[function.key, width] = name = f"@function{len(module.definitions)}"
        _define(caller.fresh(), function, name, width)
    kinds = [type_of(dtype, width) for dtype in (*function.parameters, *[u1] * bool(width))]
    given = ", ".join(map(" ".join, zip(kinds, [*arguments, mask], strict=False)))
    record = _record(function, width)
    returned = caller.put(f"call {record} {module.definitions[function.key, width]}({given})")
    return caller.put(f"extractvalue {record} {returned}, {number}")
