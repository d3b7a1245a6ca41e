"""Resolve a block's neighbours once for the block, and choose among them for each cell.

Inside a block, `(t + d) // size` takes one of two values. A lookup whose coordinates vary only through
such quotients equals a choice among the lookups for each of their values, which are fixed for the block
and each carry their own bounds guard. Along the innermost axis the choice is made between two loads instead
of two addresses, so that both are contiguous and the row vectorises; the one that is discarded may fall
in the margin that pools keep round their blocks. Lookups that the loop's own activations may change are
left alone.

An activation is resolved like a lookup, and is made only if that finds no block. Nothing in the loop may
deactivate, so a block that was found earlier is still the right one.
"""

from __future__ import annotations

from math import prod

from sparsefield.dtypes import i64, u1
from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.effects import summarise
from sparsefield.numba_ext.ir.forms import form_of
from sparsefield.numba_ext.ir.statements import TRUE, Region, Slot, Statement, Value, constant
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.common.cloning import copy_of, recomputed
from sparsefield.numba_ext.passes.costs import table
from sparsefield.numba_ext.passes.costs.trips import has_fixed_trips, trips


def _unless_missing(found: Value, activation: Statement, writer: Writer) -> Value:
    """The block that was found, or else the one that the activation gives."""
    level, block, late = activation.node.level, Slot(i64), Writer([], activation.site)
    blanks = [writer.sum([(activation.args[0], 1)], at) for at in sorted({level.blank, level.layout.zeros})]
    late.out.append(copy_of(activation, {}))
    late.set(block, late.out[0].result)
    writer.set(block, found)
    is_missing = writer.fold("or", [writer.emit("eq", u1, found, blank) for blank in blanks])
    writer.branch(is_missing, late.out).is_rare = True
    chosen = writer.get(block)
    chosen.is_nullable = True
    return chosen


class _Resolver:
    def __init__(self, region: Region) -> None:
        self.region = region
        self.updated = {statement.args[0] for statement in walk(region.body) if statement.code == "atomic"}
        self.loops: list[Statement] = []
        self.rows: dict[Value, tuple[Value, Value, Value]] = {}

    def _is_worth_a_look(self, statement: Statement) -> bool:
        """Whether it activates for stores, in a block of enough cells. Adds have `scatter`."""
        if statement.code != "activate" or statement.result in self.updated:
            return False
        return prod(trips(loop) for loop in self.loops if has_fixed_trips(loop)) >= table.RESOLVED_CELLS

    def _loop_of(self, atom: Value) -> Statement | None:
        """The short loop whose counter alone decides which of two values this quotient takes."""
        source = atom.source
        if source is None or source.code != "floordiv" or atom.high - atom.low != 1:
            return None
        terms, _ = form_of(source.args[0])
        return next((loop for loop in self.loops if [term for term, _ in terms] == [loop.result]), None)

    def _neighbour(self, lookup: Statement, chosen: dict[Value, Value], writer: Writer) -> Value:
        replaced, guard = dict(chosen), TRUE
        at = [recomputed(value, replaced, writer.out) for value in lookup.args[2:]]
        for value, extent in zip(at, lookup.node.level.shape, strict=True):
            guard = writer.both(guard, writer.emit("inside", u1, value, constant(extent)))
        node = lookup.node._replace(
            is_checked=True, is_stable=lookup.code == "activate" or lookup.node.is_stable
        )
        return writer.emit("lookup", i64, lookup.args[0], guard, *at, attribute=node)

    def _choice(
        self, lookup: Statement, quotients: list[Value], chosen: dict[Value, Value], writer: Writer
    ) -> Value:
        if not quotients:
            return self._neighbour(lookup, chosen, writer)
        last = quotients[-1]
        sides = [
            self._choice(lookup, quotients[:-1], chosen | {last: constant(end)}, writer)
            for end in (last.low, last.high)
        ]
        is_low = writer.emit("eq", u1, last, constant(last.low))
        if self._loop_of(last) is self.loops[-1] and lookup.code == "lookup":
            self.rows[lookup.result] = last, sides[0], sides[1]
        return writer.emit("select", i64, is_low, *sides)

    def _lookup(self, lookup: Statement, writer: Writer) -> None:
        node = lookup.node
        atoms = {atom: self._loop_of(atom) for value in lookup.args[2:] for atom, _ in form_of(value)[0]}
        loops = {atom: self.loops.index(loop) for atom, loop in atoms.items() if loop}
        if not node.level.kind.has_blocks or not 0 < len(loops) <= 3:
            return
        effects = self.loops[min(loops.values())].effects
        is_moved = lookup.code == "lookup" and (node.group, node.level.number) in effects.moved
        if effects.clears(node.group) or is_moved:
            return self.region.note(
                lookup, "neighbours of {} are looked up for each cell: the loop may change them"
            )
        self.region.note(lookup, "neighbour blocks of {} resolved once for each block")
        found = self._choice(lookup, sorted(loops, key=loops.__getitem__), {}, writer)
        lookup.become(found if lookup.code == "lookup" else _unless_missing(found, lookup, writer))

    def _load(self, load: Statement, writer: Writer) -> None:
        quotient, *blocks = self.rows[load.args[0]]
        access, halves = load.access._replace(identity=None, margin=0), []
        for block, end in zip(blocks, (quotient.low, quotient.high), strict=True):
            offset = recomputed(load.args[1], {quotient: constant(end)}, writer.out)
            where = block, offset, load.args[2], *load.index
            halves.append(writer.emit("load", load.result.dtype, *where, attribute=access))
        is_low = writer.emit("eq", u1, quotient, constant(quotient.low))
        load.become(writer.emit("select", load.result.dtype, is_low, *halves))

    def body(self, statements: list[Statement]) -> list[Statement]:
        out: list[Statement] = []
        for statement in statements:
            if statement.bodies:
                depth = len(self.loops)
                self.loops += [statement] * (statement.code == "for")
                statement.bodies = tuple(self.body(inner) for inner in statement.bodies)
                del self.loops[depth:]
            elif statement.code == "lookup" or self._is_worth_a_look(statement):
                self._lookup(statement, Writer(out, statement.site))
            elif statement.code == "load" and statement.args[0] in self.rows:
                self._load(statement, Writer(out, statement.site))
            out.append(statement)
        return out


def resolve_stencils(region: Region) -> None:
    summarise(region.body)
    region.body = _Resolver(region).body(region.body)
