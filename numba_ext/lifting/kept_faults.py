"""Raising, as a parallel function returns, the faults that its `prange` loops have left on its arguments."""

from __future__ import annotations

from typing import Any

from numba.core import ir, types
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions
from numba.extending import intrinsic

from sparsefield.numba_ext.types.emitter import Emitter
from sparsefield.numba_ext.types.handles import Handle, leaf_types
from sparsefield.routines import faults


@intrinsic
def _raise_kept(typing: Any, given: Any, name: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        code, subjects = Emitter(context, builder), ((name.literal_value, ()),)
        for kind, value in code.leaves(given, values[0]):
            # A record opens each tree, and the first word of a builder or a matrix points to one.
            owners = code.words(kind, value)[: len(kind.trees) or 1] if isinstance(kind, Handle) else []
            for owner in owners:
                record = code.words_at(owner)
                with builder.if_then(builder.not_(code.is_zero(record.load(0))), likely=False):
                    code.raise_fault(record, faults.VALUE_LIMIT, owner, subjects)
        return context.get_dummy_value()

    return (types.none(given, name), lower) if isinstance(name, types.StringLiteral) else None


def _define(block: ir.Block, value: Any, at: int) -> ir.Var:
    variable = block.scope.redefine("$kept", block.loc)
    block.body.insert(at, ir.Assign(value, variable, block.loc))
    return variable


@register_pass(mutates_CFG=False, analysis_only=False)
class RaiseKeptFaults(FunctionPass):
    _name = "sparsefield_raise_kept_faults"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        if not state.flags.auto_parallel.enabled or state.func_ir.is_generator:
            return False
        blocks = state.func_ir.blocks
        entry, watched = blocks[min(blocks)], {}
        for statement in list(entry.find_insts(ir.Assign)):
            given = statement.value
            if isinstance(given, ir.Arg) and any(
                isinstance(t, Handle) for t in leaf_types(state.args[given.index])
            ):
                watched[given.name] = _define(entry, statement.target, entry.body.index(statement) + 1)
        for block in [block for block in blocks.values() if isinstance(block.terminator, ir.Return)]:
            for name, variable in watched.items():
                function = _define(block, ir.Global("_raise_kept", _raise_kept, block.loc), -1)
                text = _define(block, ir.Const(name, block.loc), -1)
                _define(block, ir.Expr.call(function, [variable, text], (), block.loc), -1)
        state.func_ir._definitions = build_definitions(blocks)
        return bool(watched)
