"""Run-time recursion, as a loop that keeps the frames of unfinished calls on the heap.

So no depth can overflow a thread's stack, and the passes see every access of the body, as in any other loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from sparsefield.dtypes import BY_NAME, DataType, i64
from sparsefield.frontend import raw
from sparsefield.frontend.resumable import CALL, Resumable
from sparsefield.tracing.limits import FRAME_BYTES, RECURSION_DEPTH
from sparsefield.tracing.program import Region, active
from sparsefield.values.control import counting, labelled, leave, when
from sparsefield.values.locals import LARGE, Local, declare_entries
from sparsefield.values.parameters import context
from sparsefield.values.scalar import Scalar, effect, emit, report, typed

_FIRST_FRAMES = 16


def _zeroed(dtype: DataType) -> Local:
    return declare_entries([typed(0, dtype)])[0]  # type: ignore[no-any-return]


class _Frames:
    """A stack of copies of some variables, a word for each entry."""

    def __init__(self, name: str, variables: list[int]) -> None:
        self.name, self.variables = name, variables
        self.size = 8 * sum(active().variables[number][1] for number in variables)
        self.limit = min(RECURSION_DEPTH, FRAME_BYTES // self.size)
        self.start, self.depth, self.room = _zeroed(i64), _zeroed(i64), _zeroed(i64)

    def _copy(self, is_saving: bool) -> None:
        address = self.start + self.depth * self.size
        for number in self.variables:
            name, size = active().variables[number]
            dtype = BY_NAME[name]
            if size >= LARGE:
                with counting(0, size) as position:
                    at, entry = address + 8 * position, (position, typed(True))
                    if is_saving:
                        raw.store(dtype, at, emit("get_at", dtype, *entry, attribute=(number, None)))
                    else:
                        effect("set_at", *entry, raw.load(dtype, at), attribute=(number, None))
            for k in range(size if size < LARGE else 0):
                if is_saving:
                    raw.store(dtype, address + 8 * k, emit("get", dtype, attribute=(number, k)))
                else:
                    effect("set", raw.load(dtype, address + 8 * k), attribute=(number, k))
            address = address + 8 * size

    def _require(self, holds: Scalar, kind: str, message: str, label: int) -> None:
        with when(~holds):
            report(False, kind, message)
            leave(label)

    def push(self, on_fault: int) -> None:
        too_deep = f"{self.name} calls itself over {self.limit:,} deep; check that its recursion ends"
        self._require(self.depth < self.limit, "depth", too_deep, on_fault)
        with when(self.depth == self.room):
            self.room.store(2 * self.room + _FIRST_FRAMES)
            larger = raw.extern("realloc", self.start, self.room * self.size)
            self._require(larger != 0, "frames", f"out of memory for the calls of {self.name}", on_fault)
            self.start.store(larger)
        self._copy(is_saving=True)
        self.depth.store(self.depth + 1)

    def pop(self) -> None:
        self.depth.store(self.depth - 1)
        self._copy(is_saving=False)


class Recursion:
    """One function of scalars, at one place where it is entered."""

    def __init__(self, name: str, parameters: Sequence[DataType], results: Sequence[DataType]) -> None:
        self.program, self.name = active(), name
        self.inputs, self.outputs = list(map(_zeroed, parameters)), list(map(_zeroed, results))

    def _pass(self, places: list[Local], values: Sequence[Scalar]) -> None:
        for place, value in zip(places, values, strict=True):
            place.store(value)

    def _results(self) -> list[Scalar]:
        # The body has run in between, so nothing is known of any variable.
        self.program.epoch += 1
        return [output.read() for output in self.outputs]

    def call(self, arguments: Sequence[Scalar]) -> list[Scalar]:
        """From inside its own body."""
        self._pass(self.inputs, arguments)
        self.program.region.operations.append((CALL, -1, (), self, self.program.site))
        self.program.changed[None] = self.program.clock = self.program.clock + 1
        return self._results()

    def run(self, arguments: Sequence[Scalar], body: Callable[[list[Scalar]], list[Scalar]]) -> list[Scalar]:
        program, site, resume = self.program, self.program.site, _zeroed(i64)
        self._pass(self.inputs, arguments)
        with program.inside(Region(program.region, is_loop=True)) as traced:
            self._pass(self.outputs, body([given.read() for given in self.inputs]))
        finished, repeat, calling = (program.new_label() for _ in range(3))
        resumable = Resumable(traced.operations, self, resume, calling)
        resumable.declare_frame()
        frames = _Frames(self.name, [resume.variable.number, *resumable.frame])
        # After a fault, the other iterations of a parallel loop must not each run to the limit.
        with when(raw.load(i64, context(), "monotonic") == 0), labelled("while", finished):
            with labelled("block", repeat):
                with labelled("block", calling):
                    resumable.write(resumable.pieces)
                    program.site = site
                    with when(frames.depth == 0):
                        leave(finished)
                    frames.pop()
                    leave(repeat)
                frames.push(on_fault=finished)
                resume.store(0)
        program.epoch += 1
        raw.extern("free", frames.start)
        return self._results()
