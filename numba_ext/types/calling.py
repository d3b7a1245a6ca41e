"""Running a region from Numba's code: filling its frame, raising what it found, and reading its results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from numba.core import callconv, cgutils, types

from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.types import routines
from sparsefield.numba_ext.types.emitter import WORD, Emitter, Words
from sparsefield.numba_ext.types.frame import FAULTED, STATUS, Failure, Passed
from sparsefield.numba_ext.types.handles import Handle, is_empty, leaf_types
from sparsefield.numba_ext.types.lowering import CODE, EXCEPTION, Lowered
from sparsefield.tracing.program import CONTEXT, SITE_BASE

# These may run out of memory, which they record without failing a check.
_ALLOCATING = ("activate", "append", "call")
_SITE = 1


def words_of(code: Emitter, kind: Any, value: Any) -> list[tuple[Any, Any]]:
    """The value and type of each of a variable's words, in the order in which a region receives them."""
    if isinstance(kind, types.BaseTuple) or is_empty(kind):
        return [word for leaf in code.leaves(kind, value) for word in words_of(code, *leaf)]
    if isinstance(kind, Handle):
        return [(word, types.int64) for word in code.words(kind, value)]
    if not isinstance(kind, types.Array):
        return [(value, kind)]
    builder, array = code.builder, code.context.make_array(kind)(code.context, code.builder, value)
    numbers = [builder.ptrtoint(array.data, WORD), *cgutils.unpack_tuple(builder, array.shape)]
    numbers += [] if kind.layout in "CF" else cgutils.unpack_tuple(builder, array.strides)
    return [(number, types.int64) for number in numbers]


class Frame(Words):
    """On the stack, unless it is given an address."""

    def __init__(self, code: Emitter, lowered: Lowered, address: Any = None) -> None:
        self.lowered, self.region = lowered, lowered.region
        super().__init__(code, address or cgutils.alloca_once(code.builder, WORD, self.region.frame_words))

    def fill(self, kinds: Sequence[Any], values: Sequence[Any]) -> None:
        for word in (SITE_BASE, STATUS):
            self.store(word, WORD(0))
        for first, kind, value in zip(self.region.inputs.values(), kinds, values, strict=True):
            for word, part in enumerate(words_of(self.code, kind, value), first):
                self.store(word, *part)

    def run(self) -> None:
        builder, record = self.code.builder, self.code.record()
        self.store(CONTEXT, record.address)
        builder.call(self.lowered.function(self.code), [self.pointer])
        statements = list(walk(self.region.body))
        sizes = [len(s.args) - 1 for s in statements if s.code == "check"]
        if any(statement.code in _ALLOCATING for statement in statements):
            has_faulted = builder.not_(self.code.is_zero(record.load(0)))
        elif sizes:
            has_faulted = self.load(FAULTED, types.boolean)
        else:
            return
        with builder.if_then(has_faulted, likely=False):
            self._report(record, max([2, *sizes]))

    def _report(self, record: Words, size: int) -> None:
        builder, subjects, owner = self.code.builder, self.region.subjects, WORD(0)
        for number, subject in enumerate(subjects):
            is_it = builder.icmp_signed("==", record.load(_SITE), WORD(number))
            owner = builder.select(is_it, self.load(subject.word), owner)
        if self.code.in_prange:
            self.code.call(routines.hand_over, None, record.address, owner)
        else:
            self.code.raise_fault(record, size, owner, tuple((s.noun, s.offset) for s in subjects))

    def has_ended_by(self, number: int) -> Any:
        return self.code.builder.icmp_signed("==", self.load(STATUS), WORD(number))

    def raise_failure(self) -> None:
        builder, convention = self.code.builder, self.code.context.call_conv
        for number, ending in enumerate(self.region.endings, 1):
            if isinstance(ending, Failure):
                with builder.if_then(self.has_ended_by(number), likely=False):
                    convention.return_user_exc(builder, ending.exception, ending.arguments)
            elif isinstance(ending, Passed):
                with builder.if_then(self.has_ended_by(number), likely=False):
                    returned = builder.trunc(self.load(ending.word + CODE), callconv.errcode_t)
                    exception = builder.inttoptr(self.load(ending.word + EXCEPTION), callconv.excinfo_ptr_t)
                    status = convention._get_return_status(builder, returned, exception)
                    convention.return_status_propagate(builder, status)

    def scalars(self, first: int, kind: Any) -> Iterator[Any]:
        leaves = [leaf for leaf in leaf_types(kind) if not is_empty(leaf)]
        return (self.load(word, leaf) for word, leaf in enumerate(leaves, first))
