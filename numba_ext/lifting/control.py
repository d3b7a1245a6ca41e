"""Numba's blocks as nested statements, following the dominator tree. A called function is written in place.

A block with one way in is written where the jump to it stands. A block where paths merge is written after
its dominator's code, and a jump to it either falls through or leaves a labelled `block` round that code.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numba
from numba.core import ir, types
from numba.core.typing.templates import fold_arguments

from sparsefield.dtypes import u1
from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.statements import Slot, Value
from sparsefield.numba_ext.lifting.iterables import Steps, Walk
from sparsefield.numba_ext.lifting.source import Source, source_of, takes_the_gil
from sparsefield.numba_ext.lifting.variables import Variables, assigned_in, slots_for
from sparsefield.numba_ext.types.frame import Failure, Unsupported

# Stands for the block after a called function.
_RETURN = -1
# A function of more statements than this is called, not written in place.
_SIZE_LIMIT = 3000


class Lifter(Variables):
    """Lifts some of one function's blocks, its `members`."""

    def enter(self, source: Source, members: Collection[int], live: set[str], unset: set[str]) -> None:
        self.source, self.members, blocks = source, members, source.blocks
        self.error_model = source.error_model
        # A `for` header is written twice, for the way round and for the way out.
        headers = [blocks[label] for label in members if label in source.loops and source.iterator(label)]
        self.begin(
            assigned_in(blocks[label] for label in sorted(members)), live, {*assigned_in(headers), *unset}
        )
        self.labels: dict[int, int] = {}
        self.left: set[int] = set()
        self.returned: list[Any] = []
        self.result: list[Slot] = []

    def call_function(self, callee: Any, expression: ir.Expr) -> Any:
        typed = self.source.calltypes[expression]
        given = fold_arguments(
            typed.pysig,
            list(expression.args),
            dict(expression.kws),
            lambda k, _, variable: self.converted(self.read(variable), typed.args[k]),
            lambda k, _, default: self.literal(default, numba.typeof(default)),
            lambda k, _, rest: self.converted(tuple(map(self.read, rest)), typed.args[k]),
        )
        try:
            return self.inline(source_of(callee.dispatcher, typed), list(given), typed.return_type)
        except Unsupported as reason:
            passed = list(given[: len(expression.args)])
            if expression.kws or self.is_in_kernel or not all(isinstance(value, Value) for value in passed):
                raise Unsupported(f"a call of {callee.dispatcher.__name__}, which has {reason}") from None
        compiled = callee.dispatcher.get_compile_result(typed)
        if takes_the_gil(compiled):
            raise Unsupported(f"a call of {callee.dispatcher.__name__}, which may run Python or a kernel")
        return self.by_numba(callee, compiled.fndesc.llvm_func_name, typed, passed, may_raise=True)

    def inline(self, source: Source, arguments: list[Any], kind: Any) -> Any:
        """Write a whole function here, and give its result. Nothing is written if that cannot be done."""
        inner, first = copy.copy(self), min(source.blocks)
        inner.enter(source, source.blocks, set(), source.live[first])
        inner.arguments, inner.out, inner.result = arguments, [], slots_for(kind) or []
        if not inner.result and kind != types.none:
            raise Unsupported(f"a result of type {kind}")
        with inner._labelled(_RETURN):
            inner._enter(first, _RETURN)
        if sum(1 for _ in walk(inner.out)) > _SIZE_LIMIT:
            raise Unsupported("too many statements")
        self.out += inner.out
        # A value that is visible here tells the passes more than a slot does.
        if len(inner.returned) == 1 and any(statement in inner.returned[0][1] for statement in inner.out):
            return inner.returned[0][0]
        return self.load(inner.result, kind)

    @contextmanager
    def _labelled(self, target: int) -> Iterator[None]:
        """Code that may jump to its own end. It needs a `block` only if it does."""
        self.labels[target] = label = next(self.fresh_labels)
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
        if label not in self.source.loops:
            self._plain(label, follows)
        elif self.source.iterator(label) is None:
            self.repeat(label, next(self.fresh_labels))
        else:
            self._before(self.source.merges[label], follows, lambda after: self._for(label, after))

    def _plain(self, label: int, follows: int | None) -> None:
        block = self.source.blocks[label]
        self.statements(block)
        self._before(
            self.source.merges[label], follows, lambda after: self._terminate(block.terminator, after)
        )

    def _terminate(self, terminator: Any, follows: int | None) -> None:
        if isinstance(terminator, ir.Jump):
            self._jump(terminator.target, follows)
        elif isinstance(terminator, ir.Branch):
            self._branch(terminator, follows)
        elif isinstance(terminator, ir.Return):
            value, start = self.read(terminator.value), len(self.out)
            self.store(self.result, value)
            self.returned.append((value, self.out[start:]))
            self._jump(_RETURN, follows)
        elif type(terminator) is ir.StaticRaise and terminator.exc_class:
            self.end(Failure(terminator.exc_class, terminator.exc_args))
        else:
            raise Unsupported("an exception that is not a constant")

    def _branch(self, branch: ir.Branch, follows: int | None) -> None:
        condition, arms, known = self.cast(self.read(branch.cond), u1), [], self.known
        for target in (branch.truebr, branch.falsebr):
            self.known = dict(known)
            with self.nested() as arm:
                self._jump(target, follows)
            arms.append(arm)
        self.holding("if", [condition], None, *arms)

    def _jump(self, target: int, follows: int | None) -> None:
        if target == follows:
            return
        if target in self.labels:
            self.left.add(self.labels[target])
            self.emit("leave", None, attribute=self.labels[target])
        elif target in self.members:
            self._enter(target, follows)
        else:
            self.leave_for(target, is_early=True)

    def leave_for(self, target: int, is_early: bool) -> None:
        """Go to a block that is not a member."""
        raise NotImplementedError

    def repeat(self, header: int, label: int) -> None:
        self.known = {}
        with self.nested() as body, self._labelled(header):
            self._plain(header, header)
        self.holding("while", [], label, body)

    @contextmanager
    def _stepping(self, iterator: Any, label: int) -> Iterator[Any]:
        if isinstance(iterator, Steps):
            with self.counting(iterator.start, iterator.stop, label) as counter:
                yield iterator.item(self, counter)
        elif isinstance(iterator, Walk):
            kind = iterator.view.kind
            with self.each_cell(iterator.view, kind.node, kind.level, label) as index:
                yield index[0] if len(index) == 1 else tuple(index)
        else:
            raise Unsupported("an iterator that was made elsewhere")

    def iterate(self, header: int, label: int) -> ir.Block:
        """The rounds of a `for` loop. Its header is left to be written once more, for the way out."""
        block, iterator = self.source.blocks[header], self.read(self.source.iterator(header))
        if not isinstance(block.terminator, ir.Branch):
            raise Unsupported("a loop of an unusual form")
        self.known = {}
        with self._stepping(iterator, label) as iterator.current, self._labelled(header):
            self.statements(block)
            self._jump(block.terminator.truebr, header)
        iterator.current = None
        return block

    def _for(self, header: int, follows: int | None) -> None:
        block = self.iterate(header, next(self.fresh_labels))
        self.statements(block)
        self._jump(block.terminator.falsebr, follows)
