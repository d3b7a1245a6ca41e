"""Numba's blocks as nested statements, following the dominator tree.

A block with one way in is written where the jump to it stands. A block where paths merge is written after
its dominator's code, and a jump to it either falls through or leaves a labelled `block` round that code.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
from numba.core import analysis, ir, types

from sparsefield.dtypes import i64, u1
from sparsefield.numba_ext.ir.statements import FALSE, Statement, Value, constant
from sparsefield.numba_ext.lifting.accesses import NEST
from sparsefield.numba_ext.lifting.expressions import Counting
from sparsefield.numba_ext.lifting.frame import Exit, LiftedRegion, Unsupported
from sparsefield.numba_ext.lifting.variables import Variables, assigned_in


class Graph:
    """What lifting needs to know of a whole function's control flow."""

    def __init__(self, blocks: dict[int, ir.Block]) -> None:
        self.blocks = blocks
        self.flow = flow = analysis.compute_cfg_from_blocks(blocks)
        uses = analysis.compute_use_defs(blocks)
        self.live = analysis.compute_live_map(flow, blocks, uses.usemap, uses.defmap)
        self.loops = flow.loops()
        self.merges: dict[int, list[int]] = {label: [] for label in blocks}
        for label in flow.topo_order():
            if len(self.ways_into(label)) > 1:
                self.merges[flow.immediate_dominators()[label]].append(label)

    def ways_into(self, label: int) -> list[int]:
        """The blocks that jump to this one, other than to go round its loop again."""
        inside = self.loops[label].body if label in self.loops else ()
        return [source for source, _ in self.flow.predecessors(label) if source not in inside]

    def iterator(self, header: int) -> ir.Var | None:
        """What a `for` loop's header steps. A `while` loop has nothing."""
        block = self.blocks[header]
        variable = next((step.value for step in block.find_exprs("iternext")), None)
        copies = {
            copy.target: copy.value for copy in block.find_insts(ir.Assign) if type(copy.value) is ir.Var
        }
        while variable in copies:
            variable = copies.pop(variable)
        return variable


class Lifter(Variables):
    def __init__(self, state: Any, graph: Graph, header: int) -> None:
        self.graph, self.header, self.members = graph, header, graph.loops[header].body
        blocks = graph.blocks
        # A `for` header is written twice, for the way round and for the way out.
        headers = [blocks[label] for label in self.members if label in graph.loops and graph.iterator(label)]
        assigned = assigned_in(blocks[label] for label in sorted(self.members))
        super().__init__(state, assigned, graph.live[header], set(assigned_in(headers)))
        self.labels: dict[int, int] = {}
        self.left: set[int] = set()
        self.numbers = itertools.count(NEST + 1)

    def lift(self, before: ir.Block) -> LiftedRegion:
        """`before` is the one block that enters the loop."""
        self.emit("set", None, FALSE, attribute=self.has_ended)
        self._bind_range(before)
        self._loop(self.header, None)
        body, self.out = self.out, self.prologue.out
        self.operands.require_disjoint()
        self.holding("if", [self.prologue.condition], None, body, [])
        self.region.body = self.out
        return self.region

    def _bind_range(self, before: ir.Block) -> None:
        """The outermost loop's iterator exists already, so trace it back to its call of `range`."""
        variable = iterator = self.graph.iterator(self.header)
        later: set[str] = set()
        for statement in reversed(list(before.find_insts(ir.Assign))) if iterator else ():
            later.add(statement.target.name)
            if statement.target != variable:
                continue
            value = statement.value
            if isinstance(value, ir.Var) or getattr(value, "op", "") == "getiter":
                variable = value if isinstance(value, ir.Var) else value.value
                continue
            callee = self.types[value.func.name] if getattr(value, "op", "") == "call" else None
            if not isinstance(callee, types.Function) or callee.typing_key not in (range, numba.prange):
                break
            if value.vararg or any(bound.name in later for bound in value.args):
                break
            bounds = [self.incoming(bound.name) for bound in value.args]
            self.values[iterator.name] = self.counting(bounds, self.types[statement.target.name])  # type: ignore[union-attr]
            return
        raise Unsupported

    @contextmanager
    def _labelled(self, target: int) -> Iterator[None]:
        """Code that may jump to its own end. It needs a `block` only if it does."""
        self.labels[target] = label = next(self.numbers)
        with self.nested() as body:
            yield
        del self.labels[target]
        self.known = {}
        if label in self.left:
            self.holding("block", [], label, body)
        else:
            self.out += body

    def _before(self, merges: list[int], follows: int | None, write: Callable[[Any], None]) -> None:
        """Write some code, and then the merges that it dominates. `follows` is what comes after all that."""
        merges = [label for label in merges if label in self.members]
        if not merges:
            return write(follows)
        with self._labelled(merges[-1]):
            self._before(merges[:-1], merges[-1], write)
        return self._enter(merges[-1], follows)

    def _enter(self, label: int, follows: int | None) -> None:
        (self._loop if label in self.graph.loops else self._plain)(label, follows)

    def _plain(self, label: int, follows: int | None) -> None:
        block = self.graph.blocks[label]
        self.statements(block)
        self._before(
            self.graph.merges[label], follows, lambda after: self._terminate(block.terminator, after)
        )

    def _terminate(self, terminator: Any, follows: int | None) -> None:
        if isinstance(terminator, ir.Jump):
            return self._jump(terminator.target, follows)
        if not isinstance(terminator, ir.Branch):
            raise Unsupported
        condition, arms = self.cast(self.read(terminator.cond), u1), []
        known, was_conditional = self.known, self.is_conditional
        for target in (terminator.truebr, terminator.falsebr):
            self.known, self.is_conditional = dict(known), True
            with self.nested() as arm:
                self._jump(target, follows)
            arms.append(arm)
        self.is_conditional = was_conditional
        return self.holding("if", [condition], None, *arms)

    def _jump(self, target: int, follows: int | None) -> None:
        if target not in self.members:
            self._exit(target, is_early=True)
        elif target in self.labels and target != follows:
            self.left.add(self.labels[target])
            self.emit("leave", None, attribute=self.labels[target])
        elif target != follows:
            self._enter(target, follows)

    def _exit(self, target: int, is_early: bool) -> None:
        names = sorted(self.graph.live[target] & set(self.assigned))
        for name in names:
            if not isinstance(value := self.value_of(name), Value):
                raise Unsupported
            if name not in self.region.outputs:
                self.region.outputs[name] = self.region.new_word()
            self.emit("result", None, value, attribute=self.region.outputs[name])
        self.end(Exit(target, names), is_early)

    def _loop(self, header: int, follows: int | None) -> None:
        if self.graph.iterator(header) is not None:
            return self._before(self.graph.merges[header], follows, lambda after: self._count(header, after))
        self.known = {}
        with self.nested() as body, self._labelled(header):
            self._plain(header, header)
        return self.holding("while", [], next(self.numbers), body)

    def _counter(self, counting: Counting, label: int) -> Statement:
        start, stop, step = counting.start, counting.stop, counting.step
        if step != 1:
            span = self.emit("sub", i64, *((stop, start) if step > 0 else (start, stop)))
            rounded = self.emit("add", i64, span, constant(abs(step) - 1))
            start, stop = constant(0), self.emit("floordiv", i64, rounded, constant(abs(step)))
        self.emit("for", i64, start, stop, constant(1), attribute=label)
        return self.out[-1]

    def _count(self, header: int, follows: int | None) -> None:
        block, counting = self.graph.blocks[header], self.read(self.graph.iterator(header))
        if not isinstance(counting, Counting) or not isinstance(block.terminator, ir.Branch):
            raise Unsupported
        loop, self.known = self._counter(counting, NEST if header == self.header else next(self.numbers)), {}
        with self.nested() as body, self._labelled(header):
            counting.current = loop.result
            if counting.step != 1:
                moved = self.emit("mul", i64, loop.result, constant(counting.step))
                counting.current = self.emit("add", i64, counting.start, moved)
            self.statements(block)
            self._jump(block.terminator.truebr, header)
        loop.holding(body)
        counting.current = None
        if header != self.header:
            self.statements(block)
            return self._jump(block.terminator.falsebr, follows)
        with self.nested() as finish:
            self.statements(block)
            self._exit(block.terminator.falsebr, is_early=False)
        return self.holding("if", [self.emit("get", u1, attribute=self.has_ended)], None, [], finish)
