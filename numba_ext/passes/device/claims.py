"""On the device, claim the places of all the triplets that are certain to follow with one counter update.

Sound because each claimed place is filled exactly once: the triplets are under no condition, only inside
loops of constant length, and nothing between the first and the last can jump away. A triplet that is outside
the matrix still fills its place, with a void. Other triplets keep their own claims.
"""

from __future__ import annotations

from collections import defaultdict

from sparsefield.dtypes import i64
from sparsefield.numba_ext.ir.bodies import bodies_in, insert_before, substitute
from sparsefield.numba_ext.ir.effects import may_leave, summarise
from sparsefield.numba_ext.ir.statements import Region, Slot, Statement, Value
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.routines import device_triplets
from sparsefield.routines.triplet_buffers import push_on_device

# A push, the body that it stands in, and how often it runs.
Push = tuple[Statement, list[Statement], int]


def _is_push(statement: Statement) -> bool:
    return statement.code == "call" and statement.callee[0] is push_on_device


def _trips(statement: Statement) -> int:
    """How often all of its body is certain to run. 0 where that is not known."""
    if statement.code not in ("for", "block") or any(map(may_leave, statement.bodies[0])):
        return 0
    ends = [arg.constant for arg in statement.args]
    return 0 if None in ends else len(range(*ends)) if ends else 1


def _certain(statement: Statement, body: list[Statement], times: int) -> list[Push]:
    if _is_push(statement):
        return [(statement, body, times)]
    trips = _trips(statement)
    inner = statement.bodies[0] if trips else []
    return [push for each in inner for push in _certain(each, inner, times * trips)]


def _merge(region: Region, body: list[Statement], first: Statement, pushes: list[Push]) -> None:
    count, builder, cursor = sum(times for _, _, times in pushes), pushes[0][0].args[0], Slot(i64)
    if count < 2:
        return
    region.note(pushes[0][0], f"{count} triplets take one update of the builder's counter")
    opening = Writer([], first.site)
    claimed = opening.emit(
        "call", i64, builder, attribute=(device_triplets.claim, device_triplets.Count(count))
    )
    opening.set(cursor, claimed)
    insert_before(body, first, opening.out)
    for push, home, _ in pushes:
        writer, routine = Writer([], push.site), (device_triplets.put, push.callee[1])
        place = writer.get(cursor)
        after = writer.emit("call", i64, builder, place, *push.args[1:], attribute=routine)
        writer.set(cursor, after)
        substitute(home, push, writer.out)


def _merge_in(region: Region, body: list[Statement]) -> None:
    stretch = 0
    firsts: dict[tuple[int, Value], Statement] = {}
    groups: dict[tuple[int, Value], list[Push]] = defaultdict(list)
    for statement in body:
        for push in _certain(statement, body, 1):
            firsts.setdefault((stretch, push[0].args[0]), statement)
            groups[stretch, push[0].args[0]].append(push)
        stretch += may_leave(statement)
    for key, pushes in groups.items():
        _merge(region, body, firsts[key], pushes)


def merge_claims(region: Region) -> None:
    summarise(region.body)
    for body in [region.body, *bodies_in(region.body)]:
        _merge_in(region, body)
