"""Putting a region's call into a function, before the loop that it stands for.

The call jumps past the loop, unless it declines to run. Only then is the loop's iterator made.
"""

from __future__ import annotations

import itertools
from typing import Any

from numba.core import ir, types
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import models, register_model

from sparsefield.numba_ext.lifting.threads import run_on_threads
from sparsefield.numba_ext.types.calling import Frame
from sparsefield.numba_ext.types.emitter import Emitter
from sparsefield.numba_ext.types.frame import Exit, LiftedRegion
from sparsefield.numba_ext.types.lowering import Lowered

_numbers = itertools.count()


class RegionType(types.Dummy):
    """Carries a region from the pass that calls it to the lowering of that call."""

    def __init__(self, region: LiftedRegion, outputs: list[Any]) -> None:
        self.region, self.outputs = region, outputs
        super().__init__(f"region {next(_numbers)}")


register_model(RegionType)(models.OpaqueModel)


def run_region(*arguments: Any) -> Any:
    """Only compiled code calls this. It gives a truth value for each exit, and then the outputs."""
    raise TypeError("a lifted region runs only inside its compiled function")


@infer_global(run_region)
class _Typing(AbstractTemplate):
    def generic(self, given: Any, keywords: Any) -> Any:
        exits = sum(isinstance(ending, Exit) for ending in given[0].region.endings)
        return signature(types.Tuple([types.boolean] * exits + given[0].outputs), *given)


@lower_builtin(run_region, RegionType, types.VarArg(types.Any))
def _lower_run(context: Any, builder: Any, typed: Any, values: Any) -> Any:
    code, carrier = Emitter(context, builder), typed.args[0]
    region, frame = carrier.region, Frame(code, Lowered(carrier.region))
    frame.fill(typed.args[1:], values[1:])
    if region.reductions is None:
        frame.run()
    else:
        run_on_threads(frame, carrier.outputs)
    frame.raise_failure()
    results = [
        frame.has_ended_by(n) for n, ending in enumerate(region.endings, 1) if isinstance(ending, Exit)
    ]
    for first, kind in zip(region.outputs.values(), carrier.outputs, strict=True):
        results.append(code.pack(kind, frame.scalars(first, kind)))
    return context.make_tuple(builder, typed.return_type, results)


class Splice:
    """Replaces a region by a call, and by a test for each way in which it may have ended."""

    def __init__(self, state: Any, block: ir.Block, opening: list[ir.Assign]) -> None:
        self.state, self.block, self.scope = state, block, block.scope
        self.fallback, self.loc = [*opening, block.terminator], block.terminator.loc
        moved = set(map(id, self.fallback))
        block.body = [statement for statement in block.body if id(statement) not in moved]

    def _assign(self, value: Any, kind: Any) -> ir.Var:
        variable = self.scope.redefine("$region", self.loc)
        self.state.typemap[variable.name] = kind
        self.block.append(ir.Assign(value, variable, self.loc))
        return variable

    def _variable(self, name: str) -> ir.Var:
        return ir.Var(self.scope, name, self.loc)

    def _new_block(self) -> int:
        blocks = self.state.func_ir.blocks
        label = max(blocks) + 1
        blocks[label] = ir.Block(self.scope, self.loc)
        return label  # type: ignore[no-any-return]

    def _call(self, region: LiftedRegion) -> ir.Var:
        kinds = self.state.typemap
        outputs, callee = (
            [kinds[name] for name in region.outputs],
            self.state.typingctx.resolve_value_type(run_region),
        )
        function = self._assign(ir.Global("run_region", run_region, self.loc), callee)
        given = [self._assign(ir.Global("region", None, self.loc), RegionType(region, outputs))]
        for name in region.inputs:
            given.append(
                self._assign(*region.captured[name][:2]) if name in region.captured else self._variable(name)
            )
        call, typed = ir.Expr.call(function, given, (), self.loc), tuple(kinds[v.name] for v in given)
        self.state.calltypes[call] = self.state.typingctx.resolve_function_type(callee, typed, {})
        return self._assign(call, self.state.calltypes[call].return_type)

    def replace(self, region: LiftedRegion) -> None:
        exits = [ending for ending in region.endings if isinstance(ending, Exit)]
        result, blocks = self._call(region), self.state.func_ir.blocks
        positions = {name: position for position, name in enumerate(region.outputs, len(exits))}
        for number, (target, names) in enumerate(exits):
            was_taken = self._assign(ir.Expr.static_getitem(result, number, None, self.loc), types.boolean)
            taken, other = self._new_block(), self._new_block()
            self.block.append(ir.Branch(was_taken, taken, other, self.loc))
            for name in names:
                value = ir.Expr.static_getitem(result, positions[name], None, self.loc)
                blocks[taken].append(ir.Assign(value, self._variable(name), self.loc))
            blocks[taken].append(ir.Jump(target, self.loc))
            self.block = blocks[other]
        self.block.body += self.fallback
