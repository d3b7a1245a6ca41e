"""The 64-bit words that a launch passes, and the operands (trees, arrays, builders) made of them."""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import DataType, i64
from sparsefield.tracing.program import CONTEXT, LAUNCH, SITE_BASE, active
from sparsefield.values.scalar import Scalar, emit


def word(number: int, dtype: DataType = i64, limits: tuple[int, int] | None = None) -> Scalar:
    program = active()
    with program.inside(program.prologue):
        return emit("parameter", dtype, attribute=(number, limits))


def next_word(
    dtype: DataType = i64, limits: tuple[int, int] | None = None, captured: int | None = None
) -> Scalar:
    """The next word: the caller passes it at each launch, or it always holds `captured`."""
    program = active()
    if captured is not None:
        program.captured.append((program.words, captured))
    program.words += 1
    return word(program.words - 1, dtype, limits)


def context() -> Scalar:
    return word(CONTEXT)


def sequence() -> Any:
    """A number that grows from each part of a kernel to the next, and from each launch to the next."""
    return word(LAUNCH) * (1 << 20) + active().tasks


def site_of(subject: int) -> Any:
    """What a fault record holds to identify a subject, or a printed line its format."""
    return word(SITE_BASE) + subject


def add_operand(owner: Any, description: tuple[Any, ...]) -> int:
    program = active()
    program.operands.append(description)
    program.owners.append(owner)
    return len(program.operands) - 1


def tree_operand(tree: Any) -> tuple[int, Scalar]:
    """A tree's operand number and its address. However often it arrives, it is one operand."""
    program = active()
    if id(tree) not in program.handles:
        address = next_word(captured=tree.ready().address)
        program.handles[id(tree)] = add_operand(tree, ("tree", tree.layout.signature, address.id)), address
    return program.handles[id(tree)]  # type: ignore[no-any-return]
