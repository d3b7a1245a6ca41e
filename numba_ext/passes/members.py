"""Copy the members of the neighbouring cells into one list first, and then work on that.

A cell has too few members to fill vectors, and a processor cannot guess how many. Sound where the work
depends on the nest only through the member, and the rest of the nest only finds members, from cells and
variables that the work leaves alone. The work keeps its order. If the list overflows, a plain copy of the
nest runs instead, so finding must do no harm when it is done twice.
"""

from __future__ import annotations

from itertools import islice

from sparsefield.dtypes import i32, i64, u1
from sparsefield.numba_ext.ir.effects import effects_of, form_of, summarise
from sparsefield.numba_ext.ir.lanes import is_fallback, main_path
from sparsefield.numba_ext.ir.statements import TRUE, Region, Statement, Value, Writer, constant, walk
from sparsefield.numba_ext.passes.cloning import copy_with_ranges
from sparsefield.numba_ext.passes.dead_code import remove_dead_code
from sparsefield.numba_ext.passes.lanes.variables import Variables
from sparsefield.numba_ext.passes.version import SIZE_LIMIT, choice_of
from sparsefield.numba_ext.passes.work_lists import REPEATABLE, ROOM, WorkList, is_over_candidates, needed_by
from sparsefield.tracing.operations import PURE
from sparsefield.tracing.program import SHARE_LOOP

_FINDING = REPEATABLE | set("lookup length is_active check prefetch get set if block leave for".split())


def _member(loop: Statement) -> Value | None:
    """The index that a loop starts by loading, from consecutive cells."""
    first = next((s for s in loop.bodies[0] if s.code not in PURE and s.code != "check"), None)
    if first is None or first.code != "load" or first.result.dtype is not i32:
        return None
    return first.result if (loop.result, 4) in form_of(first.args[1])[0] else None


def _path(body: list[Statement], loop: Statement) -> list[Statement]:
    """The statements that hold the loop, outermost first."""
    return [s for s, _ in main_path(body) if s.bodies and s is not loop and loop in walk([s])]


def _are_apart(top: Statement, loop: Statement, work: list[Statement], path: list[Statement]) -> bool:
    copies = [s for choice in path if choice.attribute == "versions" for s in choice.bodies[1]]
    theirs = set(walk(work + copies))
    rest, effects = [s for s in walk([top]) if s not in theirs], effects_of(work)
    changes = top.effects.leaves or top.effects.activates or top.effects.deactivates or top.effects.fenced
    if changes or top.effects.is_opaque or effects.leaves or any(s.code not in _FINDING for s in rest):
        return False
    if any(s.code == "load" and s.attribute.space in effects.writes for s in rest):
        return False
    used, own = ({s.attribute for s in part if s.code in ("get", "set")} for part in (walk(work), rest))
    found_with = {s.attribute for s in rest if s.code == "set"}
    variables = Variables([top])
    if any(variables.is_carried(slot, None) for slot in found_with):
        return False
    return used.isdisjoint(found_with) and own.isdisjoint(effects.sets)


def _overflow(members: WorkList, loop: Statement | None = None) -> list[Statement]:
    """Give the list up, unless there is a `loop` and it would not have run."""
    spoil, writer = (
        Statement("set", None, [constant(ROOM + 1)], members.count, members.site),
        Writer([], members.site),
    )
    writer.emit("if", None, writer.runs(loop) if loop else TRUE)
    writer.out[-1].holding([spoil], [])
    return writer.out


def _listed(
    top: Statement, loop: Statement, key: Value, work: list[Statement], path: list[Statement]
) -> list[Statement]:
    members, plain, writer = WorkList(loop.site), copy_with_ranges(top, {}), Writer([], loop.site)
    for statement in walk([plain]):
        statement.flag = "rolled" if statement.code == "for" else statement.flag
    later, body = members.worked_on(key, work), loop.bodies[0]
    later[-1].independence = loop.independence and loop.independence._replace(apart=frozenset(), keys={})
    body[body.index(key.source) + 1 :] = [members.enlist(key)]
    for choice in [statement for statement in path if statement.attribute == "versions"]:
        checked = choice.bodies[1]
        checked[:] = _overflow(members, checked[0] if [s.code for s in checked] == ["for"] else None)
    home, guard = next(inner for inner in path[-1].bodies if loop in inner), Writer([], loop.site)
    choice = choice_of(members.has_room(guard, loop), [loop], _overflow(members))
    home[home.index(loop) : home.index(loop) + 1] = [*guard.out, choice]
    fits = writer.emit("le", u1, writer.emit("get", i64, attribute=members.count), constant(ROOM))
    return [*members.opening, top, *writer.out, choice_of(fits, later, [plain])]


def _rewritten(region: Region, top: Statement) -> list[Statement] | None:
    loops = [s for s, _ in main_path(top.bodies[0]) if is_over_candidates(s) and _member(s)]
    nest = list(islice(walk([top]), SIZE_LIMIT)) if len(loops) == 1 else []
    if not 0 < len(nest) < SIZE_LIMIT or not (key := _member(loop := loops[0])):
        return None
    work, path = loop.bodies[0][loop.bodies[0].index(key.source) + 1 :], _path([top], loop)
    is_gathering = any(s.code == "load" and key in dict(form_of(s.args[1])[0]) for s in walk(work))
    again = needed_by(work, nest, key) if is_gathering else None
    if again is None or not _are_apart(top, loop, work, path):
        return None
    region.note(loop, "the members of all these cells are listed first, and worked on together")
    return _listed(top, loop, key, again + work, path)


def _visit(region: Region, body: list[Statement]) -> None:
    for top in [statement for statement in body if statement.bodies]:
        is_nest = top.code == "for" and top.attribute != SHARE_LOOP and not _is_over_chunks(top)
        if is_nest and (replacement := _rewritten(region, top)):
            body[body.index(top) : body.index(top) + 1] = replacement
            continue
        for arm, inner in enumerate(top.bodies):
            if not is_fallback(top, arm):
                _visit(region, inner)


def _is_over_chunks(loop: Statement) -> bool:
    """One list is long enough as it is."""
    return getattr(loop.args[0].source, "code", "") == "chunk"


def list_members(region: Region) -> None:
    if region.vector_bits and any(is_over_candidates(s) and _member(s) for s, _ in main_path(region.body)):
        summarise(region.body)
        _visit(region, region.body)
        remove_dead_code(region)
