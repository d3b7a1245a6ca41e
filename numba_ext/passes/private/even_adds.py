"""Make plain updates of a loop's mirrored adds to evenly spaced cells, so that lanes can take them.

Sound because a mirror is the thread's own. All that the add can reach in the loop is marked before it, and a
piece that is marked in vain only has zeros merged. One add's lanes reach different cells, and two adds
commute, so the loop's iterations may be taken for independent.
"""

from __future__ import annotations

from collections.abc import Iterator

from sparsefield.numba_ext.ir.bodies import bodies_in, insert_before, rewrite, walk
from sparsefield.numba_ext.ir.footprints import accesses_by_space, only_accumulates
from sparsefield.numba_ext.ir.lanes import main_path
from sparsefield.numba_ext.ir.statements import Region, Statement, Value
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.costs import table
from sparsefield.numba_ext.passes.costs.trips import is_loaded, is_long


def _terms(add: Statement) -> dict[Value, int]:
    source = add.args[1].source
    is_sum = source is not None and source.code == "affine"
    return dict(zip(source.args, source.affine[0], strict=True)) if is_sum else {}


def _is_even(add: Statement, loop: Statement, inner: set[Value]) -> bool:
    is_close = add.args[-1].dtype.size <= abs(_terms(add).get(loop.result, 0)) <= table.WIDE_CELL
    return add.access.method == "mirrored" and is_close and inner.isdisjoint(_terms(add))


def _even_adds(loop: Statement) -> Iterator[Statement]:
    """Those of the spaces in which the loop does nothing but add."""
    inner = {statement.result for statement in walk(loop.bodies[0])}
    usual = {statement for statement, _ in main_path(loop.bodies[0])}
    for accesses in filter(only_accumulates, accesses_by_space(loop.bodies[0]).values()):
        yield from (add for add in accesses if add in usual and _is_even(add, loop, inner))


def _mark(writer: Writer, add: Statement, loop: Statement) -> None:
    terms, shift = _terms(add), add.args[1].source.affine[1] + add.access.at
    factor = terms.pop(loop.result)
    ends = [
        writer.sum([*terms.items(), (bound, factor)], shift - factor * side)
        for side, bound in enumerate(loop.args[:2])
    ]
    writer.emit("mark_mirror", None, *ends[:: 1 if factor > 0 else -1], attribute=add.access.extent)


def _plain(add: Statement) -> list[Statement]:
    writer, (*where, value) = Writer([], add.site), add.args
    about = add.access._replace(operator="", method="", margin=0)
    total = writer.emit("add", value.dtype, writer.emit("load", value.dtype, *where, attribute=about), value)
    writer.emit("store", None, *where, total, attribute=about)
    return writer.out


def _may_spread(loop: Statement) -> bool:
    return is_long(loop) and not is_loaded(loop.args[0])


def spread_even_adds(region: Region, parallel: Statement) -> None:
    for body in bodies_in([parallel]):
        for loop in [s for s in body if _may_spread(s) and not any(map(_may_spread, walk(s.bodies[0])))]:
            if loop.independence is None:
                continue
            adds, before = dict.fromkeys(_even_adds(loop)), Writer([], loop.site)
            for add in adds:
                _mark(before, add, loop)
                region.note(add, "updates of {} lie evenly, so lanes can make them together")
            rewrite([loop], {add: _plain(add) for add in adds}.get)
            insert_before(body, loop, before.out)
            spaces = {add.access.space for add in adds}
            loop.independence = loop.independence._replace(apart=loop.independence.apart | spaces)
