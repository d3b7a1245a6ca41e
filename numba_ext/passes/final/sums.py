"""Say which float additions may be regrouped: under `fast_math`, those of a loop's plain running sum.

A variable is one if, throughout a loop, its value goes only back into it, by adding. Nothing in the loop can
see a partial sum then. Every other operation keeps its written order, so that an expression has one value.
"""

from __future__ import annotations

from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.effects import summarise
from sparsefield.numba_ext.ir.statements import Region, Statement
from sparsefield.numba_ext.passes.lanes.variables import accumulations
from sparsefield.tracing.operations import LOOPS


def _loosen(loop: Statement) -> None:
    inner = list(walk(loop.bodies[0]))
    own = {statement for nested in inner if nested.code in LOOPS for statement in walk([nested])}
    for _, chain in accumulations(inner, [slot for slot in loop.effects.sets if slot.dtype.is_float]).items():
        for step in chain.steps if chain.operator == "add" else ():
            if step not in own:
                step.rounding = "any order"


def loosen_running_sums(region: Region) -> None:
    if region.fast_math:
        summarise(region.body)
        for loop in [statement for statement in walk(region.body) if statement.code == "for"]:
            _loosen(loop)
