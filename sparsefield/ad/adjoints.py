"""A kernel's adjoint, and what has to be true of memory when it runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sparsefield.ad.calls import Bound, Compiled
from sparsefield.ad.footprints import footprints
from sparsefield.ad.pools import Pool
from sparsefield.ad.transform import logs
from sparsefield.ad.transform.accesses import level_of
from sparsefield.ad.transform.activity import Activity, GradientError, line_of
from sparsefield.ad.transform.copying import Copier
from sparsefield.ad.transform.graph import Body, Node, prune, walk
from sparsefield.ad.transform.partners import Partners
from sparsefield.ad.transform.reverse import adjoint

DEACTIVATED = (
    "cells of a sparse field are deactivated after a kernel has used them, and their gradients go with them; "
    "deactivate before the gradient is recorded or after it is found, or give the field an axis for time"
)


def deactivations(body: Body) -> list[tuple[int, Node]]:
    """Each node that deactivates, with the operand that it acts on."""
    return [(node.args[0].node.attribute[0], node) for node in walk(body) if node.code == "deactivate"]


class Adjoint:
    """`reads` is what it reads again. `trees` are the operands whose sparse cells have gradients in it."""

    def __init__(self, bound: Bound, is_volatile: Callable[[Activity, Node], bool]) -> None:
        self.logged: set[int] = set()
        while True:
            program = bound.blank(".grad")
            partners = Partners(program, "grad", bound.gradients)
            self.activity = activity = Activity(bound.model.program, partners.exists)
            self.nodes = {node.origin: node for node in walk(activity.body)}
            if self.logged:
                logs.Reading(program, self.logged).run(activity.body)
                activity.find_active()
            body = adjoint(activity, partners)
            self.needed = {node.origin for node in walk(body)} - {-1}
            more = {k for k in self.needed - self.logged if is_volatile(activity, self.nodes[k])}
            if not more:
                break
            self.logged |= more
        accesses = activity.accesses
        self.read_again = [accesses.of[k] for k in sorted(self.needed) if self.nodes[k].code == "load"]
        self.reads = footprints(program, self.read_again)
        self.trees = self._sparse_trees()
        self._exists = partners.exists
        self.compiled = Compiled(bound, program, body, is_primal=False) if body.nodes else None
        self.specials = self.compiled.specials if self.compiled else []
        self._stack: Pool | None = None

    def _sparse_trees(self) -> set[int]:
        activity = self.activity
        used = [
            access
            for access in activity.partnered
            if activity.accesses.is_sparse(access)
            and not activity.active.isdisjoint(access.node.results + access.node.args)
        ]
        for operand, node in deactivations(activity.body):
            for access in used:
                is_around = access.loops and any(inner is node for inner in walk(access.loops[0].bodies[0]))
                if access.operand == operand and (access.node.origin < node.origin or is_around):
                    raise GradientError(DEACTIVATED + line_of(activity.program, node.site))
        return {access.operand for access in used}

    def run(self, bound: Bound, specials: dict[Any, int]) -> None:
        if self.compiled is None:
            return
        if "stack" in self.specials:
            self._stack = self._stack or Pool()
            self._stack.rewind()
            specials["stack"] = self._stack.address
        bound.kernel._latest_gradient = self.compiled.launch
        self.compiled.run(bound, specials)


def is_unrepeatable(activity: Activity, node: Node) -> bool:
    """Whether a node gives what only its effect can."""
    return not node.bodies and node.code in ("atomic", "append", "call")


def _is_volatile(activity: Activity, node: Node) -> bool:
    """Whether a node may not give the same again. A tape can put back only what was in dense cells."""
    if node.code == "load":
        access = activity.accesses.of[node.origin]
        return activity.accesses.is_sparse(access) or bool(activity.accesses.later_writes(access))
    if node.code == "loop" and node.attribute.kind == "cells":
        return not level_of(activity.program, *node.attribute.details[:2]).anchor.is_root
    return node.code in ("is_active", "length") or is_unrepeatable(activity, node)


class TapedAdjoint(Adjoint):
    """`primal` is run in place of the kernel, if that has to keep a log or to run a loop in order."""

    def __init__(self, bound: Bound) -> None:
        super().__init__(bound, _is_volatile)
        self.primal = None
        if self.compiled and (self.logged or self.activity.reader.serialised):
            program, activity = bound.blank(""), Activity(bound.model.program, self._exists)
            logs.Writing(program, self.logged).run(activity.body)
            body = Copier(has_effects=True).whole(activity.body)
            prune(body, keeps_checks=True)
            self.primal = Compiled(bound, program, body, is_primal=True)
        del self._exists
