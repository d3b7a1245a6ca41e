"""Taking a condition apart."""

from __future__ import annotations

from sparsefield.numba_ext.ir.statements import FALSE, TRUE, Value

OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
# The same comparison with its operands swapped.
MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def negation_of(truth: Value) -> Value | None:
    """The `c` of `not c`."""
    source = truth.source
    is_negation = source is not None and (source.code, source.args[-1:]) in (("xor", [TRUE]), ("eq", [FALSE]))
    return source.args[0] if is_negation else None


def settled_by(condition: Value, holds: bool, most: int) -> list[tuple[Value, bool]]:
    """The parts whose outcomes make up this one. After so many steps the rest are given whole."""
    found, pending = [], [(condition, holds)]
    for _ in range(most):
        if not pending:
            break
        value, holds = pending.pop()
        if value.source and value.source.code == ("and" if holds else "or"):
            pending += [(arg, holds) for arg in value.source.args]
        elif negated := negation_of(value):
            pending.append((negated, not holds))
        else:
            found.append((value, holds))
    return found + pending


def conjuncts(truth: Value) -> list[Value]:
    """The parts that `and` joins, each once."""
    parts, pending, seen = [], [truth], set()
    while pending:
        if (part := pending.pop()) not in seen:
            seen.add(part)
            if part.source is not None and part.source.code == "and":
                pending += part.source.args[::-1]
            else:
                parts.append(part)
    return parts


def is_bounds_test(truth: Value) -> bool:
    return all(part.source is not None and part.source.code == "inside" for part in conjuncts(truth))
