"""Cutting a long list of operations that may each jump out of it.

What follows a jump is read as an arm of an `if`, so a `static` loop with a `break` would nest as deep as it
is long, and every value would pass through each level. Stretches follow one another instead.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence

from sparsefield.ad.transform.graph import LOCATORS
from sparsefield.tracing.program import Traced, bodies_of, nested

_MOST_JUMPS = 4
_ON_VARIABLES = ("get", "set", "get_at", "set_at")


def _needs(operation: Traced) -> Iterator[Hashable]:
    for code, _, arguments, attribute, _ in nested([operation]):
        yield from arguments
        if code == "copy" and type(attribute) is tuple:
            yield from attribute[3]
        elif code in _ON_VARIABLES:
            yield "variable", attribute[0]


def _may_jump(operation: Traced) -> bool:
    return bool(bodies_of(operation)) and any(inner[0] == "leave" for inner in nested([operation]))


def cut(
    operations: list[Traced], arrays: Collection[int]
) -> Iterator[tuple[Sequence[Traced], tuple[int, ...]]]:
    """Each stretch, with the values in it that later ones use. A cell or an array cannot be handed on."""
    jumps = [position for position, operation in enumerate(operations) if _may_jump(operation)]
    if len(jumps) <= 2 * _MOST_JUMPS:
        yield operations, ()
        return
    last = {thing: position for position, operation in enumerate(operations) for thing in _needs(operation)}
    start = position = jumps[0] + 1
    yield operations[:start], ()
    held = 0
    for end in [jump + 1 for jump in jumps[_MOST_JUMPS::_MOST_JUMPS]]:
        for code, result, _, attribute, _ in operations[position:end]:
            if code in LOCATORS or code == "pick":
                held = max(held, last.get(result, 0))
            elif code == "declare" and attribute[0] in arrays:
                held = max(held, last.get(("variable", attribute[0]), 0))
        position = end
        if held < end:
            stretch, start = operations[start:end], end
            yield stretch, tuple(result for _, result, *_ in stretch if last.get(result, 0) >= end)
    yield operations[start:], ()
