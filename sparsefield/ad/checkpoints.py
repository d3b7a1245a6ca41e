"""Long runs on a tape: keep the state every so many steps, and run each stretch again in its turn."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sparsefield.ad.calls import Bound
from sparsefield.ad.fleeting import array_in
from sparsefield.ad.footprints import Part
from sparsefield.ad.history import may_change_unseen
from sparsefield.ad.recorder import Listener, Recorder, listening, parts_of
from sparsefield.ad.transform.activity import GradientError
from sparsefield.runtime import recording
from sparsefield.tracing.buffers import buffer_of
from sparsefield.tracing.program import LAUNCH

_SPARSE = (
    "a checkpoint cannot hold sparse cells, so these steps must not change any; run them in a plain loop"
)


def _signature(bound: Bound) -> Any:
    """What tells one call from another, but for where its arrays lie."""
    addresses = {buffer.position for buffer in bound.call.buffers}
    words = [repr(word) for at, word in enumerate(bound.call.words) if at not in addresses]
    return bound.kernel, words, id(bound.launch.entry), [tree.serial for tree in bound.launch.trees]


def _operation(factorized: set[int], name: str, given: list[Any]) -> Any:
    """The same for linear algebra. A solver that no step factorizes must still hold the same factor."""
    if name == "factorize":
        factorized.add(id(given[0]))
    return name, name == "solve" and id(given[0]) not in factorized and given[0]._factor


class _Stretch(Listener):
    """Runs some steps without recording them, and copies each part before its first change."""

    def __init__(self, tape: Recorder, step: Callable[[int], Any], steps: range) -> None:
        super().__init__()
        self.tape, self.step, self.steps = tape, step, steps
        self.starts: dict[Any, Callable[[], None]] = {}
        self.changed: dict[Any, Part] = {}
        self.calls: list[tuple[Any, int]] = []
        # Stands for the step that is running.
        self.token = object()
        self.factorized: set[int] = set()
        self.filled: set[int] = set()
        self.depth = 0

    def _keep(self, part: Part, is_written: bool = True) -> None:
        if part.is_sparse:
            raise GradientError(_SPARSE)
        if part.key not in self.starts:
            self.starts[part.key] = self.tape.history.copy_of(part)
        if is_written:
            self.changed[part.key] = part
            self.tape.written.add(part)

    def run(self, bound: Bound) -> Any:
        if bound.model.deactivates:
            raise GradientError(_SPARSE)
        fleeting = self.tape.fleeting
        fleeting.require_usable(bound.arguments, self.token)
        passing = fleeting.addresses(bound.arguments)
        self.tape.follow_matrices([given for given in bound.arguments if not fleeting.has(given)])
        for part in [footprint.at(bound) for footprint in bound.model.touches]:
            if part.is_sparse:
                self.tape.frozen.add(part.owner.serial)
            elif part.is_array and part.owner.address in passing:
                continue
            elif may_change_unseen(part):
                self._keep(part, is_written=False)
            else:
                self.tape.history.needed.add(part)
        for part in [footprint.at(bound) for footprint in bound.model.writes]:
            if not (part.is_array and part.owner.address in passing):
                self._keep(part)
        self.filled.update(bound.builders())
        result = bound.run()
        self.calls.append((_signature(bound), int(bound.launch.frame[LAUNCH])))
        return result

    def operation(self, name: str, function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        """Linear algebra is run again with the step, so what it makes must not outlive that."""
        if self.depth:
            return function(*arguments, **keywords)
        given = [*arguments, *keywords.values()]
        self.tape.fleeting.require_usable(given[name == "factorize" :], self.token)
        if name == "become" and not self.tape.fleeting.has(given[0]):
            raise GradientError("a checkpointed step cannot use += on an older matrix; make a new one")
        if name == "build" and given[0].address in self.tape.assemblies:
            raise GradientError("a checkpointed step can build only a matrix that it has filled itself")
        self._keep_operands(name, given)
        self.filled.discard(given[0].address if name == "build" else 0)
        self.calls.append((_operation(self.factorized, name, given), 0))
        self.depth += 1
        try:
            result = function(*arguments, **keywords)
        finally:
            self.depth -= 1
        made = given[:1] if name == "factorize" else result if isinstance(result, tuple) else [result]
        self.tape.fleeting.add([getattr(item, "x", item) for item in made], self.token)
        return result

    def _keep_operands(self, name: str, given: list[Any]) -> None:
        for position, item in enumerate(given):
            if (array := array_in(item)) is not None and not self.tape.fleeting.has(item):
                self._keep(
                    Part(buffer_of(array, "an operand"), (0,), ()),
                    name in ("copy_array", "fill") and not position,
                )

    def python_writes(self, components: Sequence[Any], index: Any, is_certain: bool) -> None:
        for part in parts_of(components, index):
            self._keep(part)

    def python_writes_array(self, array: Any, index: tuple[int, ...]) -> None:
        self._keep(Part(buffer_of(array, "the array"), (0,), index))

    def python_deactivates(self, tree: Any) -> None:
        raise GradientError(_SPARSE)

    def forwards(self, listener: Listener) -> None:
        with listening(listener):
            for number in self.steps:
                self.token = object()
                self.step(number)
                if self.filled:
                    raise GradientError("a checkpointed step must build the matrices that it fills")

    def _go_to_start(self) -> None:
        for put_back in reversed(self.starts.values()):
            put_back()

    def backwards(self) -> None:
        for part in self.changed.values():
            self.tape.history.remember_present(part)
        self._go_to_start()
        again = _Again(self.tape, iter(self.calls))
        self.forwards(again)
        again.expect(None)
        again.history.unwind()
        self._go_to_start()


class _Again(Recorder):
    """Records a stretch, each of whose kernels draws the random numbers that it drew before."""

    def __init__(self, tape: Recorder, calls: Iterator[tuple[Any, int]]) -> None:
        super().__init__(within=tape)
        self.calls, self.written = calls, tape.written
        self.factorized: set[int] = set()
        self.depth = 0

    def expect(self, signature: Any) -> int:
        expected, number = next(self.calls, (None, 0))
        if signature != expected:
            raise GradientError(
                "a checkpointed step made other calls when it was run again; "
                "it must depend only on its number, and on fields and arrays"
            )
        return number

    def operation(self, name: str, function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        if self.depth == 0:
            self.expect(_operation(self.factorized, name, [*arguments, *keywords.values()]))
        self.depth += 1
        try:
            return super().operation(name, function, arguments, keywords)
        finally:
            self.depth -= 1

    def run(self, bound: Bound) -> Any:
        number, backend = self.expect(_signature(bound)), bound.launch.backend
        if not bound.model.is_random:
            return super().run(bound)
        launches, backend.launches = backend.launches, itertools.count(number)
        try:
            return super().run(bound)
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
    if type(tape) is not Recorder or not tape.is_recording:
        for number in range(count):
            step(number)
        return
    for start in range(0, count, every):
        stretch = _Stretch(tape, step, range(start, min(start + every, count)))
        stretch.forwards(stretch)
        tape.history.steps.append(stretch.backwards)
