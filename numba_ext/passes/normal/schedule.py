"""Split each abstract loop into shares, listed blocks, rows and plain counting loops.

Sound because every index of a box, and every cell that a listing holds, is visited exactly once; a serial
loop keeps its order. A parallel struct-for uses the tree's own listing. A serial one may be nested, so it
takes a copy, and releases that on every way out.
"""

from __future__ import annotations

from contextlib import ExitStack

from sparsefield.dtypes import i64
from sparsefield.numba_ext.ir.bodies import bodies_in, rewrite, walk
from sparsefield.numba_ext.ir.expansion import expand, hole
from sparsefield.numba_ext.ir.locating import Locator
from sparsefield.numba_ext.ir.statements import Region, Statement, Structure, Value, constant
from sparsefield.numba_ext.passes.common.cloning import copy_of
from sparsefield.numba_ext.passes.costs.trips import ancestry
from sparsefield.numba_ext.passes.normal.axes import arranged_axes
from sparsefield.numba_ext.passes.normal.simplify import simplify
from sparsefield.routines import listing
from sparsefield.routines.index_ranges import Axis, nested, spread
from sparsefield.routines.offsets import ITEM, ITEMS
from sparsefield.tracing.operations import PURE
from sparsefield.tracing.program import active
from sparsefield.values.parameters import context, site_of
from sparsefield.values.scalar import Index, Scalar, bounded, effect, emit, typed


class _Schedule:
    """Opens the nested loops of one abstract loop on a stack."""

    def __init__(self, loop: Statement, stack: ExitStack) -> None:
        self.loop, self.stack, self.enter = loop, stack, stack.enter_context
        self.label, self.is_parallel = loop.box[:2]
        self.worker: Index = 0
        self.ends = list(loop.args)

    def _box(self, axes: list[Axis], block_limit: int = 16, is_heavy: bool = False) -> list[Index]:
        if not self.is_parallel:
            return self.enter(nested(axes or [Axis.upto(1)], self.label))[: len(axes)]
        indices, self.worker = self.enter(spread(axes or [Axis.upto(1)], block_limit, is_heavy))
        return indices[: len(axes)]

    def _owns(self, writer: Locator, coordinates: list[Value]) -> None:
        if self.is_parallel:
            writer.emit("owns", None, *coordinates, *self.ends)

    def _body(self, writer: Locator, values: list[Value]) -> None:
        worker, *coordinates = values
        body = self.loop.bodies[0]
        for statement in body[: len(values)]:
            if statement.code in ("coordinate", "worker"):
                statement.become(worker if statement.code == "worker" else coordinates[statement.number])
        writer.out += body

    def box(self, *ends: Index) -> None:
        box = self.loop.box
        axes = [Axis(ends[2 * k], ends[2 * k + 1], *limits) for k, limits in enumerate(box.limits)]
        shared, serial = list(range(len(axes))), list[int]()
        if self.is_parallel and not active().on_device:
            shared, serial = arranged_axes(self.loop)
        self.ends = [self.ends[2 * axis + side] for axis in shared for side in range(2)]
        indices = self._box([axes[axis] for axis in shared], is_heavy=box.is_heavy)
        hole(self._owns, *indices)
        indices += self.enter(nested([axes[axis] for axis in serial]))
        hole(self._body, self.worker, *[indices[(shared + serial).index(axis)] for axis in range(len(axes))])

    def cells(self, tree: Scalar) -> None:
        node = self.loop.cells.node
        anchor = node.level.anchor
        self.ends = [constant(end) for size in node.level.shape for end in (0, size)]
        dense = node.level.path[len(anchor.path) :]
        steps = [Axis.upto(size) for inner in dense for size in inner.sizes if size > 1]
        at, taken, run = ([], self._box(steps), []) if anchor.is_root else self._anchors(tree, node, steps)
        remaining = iter(taken)
        for inner in dense:
            corner = inner.first_in(inner.parent, at)
            at = [c + next(remaining) if size > 1 else c for c, size in zip(corner, inner.sizes, strict=True)]
        if not anchor.is_root:
            hole(lambda writer, values: writer.given_active(values[0], node, values[1:]), tree, *at, *run)
        hole(self._owns, *at)
        hole(self._body, self.worker, *at)

    def _listing(self, tree: Scalar, node: Structure) -> Scalar:
        anchor = node.level.anchor
        code = "list" if self.is_parallel else "observe"
        hole(lambda writer, _: writer.emit(code, None, attribute=node._replace(level=anchor)))
        if self.is_parallel:
            return self._read(tree + (anchor.listing + ITEMS))
        items = listing.snapshot(anchor, tree, context(), site_of(node.subject))
        hole(lambda _, values: self._release_on_jumps(values[0]), items)
        self.stack.callback(effect, "release", items)
        return items

    def _release_on_jumps(self, items: Value) -> None:
        inner = list(walk([self.loop]))
        labels = {self.label} | {statement.label for statement in inner[1:] if statement.bodies}
        for body in bodies_in([self.loop]):
            for jump in [s for s in body if s.code == "leave" and s.label not in labels]:
                body.insert(body.index(jump), Statement("release", None, [items], None, jump.site))

    def _read(self, address: Scalar, ok: Scalar | bool = True) -> Scalar:
        return emit("item", i64, address, typed(ok), attribute=self.label)

    def _anchors(self, tree: Scalar, node: Structure, steps: list[Axis]) -> tuple[list[Index], ...]:
        """An active cell of the anchor, the steps within it, and for a list where its run began."""
        anchor, items = node.level.anchor, self._listing(tree, node)
        listed = Axis(0, bounded(self._read(items, items != 0), 0, 1 << 40), 0, 1 << 40)
        width = anchor.kind.item_width(anchor)
        is_flat = self.is_parallel and active().on_device and width > 0
        together = [Axis.upto(width), *steps] if is_flat else [] if width else steps
        item, *taken = self._box([listed, *together], block_limit=1024)
        key, extra = (self._read(items + (item + 1) * ITEM + at) for at in (0, 8))
        at, run = anchor.kind.walk_item(
            anchor, tree, self.enter, key, extra, taken.pop(0) if is_flat else None
        )
        return at, self.enter(nested(steps)) if width and not is_flat else taken, run


def _narrow_limits(loop: Statement) -> None:
    """The front end goes by the types of a box's bounds. What they are computed from may say more."""
    replaced: dict[Value, Value] = {}
    sources = {s for bound in loop.args for s in ancestry(bound) if s.code in PURE and s.code != "coordinate"}
    simplify(Region([copy_of(s, replaced) for s in sorted(sources, key=lambda s: s.result.number)]))
    ends = [replaced.get(bound, bound).resolved() for bound in loop.args]
    loop.args = [bound if end.constant is None else end for bound, end in zip(loop.args, ends, strict=True)]
    triples = zip(loop.box.limits, ends[::2], ends[1::2], strict=True)
    limits = [(max(low, begin.low), min(high, end.high - 1)) for (low, high), begin, end in triples]
    loop.box = loop.box._replace(limits=tuple((low, max(low, high)) for low, high in limits))


def _split(region: Region, loop: Statement) -> list[Statement]:
    def write(*inputs: Index) -> None:
        with ExitStack() as stack:
            getattr(_Schedule(loop, stack), loop.code)(*inputs)

    if loop.code == "box" and len(loop.args) > 2 and any(bound.constant is None for bound in loop.args):
        _narrow_limits(loop)
    is_checked = loop.code == "cells" and loop.cells.node.is_checked
    return expand(write, loop.args, loop.site, region.on_device, "zero" if is_checked else "unchecked")


def schedule_loops(region: Region) -> None:
    rewrite(region.body, lambda s: _split(region, s) if s.code in ("box", "cells") else None)
