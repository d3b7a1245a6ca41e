"""One loop nest as a region: what it takes from the function around it, and what it gives back.

A `prange` becomes a serial loop over one part of its range, which `threads` runs once on each thread.
"""

from __future__ import annotations

from numba.core import callconv, config, ir
from numba.core.registry import cpu_target

from sparsefield.dtypes import u1
from sparsefield.numba_ext.codegen.cpu import CpuTarget
from sparsefield.numba_ext.ir.statements import FALSE, constant
from sparsefield.numba_ext.lifting.control import Lifter
from sparsefield.numba_ext.lifting.iterables import Steps
from sparsefield.numba_ext.lifting.reductions import NEUTRAL, reductions_in
from sparsefield.numba_ext.lifting.source import Source
from sparsefield.numba_ext.lifting.threads import place_fences
from sparsefield.numba_ext.types.accesses import flat
from sparsefield.numba_ext.types.frame import NEST, PART, PARTS, Exit, LiftedRegion, Unsupported
from sparsefield.numba_ext.types.handles import Handle


def _vector_bits() -> int:
    """Lanes are written for this processor, so there are none where Numba is told to target another."""
    is_native = config.CPU_NAME is None and config.CPU_FEATURES is None and config.ENABLE_AVX
    return CpuTarget().vector_bits() if is_native else 0


class Nest(Lifter):
    def __init__(self, source: Source, header: int) -> None:
        super().__init__()
        self.header, self.in_prange = header, source.is_threaded(header)
        self.region.is_nest, self.region.fast_math = True, source.is_fast
        self.enter(source, source.loops[header].body, source.live[header], set())
        if self.in_prange:
            # Numba's rule for the body of a `prange`.
            self.error_model = callconv.create_error_model("numpy", cpu_target.target_context)

    def lift(self, opening: list[ir.Assign], parameters: tuple[str, ...]) -> LiftedRegion:
        """`opening` makes the loop's iterator, and `parameters` names the function's."""
        self._receive_handles(opening, parameters)
        self.emit("set", None, FALSE, attribute=self.has_ended)
        for name in sorted(self.live & set(self.slots)):
            self.store(self.slots[name], self.incoming(name))
        if opening:
            self._for_loop(opening)
        else:
            self.repeat(self.header, NEST)
        body, self.out = self.setup + self.out, self.prologue.out
        self.operands.require_disjoint(body)
        self.holding("if", [self.prologue.condition], None, body, [])
        place_fences(self.out)
        self.region.body, self.region.vector_bits = self.out, _vector_bits()
        return self.region

    def _receive_handles(self, opening: list[ir.Assign], parameters: tuple[str, ...]) -> None:
        """In the order of the parameters, where the fields of one tree tend to stand together."""
        statements = [s for label in self.members for s in self.source.blocks[label].body] + opening
        used = {variable.name for statement in statements for variable in statement.list_vars()}
        for name in parameters:
            if name in used and isinstance(self.source.types[name], Handle):
                self.incoming(name)

    def _for_loop(self, opening: list[ir.Assign]) -> None:
        for statement in opening:
            name = statement.target.name
            for operand in statement.list_vars():
                if operand.name != name and operand.name not in self.known:
                    self.known[operand.name] = self.incoming(operand.name)
            self.known[name] = self.values[name] = self.evaluate(statement.value, self.source.types[name])
        if self.in_prange:
            self._take_part(self.values[opening[-1].target.name])
        block = self.iterate(self.header, NEST)
        with self.nested() as finish:
            self.statements(block)
            self.leave_for(block.terminator.falsebr, is_early=False)
        self.holding("if", [self.emit("get", u1, attribute=self.has_ended)], None, [], finish)

    def _take_part(self, steps: Steps) -> None:
        part, parts = (self.prologue.word(word, limits=(0, 1 << 20)) for word in (PART, PARTS))
        count = self.number("max", self.number("sub", steps.stop, steps.start), 0)
        size, rest = self.number("floordiv", count, parts), self.number("mod", count, parts)
        begin, end = (
            self.number(
                "add",
                steps.start,
                self.number("add", self.number("mul", size, k), self.number("min", k, rest)),
            )
            for k in (part, self.number("add", part, 1))
        )
        # These bounds change nothing, but tell the passes how far the counter can go.
        steps.start, steps.stop = self.number("max", begin, steps.start), self.number("min", end, steps.stop)
        carried = sorted(self.live & set(self.slots))
        self.region.reductions = reductions_in(self.source, self.members, carried)
        with self.when(self.test("ne", part, 0)):
            for name in carried:
                (slot,), neutral = self.slots[name], NEUTRAL.get(self.region.reductions[name])
                if neutral is not None:
                    self.emit("set", None, constant(neutral, slot.dtype), attribute=slot)

    def leave_for(self, target: int, is_early: bool) -> None:
        region, names = self.region, sorted(self.source.live[target] & set(self.assigned))
        if region.reductions is not None and (is_early or not set(names) <= set(region.reductions)):
            raise Unsupported("a break, or a variable other than a reduction that outlives the prange")
        for name in names:
            scalars = flat(self.value_of(name))
            if name not in region.outputs:
                region.outputs[name] = region.new_words(len(scalars))
            for word, scalar in enumerate(scalars, region.outputs[name]):
                self.emit("result", None, scalar, attribute=word)
        self.end(Exit(target, names), is_early)
