"""List the candidates of a search through neighbouring cells first, and then work on the list.

A cell has too few members to fill vectors, and most are too far away, so the work would run for one lane or
two. A candidate is the innermost loop's counter, or an index that it loads. Where the work is heavy or must
run lane by lane, a sieve first drops those that are too far.

Sound where the work depends on the nest only through the candidate, and the rest of the nest only finds
candidates, from cells and variables that the work leaves alone. The work keeps its order. If the list
overflows, a plain copy of the nest runs instead, so finding must do no harm when it is done twice.
"""

from __future__ import annotations

from functools import partial
from itertools import islice

from sparsefield.dtypes import i32
from sparsefield.numba_ext.ir.bodies import substitute, walk
from sparsefield.numba_ext.ir.effects import Effects, effects_of, summarise
from sparsefield.numba_ext.ir.forms import form_of
from sparsefield.numba_ext.ir.lanes import is_narrow, main_path
from sparsefield.numba_ext.ir.statements import Region, Statement, Value
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.common.cloning import choice_of, copy_with_ranges
from sparsefield.numba_ext.passes.costs import table
from sparsefield.numba_ext.passes.costs.trips import ONCE, ancestry
from sparsefield.numba_ext.passes.costs.work import scalar_cost
from sparsefield.numba_ext.passes.lanes.sieves import Sieve, sole_test
from sparsefield.numba_ext.passes.lanes.thin_cells import (
    can_switch,
    is_over_candidates,
    is_over_members,
    switched_by_thickness,
)
from sparsefield.numba_ext.passes.lanes.variables import Variables
from sparsefield.numba_ext.passes.lanes.work_lists import REPEATABLE, WorkList, needed_by
from sparsefield.numba_ext.passes.normal.dead_code import remove_dead_code
from sparsefield.tracing.operations import LOOPS, PURE
from sparsefield.tracing.program import SHARE_LOOP

_NEAR = 8
_ASKING = frozenset(("lookup", "length", "is_active"))
_FINDING = REPEATABLE | _ASKING | set("check get set if block leave for".split())


def _sees(finding: Statement, work: Effects) -> bool:
    if finding.code == "load":
        return finding.access.space in work.writes
    return finding.code in _ASKING and finding.node.group in work.activates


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


def _sieve_for(region: Region, loop: Statement, work: list[Statement]) -> Sieve | None:
    summarise(region.body)
    enclosing = [s for s in walk(region.body) if s.code in LOOPS and loop in walk(s.bodies[0])]
    sieve = Sieve(work, effects_of(work).sets - Variables(region.body).shared(loop, enclosing))
    is_slow = bool(effects_of(sieve.work).writes) or scalar_cost(sieve.work, {}) >= table.SIEVED_WORK
    return sieve if sieve.work and is_slow else None


class _Search:
    """`path` is the statements that hold `loop`, from `top` inwards. `work` is the end of `home`.

    That is the loop's body, or that of a test in it which asks about the cell, as for half of one's own.
    """

    def __init__(self, top: Statement, loop: Statement, key: Value) -> None:
        self.top, self.loop, self.key, self.home = top, loop, key, loop.bodies[0]
        self.work = self.home[0 if key is loop.result else self.home.index(key.source) + 1 :]
        while (test := sole_test(self.work)) and needed_by(self.work, list(walk([top])), key) is None:
            self.home = self.work = test.bodies[0]
        self.path = [s for s, _ in main_path([top]) if s.bodies and s is not loop and loop in walk([s])]
        checked = {statement: statement.bodies[1] for statement in self.path if statement.has_fallback}
        self.choices = {c: arm[0] if [s.code for s in arm] == ["for"] else None for c, arm in checked.items()}

    def is_separable(self) -> bool:
        nest, effects = self.top.effects, effects_of(self.work)
        if effects.leaves or nest.leaves or nest.is_wild:
            return False
        theirs = set(walk(self.work + [s for choice in self.choices for s in choice.bodies[1]]))
        rest = [statement for statement in walk([self.top]) if statement not in theirs]
        if any(s.code not in _FINDING or _sees(s, effects) for s in rest):
            return False
        used, own = ({s.slot for s in part if s.code in ("get", "set")} for part in (walk(self.work), rest))
        found_with, variables = {s.slot for s in rest if s.code == "set"}, Variables([self.top])
        is_harmless = not any(variables.is_carried(slot, None) for slot in found_with)
        return is_harmless and used.isdisjoint(found_with) and own.isdisjoint(effects.sets)

    def _fill(self, found: WorkList, sieve: Sieve | None) -> None:
        """Make the nest list its candidates, and give up wherever there is no room or a check is needed."""
        loop, body = self.loop, self.home
        body[len(body) - len(self.work) :] = _listing(found, self.key, sieve)
        for choice, only_loop in self.choices.items():
            choice.bodies[1][:] = found.overflow(only_loop)
        home, guard = next(inner for inner in self.path[-1].bodies if loop in inner), Writer([], loop.site)
        choice = choice_of(found.has_room(guard, loop), [loop], found.overflow())
        substitute(home, loop, [*guard.out, choice])

    def rewritten(self, again: list[Statement], sieve: Sieve | None) -> list[Statement]:
        """`again` is what the work needs of the nest."""
        loop, key, plain = self.loop, self.key, copy_with_ranges(self.top, {})
        found = last = WorkList(loop.site)
        later = []
        if sieve and key is not loop.result:
            # Members are sifted once they are all in one list.
            last = WorkList(loop.site)
            later = [*last.opening, *found.worked_on(key, again + _listing(last, key, sieve))]
        later += last.worked_on(key, again + (sieve.rest if sieve else self.work))
        later[-1].independence = loop.independence and loop.independence._replace(apart=frozenset(), keys={})
        self._fill(found, sieve if last is found else None)
        writer = Writer([*found.opening, self.top], loop.site)
        fits = found.fits(writer)
        return [*writer.out, choice_of(fits, later, [plain])]


def _listing(found: WorkList, key: Value, sieve: Sieve | None) -> list[Statement]:
    if sieve is None:
        return [found.enlist(key)]
    sieve.passed.append(found.enlist(key))
    return sieve.statements


def _search_in(region: Region, top: Statement) -> tuple[_Search, list[Statement], Sieve | None] | None:
    if top.code != "for" or top.label == SHARE_LOOP or top.turns is ONCE or _is_over_chunks(top):
        return None
    loops = [s for s, _ in main_path(top.bodies[0]) if is_over_members(s)]
    nest = list(islice(walk([top]), table.COPIED_SIZE)) if len(loops) == 1 else []
    if not 0 < len(nest) < table.COPIED_SIZE:
        return None
    loop = loops[0]
    for key in filter(None, [_member(loop), loop.result if all(map(is_narrow, loop.args[:2])) else None]):
        search = _Search(top, loop, key)
        again, sieve = needed_by(search.work, nest, key), _sieve_for(region, loop, search.work)
        if again is not None and (sieve or key is not loop.result) and search.is_separable():
            return search, again, sieve
    return None


def _visit(region: Region, body: list[Statement]) -> None:
    for top in [statement for statement in body if statement.bodies]:
        if found := _search_in(region, top):
            search, again, sieve = found
            region.note(
                search.loop, "the candidates of all these cells are listed first, and worked on together"
            )
            if sieve:
                region.note(sieve.work[0], "only the candidates that get this far are worked on")
            substitute(body, top, search.rewritten(again, sieve))
            continue
        inner = (s for s, is_repeated in main_path(top.bodies[0]) if not is_repeated)
        if top.independence and can_switch(top) and any(_search_in(region, s) for s in inner):
            replacement = switched_by_thickness(region, top, partial(_visit, region, top.bodies[0]))
            substitute(body, top, replacement)
            continue
        for arm in top.main_bodies:
            _visit(region, arm)


def list_candidates(region: Region) -> None:
    if any(is_over_candidates(s) for s, is_inner in main_path(region.body) if is_inner):
        summarise(region.body)
        _visit(region, region.body)
        remove_dead_code(region)
