"""A program that is ready to run: its code, its frame, and the trees that it captured."""

from __future__ import annotations

import itertools
import struct
import weakref
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sparsefield.runtime.arguments import Call, word_format
from sparsefield.tracing.buffers import Buffer, overlap_groups
from sparsefield.tracing.context import SUBJECT_BITS
from sparsefield.tracing.program import HEADER_WORDS, Program, nested
from sparsefield.values.types import rebuild

_numbers = itertools.count(1)


def _unflatten(outline: Any, scalars: Iterator[Any]) -> Any:
    if isinstance(outline, tuple):
        return tuple(_unflatten(part, scalars) for part in outline)
    return rebuild(outline, scalars)


def settle_operands(program: Program) -> None:
    """Group the operands by the storage that they share, and refuse writes to read-only arrays."""
    program.groups = overlap_groups([getattr(owner, "span", None) for owner in program.owners])
    for operand, owner in enumerate(program.owners):
        if isinstance(owner, Buffer) and operand in program.written and not owner.is_writable:
            if not program.is_routine:
                raise ValueError(f"{program.name} writes to {owner.name}, which is read-only; pass a copy")
        is_elsewhere = isinstance(owner, Buffer) and owner.on_device and not program.on_device
        if is_elsewhere:
            raise TypeError(f"{owner.name} is on the GPU; call sf.init(arch=sf.cuda), or pass a NumPy array")


def _as_compiled(program: Program) -> Program:
    if not (program.is_users and (program.settings.debug or program.settings.trap_nan)):
        return program
    from sparsefield.instruments import instrumented

    return instrumented(program)


class Launch:
    """The back end's `prepare` adds what it needs. On a device that binds each stage's function."""

    overflow: np.ndarray
    device_frame: Any
    # What `ad` has found out about the program.
    model: Any = None
    functions: list[Any]

    def __init__(
        self, program: Program, call: Call, backend: Any, is_upkeep: bool, followed: Sequence[object] = ()
    ) -> None:
        self.program, self.backend, self.is_upkeep = program, backend, is_upkeep
        self.is_numbered = not program.is_routine
        settle_operands(program)
        self.entry, functions = backend.code_for(_as_compiled(program))
        self.number = next(_numbers)
        self.written = [program.owners.index(buffer) in program.written for buffer in call.buffers]
        # What is itself the key of this launch must not be kept alive by it.
        keys = set(map(id, (*call.identities, *followed)))
        self.owners: list[Any] = [
            None if owner in call.buffers else weakref.proxy(owner) if id(owner) in keys else owner
            for owner in program.owners
        ]
        self.trees = [o for o, about in zip(self.owners, program.operands, strict=True) if about[0] == "tree"]
        # What the kernel captures, and which of that its arrays overlapped when it was compiled.
        captured_owners = [owner for owner in program.owners if owner not in call.buffers]
        self.spans = [owner.span for owner in captured_owners if hasattr(owner, "span")]
        self.overlaps = self.overlaps_in(call)
        self.may_run_long = program.labels > 0 and not (program.is_routine or self.entry["is_brief"])
        program.owners = []
        self.stages = [(stage, functions.get(stage[1])) for stage in self.entry["stages"]]
        for stage in self.entry["stages"]:
            if stage[0] == "list":
                self.owners[stage[1]].prepare_listing(stage[2])
        self.frame = np.zeros(self.entry["frame_words"], np.int64)
        backend.prepare(self)
        self.frame[:HEADER_WORDS] = backend.context, 0, self.number << SUBJECT_BITS
        for word, value in program.captured:
            self.frame[word] = value
        self.memory = self.frame.data
        # Tracing a template may capture words of its own, which then lie among those of the arguments.
        captured = dict(program.captured)
        self.places = [word for word in range(HEADER_WORDS, program.words) if word not in captured]
        last = max(self.places[: len(call.formats)], default=0)
        self.among = [(word, captured[word]) for word in range(HEADER_WORDS, last) if word in captured]
        self.layout = struct.Struct("=" + self.spelled(call.formats))
        self.pack = self.layout.pack_into
        self.unpack: Any = (
            program.result and struct.Struct("=" + "".join(map(word_format, program.result[1]))).unpack_from
        )
        self.collected = [self.owners[stage[1]] for stage in self.entry["stages"] if stage[0] == "collect"]
        self.has_aftermath = bool(self.collected or self.unpack)
        self.calls = 0
        self.record: Any = None

    def spelled(self, formats: Sequence[str]) -> str:
        """For `struct`: the arguments' words in these formats, and gaps for captured words among them."""
        placed = dict(zip(self.places, formats, strict=False))
        return "".join(placed.get(word, "8x") for word in range(HEADER_WORDS, max(placed, default=0) + 1))

    @cached_property
    def deactivates(self) -> bool:
        return any(operation[0] == "deactivate" for operation in nested(self.program.top.operations))

    def overlaps_in(self, call: Call) -> tuple[tuple[int, int], ...]:
        """The pairs of an array argument and a captured thing that share storage."""
        return tuple(
            (position, number)
            for position, (low, high) in enumerate(buffer.span for buffer in call.buffers)
            for number, (start, end) in enumerate(self.spans)
            if low < end and start < high
        )

    def run(self, words: list[Any]) -> Any:
        backend, owners = self.backend, self.owners
        for tree in self.trees:
            if tree.needs_attention:
                tree.check()
                tree.collect()
        self.pack(self.memory, 8 * HEADER_WORDS, *words)
        for word, value in self.among:
            self.memory[word] = value
        if self.is_numbered:
            self.memory[1] = next(backend.launches)
        for stage, function in self.stages:
            if function is not None:
                for operand in stage[2]:
                    owners[operand].listed.clear()
                backend.run(self, function, stage)
            elif stage[0] == "collect":
                owners[stage[1]].collect()
            else:
                tree = owners[stage[1]]
                tree.list_active(tree.layout.levels[stage[2]], (self.number << SUBJECT_BITS) + stage[3])
        return self._result() if self.unpack else None

    def aftermath(self) -> Any:
        """What is left to Python after native code has run the stages."""
        for tree in self.collected:
            tree.trim_if_due()
        return self._result() if self.unpack else None

    def _result(self) -> Any:
        scalars, outline = (
            self.unpack(self.backend.results(self), 8 * self.program.words),
            self.program.result[0],
        )
        return scalars[0] if type(outline) is int else _unflatten(outline, iter(scalars))
