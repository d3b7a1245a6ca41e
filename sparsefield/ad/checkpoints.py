"""Long runs on a tape: keep the state every so many steps, and run each stretch again in its turn."""

from __future__ import annotations

import itertools
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from sparsefield.ad.books import holds_data
from sparsefield.ad.calls import Bound
from sparsefield.ad.checking import Checker
from sparsefield.ad.history import Step, gradient_places
from sparsefield.ad.ledger import ArraySlot, Block, owner_of
from sparsefield.ad.listener import Listener, Listening
from sparsefield.ad.mirrors import Mirror
from sparsefield.ad.nests import leaves
from sparsefield.ad.parts import Part
from sparsefield.ad.recorder import Recorder
from sparsefield.ad.rules import READS, Call
from sparsefield.ad.slots import Slot, Term
from sparsefield.ad.transform.activity import GradientError
from sparsefield.dtypes import Traced
from sparsefield.fields.contents import Contents
from sparsefield.fields.tree import Tree
from sparsefield.frontend.storage import FieldStorage
from sparsefield.runtime import recording
from sparsefield.tracing.program import LAUNCH

_ESCAPED = (
    "a matrix, a factor or a solution that a checkpointed step made is used after that step; "
    "copy a solution into a field or an ndarray that was made before, and factorize in each step"
)


def _data_in(things: Any) -> list[Any]:
    """The owners of the arrays, and of the matrices' entries."""
    found = [thing._arrays.data if hasattr(type(thing), "_csr") else thing for thing in leaves(things)]
    return [owner_of(thing) for thing in found if holds_data(thing) and not isinstance(thing, Traced)]


class _Signatures:
    """What tells one call from another. Only arrays that a step makes anew may differ each time."""

    def __init__(self) -> None:
        self.factorized: set[int] = set()

    def of_kernel(self, bound: Bound) -> tuple[Any, list[Any]]:
        addresses = {buffer.position for buffer in bound.call.buffers}
        words = [repr(word) for at, word in enumerate(bound.call.words) if at not in addresses]
        trees = [tree.serial for tree in bound.launch.trees]
        return (bound.kernel, words, id(bound.launch.entry), trees), _data_in(
            list(map(bound.array, bound.model.arrays))
        )

    def of_call(self, rule: str, call: Call) -> tuple[Any, list[Any]]:
        """A solver that no step factorizes must still hold the same factor."""
        first = call.arguments[0]
        if rule == "factorize":
            self.factorized.add(id(first))
        factor = rule == "solve" and id(first) not in self.factorized and id(first._factor)
        fields = [given.components for given in call.arguments if isinstance(given, FieldStorage)]  # type: ignore[attr-defined]
        return (rule, factor, fields), _data_in(call.arguments)


class _Stretch(Listener):
    """Runs some steps without recording them, and copies each part before its first change."""

    def __init__(self, tape: Recorder, step: Callable[[int], Any], steps: range) -> None:
        super().__init__(within=tape)
        self.tape, self.step, self.steps = tape, step, steps
        self.mirrors, self.pardons, self.is_strict = tape.mirrors, tape.pardons, tape.is_strict
        self.gives_tensors, self.solvers_before, self.solvers = tape.gives_tensors, self.solvers, tape.solvers
        self.starts: dict[Any, Step] = {}
        self.changed: dict[Any, Part] = {}
        self.trees: dict[int, Contents] = {}
        self.calls: list[tuple[Any, list[int], int]] = []
        self.signatures, self.looked_at = _Signatures(), weakref.WeakSet[Mirror]()
        # By identity: the arrays that rules have made in these steps, and the others that the steps have
        # used.
        self.fresh: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.lasting: dict[int, Any] = {}
        self.computed = weakref.WeakSet[Block]()

    def link(self, slot: Slot, terms: Sequence[Term], adds: bool = False) -> None:
        pass

    def computing(self, block: Block) -> None:
        block.is_computed = True
        self.computed.add(block)

    def look_at(self, part: Part, whole: ArraySlot | None) -> None:
        super().look_at(part, whole)
        if (mirror := self.mirror_for(part, whole)) is not None:
            self.looked_at.add(mirror)

    def found_unseen(self, mirror: Mirror, slot: Slot, terms: list[Term]) -> None:
        """Later changes are found again with the steps."""
        if mirror not in self.looked_at:
            self.tape.link(slot, terms)

    def note_use(self, parts: Sequence[Part]) -> None:
        self.tape.note_use(parts)

    def prepare_write(self, thing: Any) -> None:
        super().prepare_write(thing)
        if holds_data(thing) and (slot := self.ledger.find(thing)):
            self.tape.set_aside(slot.block)

    def _keep(self, part: Part, is_written: bool) -> None:
        if part.is_sparse:
            self._keep_cells(part.owner.ready())
        elif part.is_array and id(owner_of(part.owner.source)) in self.fresh:
            return
        elif not is_written and not part.may_change_unseen:
            self.tape.history.need(part)
        elif part.key not in self.starts:
            self.starts[part.key] = self.tape.history.copy_of(part)
        if is_written and not part.is_sparse:
            self.changed[part.key] = part

    def _keep_cells(self, tree: Tree) -> None:
        if tree.serial not in self.trees:
            self.tape.revival.add(tree)
            self.trees[tree.serial] = Contents(tree)

    def before_reading(self, parts: Sequence[Part]) -> None:
        for part in parts:
            self._keep(part, is_written=False)

    def before_writing(self, parts: Sequence[Part]) -> None:
        for part in parts:
            self._keep(part, is_written=True)

    def before_deactivating(self, tree: Tree) -> bool:
        self._keep_cells(tree)
        return False

    def _note(self, signature: Any, arrays: list[Any], number: int) -> None:
        self.lasting.update({id(array): array for array in arrays if id(array) not in self.fresh})
        self.calls.append(
            (signature, [0 if id(array) in self.fresh else id(array) for array in arrays], number)
        )

    def run(self, bound: Bound, is_followed: bool, cleared: Sequence[int]) -> Any:
        for tree in bound.launch.trees:
            if not tree.layout.is_dense:
                self._keep_cells(tree.ready())
        touched = bound.touched()
        self.before_reading(touched)
        self.before_writing([footprint.at(bound) for footprint in bound.model.writes])
        self.note_use(touched if is_followed else ())
        for operand, slot in bound.slots.items():
            if (operand, 0) in bound.model.flows.writes and id(
                owner_of(bound.array(operand))
            ) not in self.fresh:
                self.tape.set_aside(slot.block)
        result = bound.run()
        self._note(*self.signatures.of_kernel(bound), int(bound.launch.frame[LAUNCH]))
        return result

    def apply(self, rule: str, call: Call) -> Any:
        """Linear algebra is run again with the step, so what it makes must not outlive that."""
        first = call.arguments[0]
        if rule == "become" and id(_data_in([first])[0]) not in self.fresh:
            raise GradientError("a checkpointed step cannot use += on an older matrix; make a new one")
        if rule == "build" and id(first) in self.tape.assemblies:
            raise GradientError("a checkpointed step can build only a matrix that it has filled itself")
        if rule not in READS:
            self._note(*self.signatures.of_call(rule, call), 0)
        given = set(map(id, _data_in([call.arguments, call.keywords])))
        result = super().apply(rule, call)
        if not rule.startswith("share"):
            self.fresh.update({id(made): made for made in _data_in([result]) if id(made) not in given})
        return result

    def forwards(self, listener: Listener) -> None:
        with Listening(listener):
            for number in self.steps:
                self.step(number)
                if listener.assemblies:
                    raise GradientError("a checkpointed step must build the matrices that it fills")

    def _go_to_start(self) -> None:
        for put_back in reversed(self.starts.values()):
            put_back()

    def backwards(self) -> None:
        """Sparse cells hold gradients too, which have to outlast the steps."""
        for part in self.changed.values():
            self.tape.history.remember_present(part, part.view())
        gradients = [Contents(start.tree) for start in self.trees.values() if gradient_places(start.tree)]
        self._go_to_start()
        for start in self.trees.values():
            start.restore()
        again = _Again(self)
        self.forwards(again)
        again.expect(None, [])
        if any(block.derivative().any() for block in self.computed if block not in again.computed):
            raise GradientError(_ESCAPED)
        for contents in gradients:
            contents.restore_only(gradient_places(contents.tree))
        again.unwind()
        self._go_to_start()


class _Again(Recorder):
    """Records a stretch, each of whose kernels draws the random numbers that it drew before."""

    def __init__(self, stretch: _Stretch) -> None:
        super().__init__(within=stretch.tape)
        self.solvers, self.is_strict, self.gives_tensors = (
            dict(stretch.solvers_before),
            stretch.is_strict,
            stretch.gives_tensors,
        )
        self.calls, self.lasting = iter(stretch.calls), stretch.lasting
        self.signatures, self.computed = _Signatures(), weakref.WeakSet[Block]()

    def computing(self, block: Block) -> None:
        block.is_computed = True
        self.computed.add(block)

    def set_aside(self, block: Block) -> None:
        pass

    def expect(self, signature: Any, arrays: list[Any]) -> int:
        expected, identities, number = next(self.calls, (None, [], 0))
        pairs = zip(map(id, arrays), identities, strict=False)
        if signature != expected or any(now != before and now in self.lasting for now, before in pairs):
            raise GradientError(
                "a checkpointed step made other calls when it was run again; it must depend only on its "
                "number, and on what fields and arrays hold, so choose buffers by `t % 2` and "
                "do not swap them"
            )
        return number

    def apply(self, rule: str, call: Call) -> Any:
        if rule not in READS:
            self.expect(*self.signatures.of_call(rule, call))
        return super().apply(rule, call)

    def run(self, bound: Bound, is_followed: bool, cleared: Sequence[int]) -> Any:
        number, backend = self.expect(*self.signatures.of_kernel(bound)), bound.launch.backend
        if not bound.model.is_random:
            return super().run(bound, is_followed, cleared)
        launches, backend.launches = backend.launches, itertools.count(number)
        try:
            return super().run(bound, is_followed, cleared)
        finally:
            backend.launches = launches


def checkpointed(step: Callable[[int], Any], count: int, every: int | None = None) -> None:
    """Call `step(t)` for each `t` in `range(count)`. On a tape that takes memory for about 2 √count steps.

    The tape keeps the state only at every `every` steps, and calls `step` once more on its way back.
    """
    count = operator.index(count)
    every = math.isqrt(max(count, 1) - 1) + 1 if every is None else operator.index(every)
    if count < 0 or every < 1:
        raise ValueError(
            f"count cannot be negative and every must be positive, but they are {count} and {every}"
        )
    tape = recording.recorder
    if not isinstance(tape, Recorder) or isinstance(tape, _Again | Checker) or not tape.is_following:
        for number in range(count):
            step(number)
        return
    for start in range(0, count, every):
        stretch = _Stretch(tape, step, range(start, min(start + every, count)))
        stretch.forwards(stretch)
        tape.history.steps.append(stretch.backwards)
        tape.pardons = stretch.pardons
