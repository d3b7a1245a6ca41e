"""`s = s + v` and its kin, on a variable that the iterations of a parallel loop share, are atomic updates.

They are found in the traced operations, so the spelling does not matter: `v + s`, `s - a + b`, `max(s, v)`, a
func that adds, or a sum that passes through another variable. Each term becomes one update, in the order
written, so that one thread alone computes what was written. A variable that may widen hears of such an
update in any loop.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sparsefield.dtypes import BY_NAME, promote, u1
from sparsefield.tracing.program import Region, Traced, active, bodies_of, nested
from sparsefield.values.control import branch, when
from sparsefield.values.locals import Indexed, Local, converted
from sparsefield.values.scalar import Scalar, assign, dtype_of, typed

# Updates of one family may be made in any order.
_FAMILIES = {"add": "add", "sub": "add"} | {code: code for code in ("mul", "min", "max", "and", "or", "xor")}
Place = Local | Indexed
Terms = list[tuple[str, Scalar]]


class Update(NamedTuple):
    """A read of a variable, and what is combined with it in turn."""

    start: Scalar
    terms: Terms


def _backwards(region: Region) -> Iterator[Traced]:
    """What has been traced in this round of the innermost loop, latest first."""
    yield from reversed(region.operations)
    while region is not region.loop and region.parent is not None:
        inner, region = region.operations, region.parent
        for operation in reversed(region.operations):
            if not any(body is inner for body in bodies_of(operation)):
                yield operation


def _entry(place: Place) -> tuple[int, int | None]:
    return place.variable.number, place.position if isinstance(place, Local) else None


class _History:
    """How recent values were made, and which are reads that nothing has overwritten since."""

    def __init__(self, places: list[Place]) -> None:
        self.types = active().types
        self.made: dict[int, Traced] = {}
        self.reads: dict[tuple[int, int | None], list[int]] = {_entry(place): [] for place in places}
        waiting = set(self.reads)
        earliest = min(place.variable.first_reads[_entry(place)[1]] for place in places)
        for operation in _backwards(active().region):
            code, result, _, attribute, _ = self.made[operation[1]] = operation
            if code in ("get", "get_at") and attribute in waiting:
                self.reads[attribute].append(result)
            for code, _, _, attribute, _ in nested([operation]):
                if code == "set":
                    waiting -= {attribute, (attribute[0], None)}
                elif code in ("set_at", "update_at"):
                    waiting = {entry for entry in waiting if entry[0] != attribute[0]}
            if not waiting or result == earliest:
                break

    def scalar(self, value: int) -> Scalar:
        return Scalar(value, BY_NAME[self.types[value]])

    def update(self, place: Place, value: Any) -> Update | None:
        """How `value` comes from what `place` holds, if by one family of operations."""
        if not isinstance(value, Scalar) or value.id not in self.made:
            return None
        code, _, operands, _, _ = self.made[value.id]
        uncast = operands[0] if code == "cast" and value.dtype is place.dtype else value.id
        return self._chain(uncast, self.reads[_entry(place)], None, set())

    def _chain(self, value: int, reads: list[int], family: str | None, seen: set[int]) -> Update | None:
        if value in reads:
            return Update(self.scalar(value), [])
        if value in seen or value not in self.made:
            return None
        seen.add(value)
        code, _, operands, _, _ = self.made[value]
        if code == "cast":
            before, after = self.scalar(operands[0]).dtype, self.scalar(value).dtype
            return self._chain(operands[0], reads, family, seen) if promote(before, after) is after else None
        if code not in _FAMILIES or family not in (None, _FAMILIES[code]):
            return None
        for running, term in [operands] if code == "sub" else [operands, operands[::-1]]:
            if found := self._chain(running, reads, _FAMILIES[code], seen):
                return Update(found.start, [*found.terms, (code, self.scalar(term))])
        return None


def _in_own_type(place: Place, value: Scalar, update: Update) -> Terms | None:
    """The terms in the type of the variable, or None where no such terms have the same effect."""
    dtype, family = place.dtype, _FAMILIES[update.terms[0][0]]
    others = {term.dtype for _, term in update.terms} - {dtype}
    is_exact = family not in ("min", "max") and dtype is not u1 and not any(t.is_float for t in others)
    if not others or dtype.is_float or is_exact:
        return [(code, typed(term, dtype)) for code, term in update.terms]
    if family == "add" and dtype is not u1:
        return [(family, converted(value, dtype) - update.start)]
    if family in ("min", "max") and all(other.is_float or other.is_signed for other in others):
        return [(family, converted(value, dtype))]
    return None


def _combine(place: Place, terms: Terms) -> None:
    for code, term in terms:
        place.atomic(code, term)


def _store_shared(place: Place, value: Any, update: Update | None, history: _History) -> None:
    reads = history.reads[_entry(place)]
    terms = _in_own_type(place, value, update) if update and update.terms else None
    if terms and isinstance(place, Local):
        _combine(place, terms)
    elif terms and update and isinstance(place, Indexed):
        arms = branch(history.scalar(history.made[update.start.id][2][0]) == place.arguments[0])
        with active().inside(arms[0]):
            _combine(place, terms)
        with active().inside(arms[1]):
            place.store(value)
    elif reads and isinstance(place, Local) and not place.dtype.is_float:
        # `found = found or test` must not write back what it read, over another thread's change.
        value = converted(value, place.dtype)
        with when(value != history.scalar(reads[0])):
            place.store(value)
    else:
        place.store(value)


def _may_be_update(target: Any, value: Any) -> bool:
    """Whether it matters if this is one: the variable is shared, or may widen."""
    if not isinstance(target, Place) or _entry(target)[1] not in target.variable.first_reads:
        return False
    return target.variable.is_shared or (bool(target.variable.widen) and dtype_of(value) is not target.dtype)


def store_all(targets: Sequence[Any], values: Sequence[Any]) -> None:
    """Assign values that have been read, one to each variable or cell."""
    pairs = list(zip(targets, values, strict=True))
    places = {id(target): target for target, value in pairs if _may_be_update(target, value)}
    history = _History(list(places.values())) if places and not active().is_routine else None
    for target, value in pairs:
        update = history.update(target, value) if history and id(target) in places else None
        if update and update.terms:
            target.admit(update.terms[-1][0], value)
        if history and id(target) in places and target.variable.is_shared:
            _store_shared(target, value, update, history)
        else:
            assign(target, value)
