"""`s = s + v` and its kin, on a variable that the iterations of a parallel loop share, are atomic updates.

They are found in the traced operations, so the spelling does not matter: `v + s`, `s - a + b`, `max(s, v)`, a
func that adds, or a sum that passes through another variable. Each term becomes one update, in the order
written, so that one thread alone computes what was written.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from sparsefield.dtypes import BY_NAME, promote
from sparsefield.tracing.program import Region, Traced, active, bodies_of, nested
from sparsefield.values.control import branch, when
from sparsefield.values.locals import Indexed, Local, converted
from sparsefield.values.scalar import Scalar, assign

# Updates of one family may be made in any order.
_FAMILIES = {"add": "add", "sub": "add"} | {code: code for code in ("mul", "min", "max", "and", "or", "xor")}
Place = Local | Indexed
Terms = list[tuple[str, int]]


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

    def update(self, place: Place, value: Any) -> tuple[int, Terms] | None:
        """The read of `place` that `value` starts from, and what is combined with it."""
        if not isinstance(value, Scalar) or value.id not in self.made:
            return None
        found = self._chain(value.id, self.reads[_entry(place)], None, set())
        is_inexact = value.dtype.is_float and not place.dtype.is_float
        return None if found and is_inexact and any(code == "mul" for code, _ in found[1]) else found

    def _chain(self, value: int, reads: list[int], family: str | None, seen: set[int]) -> Any:
        if value in reads:
            return value, []
        if value in seen or value not in self.made:
            return None
        seen.add(value)
        code, _, operands, _, _ = self.made[value]
        if code == "cast":
            before, after = self.scalar(operands[0]).dtype, self.scalar(value).dtype
            is_wider = promote(before, after) is after
            return self._chain(operands[0], reads, family, seen) if is_wider or not family else None
        if code not in _FAMILIES or family not in (None, _FAMILIES[code]):
            return None
        for running, term in [operands] if code == "sub" else [operands, operands[::-1]]:
            if found := self._chain(running, reads, _FAMILIES[code], seen):
                return found[0], [*found[1], (code, term)]
        return None


def _combine(place: Place, terms: Terms, history: _History) -> None:
    for code, term in terms:
        place.atomic(code, history.scalar(term))


def _store(place: Place, value: Any, update: tuple[int, Terms] | None, history: _History) -> None:
    reads = history.reads[_entry(place)]
    if update and isinstance(place, Local):
        _combine(place, update[1], history)
    elif update and isinstance(place, Indexed):
        arms = branch(history.scalar(history.made[update[0]][2][0]) == place.arguments[0])
        with active().inside(arms[0]):
            _combine(place, update[1], history)
        with active().inside(arms[1]):
            place.store(value)
    elif reads and isinstance(place, Local) and not place.dtype.is_float:
        # `found = found or test` must not write back what it read, over another thread's change.
        value = converted(value, place.dtype)
        with when(value != history.scalar(reads[0])):
            place.store(value)
    else:
        place.store(value)


def store_all(targets: Sequence[Any], values: Sequence[Any]) -> None:
    """Assign values that have been read, one to each variable or cell."""
    places = [target for target in targets if isinstance(target, Place) and target.variable.is_shared]
    shared = {id(place): place for place in places if _entry(place)[1] in place.variable.first_reads}
    if not shared or active().is_routine:
        for target, value in zip(targets, values, strict=True):
            assign(target, value)
        return
    history = _History(list(shared.values()))
    for target, value in zip(targets, values, strict=True):
        if id(target) in shared:
            _store(target, value, history.update(target, value), history)
        else:
            assign(target, value)
