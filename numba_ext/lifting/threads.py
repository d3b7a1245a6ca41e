"""Running a lifted `prange` on Numba's own threads: one equal part each, with a frame of its own.

The parts' reductions are combined in order, so a given number of threads always gives the same bits.
"""

from __future__ import annotations

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types

from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.statements import Statement
from sparsefield.numba_ext.passes.normal.dead_code import live_values
from sparsefield.numba_ext.types.calling import Frame
from sparsefield.numba_ext.types.emitter import WORD, Emitter
from sparsefield.numba_ext.types.frame import PART, PARTS, STATUS, Exit
from sparsefield.numba_ext.types.lowering import Lowered
from sparsefield.tracing.operations import ACCESSES

_POINTER = cgutils.voidptr_t
# No two threads' frames share a cache line.
_GAP = 16


def place_fences(body: list[Statement]) -> None:
    """Any nest may be running on several threads, so an atomic whose result is used may be a lock."""
    accesses, live = [s for s in walk(body) if s.code in ACCESSES], live_values(body)
    locks = {s.access.space for s in accesses if s.code == "atomic" and s.result in live}
    spaces = frozenset(access.access.space for access in accesses)
    for inner in [inner for statement in walk(body) for inner in statement.bodies] if locks else ():
        for access in [s for s in inner if s.code in ("atomic", "store") and s.access.space in locks]:
            at = inner.index(access)
            before, after = (Statement("fence", None, [], spaces, access.site) for _ in range(2))
            inner[at : at + 1] = before, access, after


def _worker(code: Emitter, lowered: Lowered) -> Any:
    """In the form of a ufunc's inner loop, over one array of frames."""
    module, words = code.builder.module, WORD.as_pointer()
    name = module.get_unique_name(lowered.name) + ".prange"
    worker = ir.Function(module, ir.FunctionType(ir.VoidType(), [words, words, words, _POINTER]), name)
    worker.linkage, builder = "internal", ir.IRBuilder(worker.append_basic_block())
    first, count, step = map(builder.load, worker.args[:3])
    with cgutils.for_range(builder, count) as loop:
        address = builder.inttoptr(builder.add(first, builder.mul(loop.index, step)), words)
        Frame(Emitter(code.context, builder), lowered, address).run()
    builder.ret_void()
    return worker


def _combined(builder: Any, operator: str, kind: Any, a: Any, b: Any) -> Any:
    is_float = isinstance(kind, types.Float)
    if operator in ("add", "mul"):
        return getattr(builder, "f" * is_float + operator)(a, b)
    compare = (
        builder.fcmp_ordered if is_float else builder.icmp_signed if kind.signed else builder.icmp_unsigned
    )
    return builder.select(compare("<" if operator == "min" else ">", b, a), b, a)


def _copy(target: Frame, source: Frame) -> None:
    cgutils.memcpy(target.code.builder, target.pointer, source.pointer, WORD(source.region.frame_words))


def _merge(whole: Frame, part: Frame, kinds: list[Any]) -> None:
    """The first part that has raised stands for them all."""
    builder, region = whole.code.builder, whole.region
    (normally,) = (number for number, ending in enumerate(region.endings, 1) if isinstance(ending, Exit))
    with builder.if_then(whole.has_ended_by(normally)):
        with builder.if_else(part.has_ended_by(normally)) as (has_finished, has_raised):
            with has_raised:
                _copy(whole, part)
            with has_finished:
                for (name, word), kind in zip(region.outputs.items(), kinds, strict=True):
                    values = whole.load(word, kind), part.load(word, kind)
                    whole.store(
                        word, _combined(builder, (region.reductions or {})[name], kind, *values), kind
                    )


def _launch(code: Emitter, lowered: Lowered, frames: Any, count: Any, size: Any) -> None:
    builder, python = code.builder, code.context.get_python_api(code.builder)
    arrays = [code.variable(value) for value in (builder.ptrtoint(frames, WORD), count, size)]
    pointers = [builder.bitcast(pointer, _POINTER) for pointer in (_worker(code, lowered), *arrays)]
    lock = python.gil_ensure()
    state = python.save_thread()
    code.extern("numba_parallel_for", ir.VoidType(), *pointers, _POINTER(None), WORD(0), WORD(1), count)
    python.restore_thread(state)
    python.gil_release(lock)


def run_on_threads(frame: Frame, kinds: list[Any]) -> None:
    """Afterwards `frame` is as a serial run would have left it. `kinds` are the types of the outputs."""
    code, builder, stride = frame.code, frame.code.builder, frame.region.frame_words + _GAP
    # This starts the threading layer, whose functions are called below.
    numba.get_num_threads()
    count = code.extern("get_num_threads", WORD)
    memory = code.extern("malloc", _POINTER, builder.mul(count, WORD(8 * stride)))

    def part(number: Any) -> Frame:
        words = builder.bitcast(memory, WORD.as_pointer())
        return Frame(code, frame.lowered, builder.gep(words, [builder.mul(number, WORD(stride))]))

    # Where the user has set a chunk size, Numba's own schedule is what was asked for.
    is_plain = code.is_zero(code.extern("get_parallel_chunksize", WORD))
    with builder.if_then(builder.and_(is_plain, cgutils.is_not_null(builder, memory)), likely=True):
        frame.store(PARTS, count)
        frame.store(STATUS, WORD(0))
        with cgutils.for_range(builder, count) as loop:
            frame.store(PART, loop.index)
            _copy(part(loop.index), frame)
        _launch(code, frame.lowered, memory, count, WORD(8 * stride))
        _copy(frame, part(WORD(0)))
        with cgutils.for_range(builder, count, start=WORD(1)) as loop:
            _merge(frame, part(loop.index), kinds)
    code.extern("free", ir.VoidType(), memory)
