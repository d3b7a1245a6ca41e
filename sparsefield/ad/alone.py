"""`kernel.grad()`: an adjoint without a tape, which has only what memory holds now to go by."""

from __future__ import annotations

import weakref
from collections import defaultdict
from typing import Any

import numpy as np

from sparsefield.ad.adjoints import DEACTIVATED, Adjoint, is_unrepeatable
from sparsefield.ad.calls import Bound, Compiled
from sparsefield.ad.footprints import evaluated
from sparsefield.ad.pools import Pool
from sparsefield.ad.transform import records
from sparsefield.ad.transform.accesses import Access, locator
from sparsefield.ad.transform.activity import Activity, GradientError, line_of
from sparsefield.ad.transform.copying import Copier, in_pool
from sparsefield.ad.transform.graph import Node, cast, constant, prune, walk
from sparsefield.ad.transform.reading import traced_walk
from sparsefield.dtypes import i64
from sparsefield.fields import derivatives
from sparsefield.runtime.kernel import Kernel, kernels
from sparsefield.tracing.program import LAUNCH, Program, require_python

_USE_A_TAPE = "run the kernel inside `with sf.ad.Tape(loss)`, which keeps what is needed"
_MIXER = 0x1E3779B97F4A7C15


def _overwritten(program: Program, site: int) -> GradientError:
    return GradientError(
        f"this overwrites a cell whose old value the gradient needs; {_USE_A_TAPE}, "
        f"or write to another cell{line_of(program, site)}"
    )


def _refuse_if_unrepeatable(activity: Activity, node: Node) -> bool:
    if node.code == "atomic":
        raise _overwritten(activity.program, node.site)
    if is_unrepeatable(activity, node):
        where = line_of(activity.program, node.site)
        raise GradientError(f"the gradient needs what this gave, and cannot repeat it; {_USE_A_TAPE}{where}")
    return False


class _Listing(Copier):
    """Repeats a kernel without its effects, and pushes a key, a site and a flag for each watched access."""

    def __init__(self, watched: dict[int, Access]) -> None:
        super().__init__(has_effects=False)
        self.watched = watched

    def node(self, node: Node) -> None:
        super().node(node)
        if access := self.watched.get(node.origin):
            (cell, entry), key = locator(node), constant(access.operand << 20 | access.place)
            for index in [*[cast(self(arg), i64) for arg in cell.args], *entry]:
                key = key * _MIXER + index
            in_pool(records.push, "log", constant(0), key, constant(node.site), constant(access.is_write))


class _Alone(Adjoint):
    """`doubts` pairs each read that is repeated with each write that may have changed its cell since."""

    def __init__(self, bound: Bound) -> None:
        super().__init__(bound, _refuse_if_unrepeatable)
        activity = self.activity
        self.listing: Compiled | None = None
        if self.compiled and activity.reader.racing:
            where = line_of(activity.program, activity.reader.racing[0])
            raise GradientError(f"this loop's iterations race for a variable; {_USE_A_TAPE}{where}")
        self.doubts = [(a, b) for a in self.read_again for b in activity.accesses.later_writes(a)]
        for read, write in self.doubts:
            is_certain = read.index == write.index and read.node.origin < write.node.origin
            if is_certain or read.operand != write.operand or write.node.code == "append":
                raise _overwritten(activity.program, write.node.site)
        del self._exists

    def _list_accesses(self, bound: Bound) -> Compiled:
        program = bound.model.program
        activity = Activity(program, lambda _: False, range(program.labels + 1))
        # Serial loops nest differently, so accesses are matched by their order.
        same = dict(zip([a.node for a in self.activity.accesses.all], activity.accesses.all, strict=True))
        watched = [same[access.node] for pair in self.doubts for access in pair]
        body = _Listing({access.node.origin: access for access in watched}).whole(activity.body)
        prune(body)
        for node in walk(body):
            if node.code == "unknown":
                raise _overwritten(program, self.doubts[0][1].node.site)
        return Compiled(bound, bound.blank(".grad"), body, is_primal=False)

    def check(self, bound: Bound, number: int) -> None:
        """Where the arguments do not tell whether a cell is written after it is read, look at each access."""
        if all(_are_apart(read, write, bound) for read, write in self.doubts):
            return
        self.listing, pool = self.listing or self._list_accesses(bound), Pool()
        self.listing.run(bound, {"log": pool.address, "launch": number})
        rows = pool.rows(4)
        _, keys, sites, is_write = rows[np.argsort(rows[:, 1], kind="stable")].T
        late = np.flatnonzero((keys[1:] == keys[:-1]) & (is_write[1:] > is_write[:-1]))
        if len(late):
            raise _overwritten(bound.model.program, int(sites[late[0] + 1]))


def _are_apart(read: Access, write: Access, bound: Bound) -> bool:
    return any(
        a is not None
        and b is not None
        and evaluated(a.items(), bound.word) != evaluated(b.items(), bound.word)
        for a, b in zip(read.points, write.points, strict=True)
    )


_deactivators: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()


def _last_deactivation(tree: Any) -> int:
    latest = derivatives.deactivated.get(tree, 0)
    for launch in [launch for kernel in list(kernels) for launch in kernel._launches()]:
        if launch not in _deactivators:
            _deactivators[launch] = any(
                op[0] == "deactivate" for op in traced_walk(launch.program.top.operations)
            )
        if _deactivators[launch] and any(other.serial == tree.serial for other in launch.trees):
            latest = max(latest, int(launch.frame[LAUNCH]))
    return latest


def _is_latest_call(bound: Bound) -> bool:
    launch = bound.launch
    frame = launch.frame.copy()
    launch.pack(frame.data, 8 * (LAUNCH + 2), *bound.call.words)
    addresses = {buffer.position for buffer in bound.call.buffers}
    words = [word for position, word in enumerate(launch.places) if position not in addresses]
    return bool(frame[LAUNCH]) and bool((frame[words] == launch.frame[words]).all())


def run_backwards(kernel: Kernel, arguments: Any, keywords: dict[str, Any]) -> None:
    require_python("a kernel's grad")
    bound = Bound(kernel, arguments, keywords, is_backwards=True)
    bound.find_gradients({})
    adjoint, number, name = bound.derived(_Alone), int(bound.launch.frame[LAUNCH]), bound.model.program.name
    if "launch" in adjoint.specials and not _is_latest_call(bound):
        raise GradientError(
            f"{name} draws random numbers, and only those of its latest call can be drawn again, "
            f"which had other arguments; {_USE_A_TAPE}"
        )
    if any(isinstance(special, tuple) for special in adjoint.specials):
        raise GradientError(f"{name} fills a matrix builder, whose gradient only a tape has; {_USE_A_TAPE}")
    if number and any(
        _last_deactivation(bound.owners[operand].ready()) > number for operand in adjoint.trees
    ):
        raise GradientError(f"{DEACTIVATED}\n  in kernel {name}")
    adjoint.check(bound, number)
    adjoint.run(bound, defaultdict(int, launch=number))
