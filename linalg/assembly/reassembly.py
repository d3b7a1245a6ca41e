"""Choosing how to build on the CPU: by a plan that an earlier build left, by a new plan, or by sorting.

All three give the same bits. Blocks always go through a plan, since that sorts one key for each. Single
triplets get one once their pattern has come often enough, since finding their places costs about a sort.
"""

from __future__ import annotations

import numpy as np

from sparsefield.fields.triplets import COLUMNS, COUNT, KEY_AT, KEY_STEP, ROWS, SITE, Triplets
from sparsefield.linalg.assembly import compress, runs
from sparsefield.linalg.assembly.plan import Plan, share_found
from sparsefield.linalg.assembly.repeats import NEW, Matcher
from sparsefield.linalg.assembly.summing import Summer
from sparsefield.linalg.csr.storage import Csr
from sparsefield.routines.triplet_buffers import NO_SITE

FEWEST_TRIPLETS = 4096  # fewer are sorted in less time than it takes to call a routine twice
SINGLE = 1, 1
# The share of a plan's keys that may be new, for single triplets and for blocks, whose sort is cheaper.
MOST_NEW, MOST_NEW_BLOCKS = 1 / 6, 1 / 16
DOMINANT = 3 / 4  # the share of the triplets, or of a sample of their keys, that decides
# Builds like the one before that earn a plan. That grows each time a plan is given up before it has paid.
PATIENCE, MOST_PATIENCE, PAID_AFTER = 2, 64, 4
SETTLED = 8  # builds with the same difference from the plan, after which the difference joins it


class _Reuse:
    """A plan, and how it has served."""

    def __init__(self, plan: Plan, triplets: Triplets) -> None:
        self.plan, self.match, self.add_up = (
            plan,
            Matcher(plan),
            Summer(plan, triplets.shape, triplets.record),
        )
        self.builds = self._alike = 0
        self._last = np.empty(0, np.int32)

    def build(self, table: np.ndarray, triplets: Triplets) -> Csr | None:
        """None if the runs have strayed too far from the plan, or have settled beside it."""
        plan, total = self.plan, int(runs.sizes(table).sum())
        is_planned = _has_shape(table, plan.block)
        count = int(table[is_planned, COUNT].sum())
        if count * plan.block[0] * plan.block[1] < DOMINANT * total or count < DOMINANT * len(plan.keys):
            return None
        found = self.match(table, int(count * (MOST_NEW if plan.block == SINGLE else MOST_NEW_BLOCKS)))
        if found is None or self._alike == SETTLED:
            return None
        (pieces, firsts), csr = found, self.add_up(*found)
        is_repeat = firsts != NEW
        differs = not count == len(plan.keys) == pieces[is_repeat, COUNT].sum()
        self._alike = self._alike + 1 if differs and np.array_equal(csr.indptr, self._last) else 0
        self.builds, self._last = self.builds + 1, csr.indptr
        is_guide = is_repeat & (pieces[:, SITE] != NO_SITE)
        if plan.block == SINGLE and (pieces[is_guide, KEY_STEP] != runs.ECHO_STEP).any():
            triplets._expect(plan.keys, pieces[is_guide], firsts[is_guide])
        return csr


class Assembler:
    """What a builder keeps between builds. The matrices may share their index arrays with it."""

    def __init__(self) -> None:
        self._scratch = compress.Scratch()
        self._reuse: _Reuse | None = None
        self._sorted: Csr | None = None  # the last pattern that was found by sorting triplets
        self._alike, self._patience = 0, PATIENCE

    def build(self, triplets: Triplets) -> Csr:
        """The matrix of the triplets, which are then cleared."""
        table, reuse = triplets._run_table(), self._reuse
        if runs.sizes(table).sum() < FEWEST_TRIPLETS:
            csr = self._sort(table, triplets)
        else:
            csr = (reuse and reuse.build(table, triplets)) or self._afresh(table, triplets)
        triplets.clear()
        return csr

    def _sort(self, table: np.ndarray, triplets: Triplets) -> Csr:
        whole = runs.whole(table, triplets.record)
        return compress.compress(whole.runs, triplets.shape, triplets.record, self._scratch)

    def _afresh(self, table: np.ndarray, triplets: Triplets) -> Csr:
        if (old := self._reuse) is not None and old.plan.block == SINGLE:
            has_paid = old.builds >= PAID_AFTER
            self._patience = PATIENCE if has_paid else min(2 * self._patience + 2, MOST_PATIENCE)
            self._alike = self._patience * has_paid
        self._reuse, block = None, _dominant(table)
        is_planned = _has_shape(table, block)
        if block != SINGLE:
            corners = table[is_planned][:, [KEY_AT, COUNT]].copy()
            pattern = compress.compress(corners, triplets.shape, triplets.record, self._scratch)
            return self._start(Plan(table[is_planned], block, pattern), table, triplets)
        if not is_planned.all():
            triplets._want_no_blocks()
        last = self._sorted
        is_alike = last is not None and is_planned.all() and share_found(table, last) >= DOMINANT
        self._alike = self._alike + 1 if is_alike else 0
        is_due = self._alike >= self._patience
        if is_due and last is not None and (plan := Plan(table, SINGLE, last)).is_exact:
            return self._start(plan, table, triplets)
        csr = self._sort(table, triplets)
        self._sorted = csr._replace(data=csr.data[:0].copy())
        if is_due:
            self._keep(Plan(table, SINGLE, csr), table, triplets)
        elif old is not None:
            triplets._expect(np.empty(0, np.int64), table[:0], table[:0, COUNT])
        return csr

    def _start(self, plan: Plan, table: np.ndarray, triplets: Triplets) -> Csr:
        reuse, firsts = self._keep(plan, table, triplets)
        return reuse.add_up(table, firsts)

    def _keep(self, plan: Plan, table: np.ndarray, triplets: Triplets) -> tuple[_Reuse, np.ndarray]:
        """Also returns where in the plan each run begins."""
        is_planned = _has_shape(table, plan.block)
        firsts = np.where(is_planned, runs.starts_of(table[:, COUNT] * is_planned)[:-1], NEW)
        is_guide = (table[:, SITE] != NO_SITE) & (plan.block == SINGLE)
        triplets._expect(plan.keys, table[is_guide], firsts[is_guide])
        if plan.block == SINGLE:
            self._scratch.give_up()
        self._reuse = _Reuse(plan, triplets)
        return self._reuse, firsts


def _has_shape(table: np.ndarray, block: tuple[int, int]) -> np.ndarray:
    return (table[:, ROWS] == block[0]) & (table[:, COLUMNS] == block[1])


def _dominant(table: np.ndarray) -> tuple[int, int]:
    """The shape of block that holds most of the triplets, or else SINGLE."""
    sizes = runs.sizes(table)
    for block in set(map(tuple, table[sizes != table[:, COUNT]][:, [ROWS, COLUMNS]].tolist())):
        if sizes[_has_shape(table, block)].sum() >= DOMINANT * sizes.sum():
            return block
    return SINGLE
