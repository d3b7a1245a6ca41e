"""List the candidates of a search through neighbouring cells first, and then work on the list.

A cell has too few members to fill vectors, and most are too far away, so the work would run for one lane or
two. A candidate is the innermost loop's counter, or an index that it loads. Where the work is heavy or must
run lane by lane, a sieve first drops those that are too far.

Sound where the work depends on the nest only through the candidate, and the rest of the nest only finds
candidates, from cells and variables that the work leaves alone. The work keeps its order. If the list
overflows, a plain copy of the nest runs instead, so finding must do no harm when it is done twice. That copy
also runs while the latest searches have met too few candidates to repay a list.
"""

from __future__ import annotations

from itertools import islice

from sparsefield.dtypes import i32, i64, u1
from sparsefield.numba_ext.ir.effects import effects_of, summarise
from sparsefield.numba_ext.ir.forms import form_of
from sparsefield.numba_ext.ir.lanes import is_fallback, is_narrow, main_path
from sparsefield.numba_ext.ir.statements import Region, Slot, Statement, Value, Writer, constant, walk
from sparsefield.numba_ext.passes.common.cloning import choice_of, copy_with_ranges
from sparsefield.numba_ext.passes.costs import table
from sparsefield.numba_ext.passes.costs.trips import ONCE, ancestry, has_loaded_end
from sparsefield.numba_ext.passes.costs.work import scalar_cost
from sparsefield.numba_ext.passes.lanes.sieves import Sieve
from sparsefield.numba_ext.passes.lanes.variables import Variables
from sparsefield.numba_ext.passes.lanes.work_lists import REPEATABLE, WorkList, needed_by
from sparsefield.numba_ext.passes.normal.dead_code import remove_dead_code
from sparsefield.tracing.operations import LOOPS, PURE
from sparsefield.tracing.program import SHARE_LOOP

_NEAR, _MEMORY = 8, 3
_FINDING = REPEATABLE | set("lookup length is_active check get set if block leave for".split())


def _enough() -> Value:
    return constant(table.FEWEST_CANDIDATES << _MEMORY)


def _is_over_candidates(loop: Statement) -> bool:
    """Whether its length is loaded, and can be taken without wrapping."""
    if loop.code != "for" or loop.args[2].constant != 1:
        return False
    return has_loaded_end(loop) and max(-loop.args[0].low, loop.args[1].high) < 1 << 60


def _is_over_chunks(loop: Statement) -> bool:
    return getattr(loop.args[0].source, "code", "") == "chunk"


def _member(loop: Statement) -> Value | None:
    """The index that a loop starts by loading from consecutive cells, and then gathers through."""
    first = next((s for s in loop.bodies[0] if s.code not in PURE and s.code != "check"), None)
    if first is None or first.code != "load" or first.result.dtype is not i32:
        return None
    loads = [s for s in walk(loop.bodies[0]) if s.code == "load"]
    is_gathered = any(first in islice(ancestry(load.args[1]), _NEAR) for load in loads)
    return first.result if is_gathered and (loop.result, 4) in form_of(first.args[1])[0] else None


def _sieve_for(work: list[Statement]) -> Sieve | None:
    sieve = Sieve(work)
    is_slow = bool(effects_of(sieve.work).writes) or scalar_cost(sieve.work, {}) >= table.SIEVED_WORK
    return sieve if sieve.work and is_slow else None


class _Search:
    """`path` is the statements that hold `loop`, from `top` inwards. `work` is the end of the loop's body."""

    def __init__(self, top: Statement, loop: Statement, key: Value) -> None:
        self.top, self.loop, self.key, body = top, loop, key, loop.bodies[0]
        self.work = body[0 if key is loop.result else body.index(key.source) + 1 :]
        self.path = [s for s, _ in main_path([top]) if s.bodies and s is not loop and loop in walk([s])]
        checked = {statement: statement.bodies[1] for statement in self.path if statement.has_fallback}
        self.choices = {c: arm[0] if [s.code for s in arm] == ["for"] else None for c, arm in checked.items()}

    def is_separable(self) -> bool:
        nest, effects = self.top.effects, effects_of(self.work)
        if (
            nest.leaves
            or nest.activates
            or nest.deactivates
            or nest.fenced
            or nest.is_opaque
            or effects.leaves
        ):
            return False
        theirs = set(walk(self.work + [s for choice in self.choices for s in choice.bodies[1]]))
        rest = [statement for statement in walk([self.top]) if statement not in theirs]
        if any(
            s.code not in _FINDING or (s.code == "load" and s.access.space in effects.writes) for s in rest
        ):
            return False
        used, own = ({s.slot for s in part if s.code in ("get", "set")} for part in (walk(self.work), rest))
        found_with, variables = {s.slot for s in rest if s.code == "set"}, Variables([self.top])
        is_harmless = not any(variables.is_carried(slot, None) for slot in found_with)
        return is_harmless and used.isdisjoint(found_with) and own.isdisjoint(effects.sets)

    def _fill(self, found: WorkList, sieve: Sieve | None) -> None:
        """Make the nest list its candidates, and give up wherever there is no room or a check is needed."""
        loop, body = self.loop, self.loop.bodies[0]
        body[len(body) - len(self.work) :] = _listing(found, self.key, sieve)
        for choice, only_loop in self.choices.items():
            choice.bodies[1][:] = found.overflow(only_loop)
        home, guard = next(inner for inner in self.path[-1].bodies if loop in inner), Writer([], loop.site)
        choice = choice_of(found.has_room(guard, loop), [loop], found.overflow())
        home[home.index(loop) : home.index(loop) + 1] = [*guard.out, choice]

    def _plain(self) -> Statement:
        """A copy of the nest in which a cell's few members keep their checks, which cost less than a test."""
        plain = copy_with_ranges(self.top, {})
        for body in [body for statement in walk([plain]) for body in statement.bodies]:
            for choice in [s for s in body if s.has_fallback and any(map(_is_over_candidates, s.bodies[1]))]:
                body[body.index(choice) : body.index(choice) + 1] = choice.bodies[1]
        return plain

    def _count_into(self, met: Slot) -> None:
        for body in [body for statement in walk([self.top]) for body in statement.bodies]:
            for loop in [statement for statement in body if _is_over_candidates(statement)]:
                write = Writer([], loop.site)
                write.set(
                    met, write.emit("add", i64, write.get(met), write.emit("sub", i64, *loop.args[1::-1]))
                )
                body[body.index(loop) : body.index(loop)] = write.out

    def rewritten(self, again: list[Statement], sieve: Sieve | None, met: Slot) -> list[Statement]:
        """`again` is what the work needs of the nest. `met` is a fading sum of the candidates of searches."""
        self._count_into(met)
        loop, key, plain = self.loop, self.key, self._plain()
        found = last = WorkList(loop.site)
        later = []
        if sieve and key is not loop.result:
            # Members are sifted once they are all in one list.
            last = WorkList(loop.site)
            later = [*last.opening, *found.worked_on(key, again + _listing(last, key, sieve))]
        later += last.worked_on(key, again + (sieve.rest if sieve else self.work))
        later[-1].independence = loop.independence and loop.independence._replace(apart=frozenset(), keys={})
        self._fill(found, sieve if last is found else None)
        writer = Writer([*found.opening], loop.site)
        lately = writer.get(met)
        writer.set(met, writer.emit("sub", i64, lately, writer.emit("shr", i64, lately, constant(_MEMORY))))
        are_many = writer.emit("ge", u1, lately, _enough())
        writer.out.append(choice_of(are_many, [self.top], found.overflow()))
        fits = found.fits(writer)
        return [*writer.out, choice_of(fits, later, [plain])]


def _listing(found: WorkList, key: Value, sieve: Sieve | None) -> list[Statement]:
    if sieve is None:
        return [found.enlist(key)]
    sieve.passed.append(found.enlist(key))
    return sieve.statements


def _rewritten(region: Region, top: Statement, met: Slot) -> list[Statement] | None:
    loops = [s for s, _ in main_path(top.bodies[0]) if _is_over_candidates(s)]
    loops = [loop for loop in loops if not any(map(_is_over_candidates, walk(loop.bodies[0])))]
    nest = list(islice(walk([top]), table.COPIED_SIZE)) if len(loops) == 1 else []
    if not 0 < len(nest) < table.COPIED_SIZE:
        return None
    loop = loops[0]
    for key in filter(None, [_member(loop), loop.result if all(map(is_narrow, loop.args[:2])) else None]):
        search = _Search(top, loop, key)
        again, sieve = needed_by(search.work, nest, key), _sieve_for(search.work)
        if again is not None and (sieve or key is not loop.result) and search.is_separable():
            region.note(loop, "the candidates of all these cells are listed first, and worked on together")
            if sieve:
                region.note(sieve.work[0], "only the candidates that get this far are worked on")
            return search.rewritten(again, sieve, met)
    return None


def _visit(region: Region, body: list[Statement]) -> list[Statement]:
    """Gives what must run once before the loop round this body."""
    openings = []
    for top in [statement for statement in body if statement.bodies]:
        is_nest = top.code == "for" and top.label != SHARE_LOOP and top.turns is not ONCE
        met = Slot(i64)
        if is_nest and not _is_over_chunks(top) and (replacement := _rewritten(region, top, met)):
            body[body.index(top) : body.index(top) + 1] = replacement
            openings.append(Statement("set", None, [_enough()], met, top.site))
            continue
        for arm, inner in enumerate(top.bodies):
            wanted = [] if is_fallback(top, arm) else _visit(region, inner)
            if top.code in ("if", "block"):
                openings += wanted
            elif top.code in LOOPS:
                body[body.index(top) : body.index(top)] = wanted
            else:
                inner[:0] = wanted
    return openings


def list_candidates(region: Region) -> None:
    if region.vector_bits and any(
        _is_over_candidates(s) for s, is_inner in main_path(region.body) if is_inner
    ):
        summarise(region.body)
        region.body[:0] = _visit(region, region.body)
        remove_dead_code(region)
