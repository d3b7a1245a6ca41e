"""What a loop costs in lanes, in the units of `costs.work`.

A branch that differs between iterations often runs both arms. A loop whose length differs runs as long as its
longest lane.
"""

from __future__ import annotations

import math
from collections.abc import Hashable

from sparsefield.numba_ext.ir.bodies import dependents, results_in, walk
from sparsefield.numba_ext.ir.forms import form_of
from sparsefield.numba_ext.ir.lanes import (
    Batch,
    Lanes,
    Rows,
    Step,
    is_gathered,
    is_narrow,
    main_path,
    may_be_near,
    pieces_of,
)
from sparsefield.numba_ext.ir.statements import Region, Statement, Value
from sparsefield.numba_ext.ir.truths import OPPOSITE
from sparsefield.numba_ext.passes.costs import table
from sparsefield.numba_ext.passes.costs.latency import recurrence
from sparsefield.numba_ext.passes.costs.trips import ancestry, window_of
from sparsefield.numba_ext.passes.costs.work import (
    either,
    guessed_turns,
    plain_cost,
    scalar_cost,
    shares_of,
    statement_cost,
)
from sparsefield.numba_ext.passes.lanes.local_arrays import selects
from sparsefield.numba_ext.passes.lanes.shapes import has_no_vector_form
from sparsefield.numba_ext.passes.lanes.tiles import step_of, walked_rows
from sparsefield.numba_ext.passes.normal.registers import offsets_named
from sparsefield.tracing.operations import CALLS, DIVISIONS, LOOPS, MATH, PURE, Widening


def _reached(share: float) -> float:
    """How often a round has a lane that is on, where this share of the iterations is."""
    return float(1 - (1 - share) ** table.SEPARATE_ITERATIONS)


def arithmetic_cost(statement: Statement) -> float:
    """For one register of lanes."""
    if statement.code in MATH:
        return table.VECTOR_MATH * (1 + (statement.code in table.TWICE_AS_DEAR))
    return plain_cost(statement) * (statement.code != "get")


def can_run_by_lane(branch: Statement) -> bool:
    """Loops are weighed by themselves, and a look for repeated keys takes all lanes at once."""
    return not any(statement.code in LOOPS or statement.code == "repeated" for statement in walk([branch]))


def computed_before(branch: Statement) -> list[Statement]:
    """The arithmetic in its arms that needs nothing else from them. Being total, it may run for all lanes."""
    inner = [statement for statement, _ in main_path([branch])]
    late = dependents(inner, lambda s: s.code not in PURE or s.code in CALLS or has_no_vector_form(s))
    return [statement for statement in inner if statement.result and statement.result not in late]


class VectorCost:
    """Of one round of all lanes. It also decides which branches are flat."""

    def __init__(self, lanes: Lanes, width: int, region: Region) -> None:
        self.lanes, self.width, self.region, self.vector_bits = lanes, width, region, region.vector_bits
        self.flat: set[tuple[Statement, int]] = set()
        # The inner loops and the `if`s that are cheaper for one lane after the other.
        self.by_lane: list[Statement] = []
        # The share of the iterations that is guessed to come this way.
        self.share = 1.0
        # The first row round each cell.
        self.addressed: dict[Hashable, Statement] = {}

    def uncounted(self, start: int = 0) -> dict[Statement, float]:
        """Of a loop that runs lane by lane, only getting to it is counted."""
        return {inner: 0 for inner in self.by_lane[start:] if inner.code in LOOPS}

    @property
    def _lanes_on(self) -> float:
        return self.width * self.share / _reached(self.share)

    def _registers(self, value: Value) -> float:
        bits = self.width * (32 if is_narrow(value) else max(value.dtype.bits, 32))
        return -(-bits // self.vector_bits) * (table.WIDEST if min(bits, self.vector_bits) > 256 else 1)

    def _rows(self, accesses: list[Statement]) -> float:
        first, lanes = accesses[0], self.lanes
        if selects(first, lanes, self.width):
            each = (1.5 if first.code == "load" else 2.0) * self._registers(first.result or first.args[-1])
            return each * sum(len(offsets_named(access)) for access in accesses)
        if spacing := lanes.spacing(accesses, self.vector_bits):
            shuffles = max(abs(spacing), 2) * len(accesses) * 0.7
            cost = shuffles * self._registers(first.result or first.args[-1])
            if first.code == "load" and abs(spacing) > 4:
                cost += table.ROW_PIECE * abs(spacing) * self.width / 16
            if first.code == "store" and len(accesses) < abs(spacing):
                cost += table.GAPPED_STORE * self.width * (self.share == 1 and len(accesses) > 1)
                cost += table.MASKED_STORE * max(abs(spacing) - 3, 0) * self.width / 16
            return cost
        if (cluster := lanes.clusters.get(first)) and not (cluster.is_table and first.access.size):
            picking = 2 * cluster.pairs * len(accesses) + table.CLUSTER_TEST * (not cluster.is_table)
            return picking * math.ceil(self.width * first.result.dtype.size / 64)
        pieces = len(pieces_of(accesses))
        if self.region.has_gathers and is_gathered(accesses):
            return (table.GATHER if first.code == "load" else table.SCATTER) * self.width * len(accesses) + 4
        is_cold = lanes.differs(first.args[0]) and self._is_across_blocks(first.args[0].source)
        is_cold |= (
            self.width * math.gcd(lanes.strides.get(first.args[1], 1), table.PAGE) > table.WAYS * table.PAGE
        )
        return self.width * (
            (table.COLD_ACCESS if is_cold else table.ROW_PIECE) * pieces
            + self._addressing(first)
            + len(accesses) / 4
        )

    def _is_across_blocks(self, lookup: Statement) -> bool:
        """Whether each lane has a block of its own."""
        sources = (source for arg in lookup.args for source in ancestry(arg))
        return not self.lanes.strides.keys().isdisjoint(lookup.args) or any(
            source.code == "item" and source.result in self.lanes.varying for source in sources
        )

    def _addressing(self, access: Statement) -> float:
        """For each lane. Rows round one cell share it, and indices that lie side by side are read again."""
        (block, offset, guard), lanes = access.args[:3], self.lanes
        terms, is_load = form_of(offset)[0], access.code == "load"
        if lanes.differs(block):
            return table.WIDE_ADDRESS
        if is_load and (access.access.margin or access.access.size):
            moving = tuple(term for term in terms if access.access.margin or lanes.differs(term[0]))
            is_shared = self.addressed.setdefault((block, moving, guard), access) is not access
            if is_shared or abs(lanes.strides.get(offset, math.inf)) <= table.WIDE_CELL:
                return 0
        sources = [atom.source for atom, _ in terms if lanes.differs(atom)]
        is_listed = len(sources) == 1 and sources[0].code == "load" and lanes.is_contiguous(sources[0])
        return table.LISTED_ADDRESS if is_listed else table.ROW_ADDRESS

    def _batch(self, statements: list[Statement], is_counted: bool = True) -> float:
        if may_be_near(statements):
            return sum(map(statement_cost, statements)) + table.NEAR_LOOKUP * len(statements) * self.width / 8
        own = results_in(statements)
        inputs = {
            arg for s in walk(statements) for arg in s.args if arg not in own and self.lanes.differs(arg)
        }
        return (
            self._lanes_on * (is_counted * scalar_cost(statements, {}) + 4 + 0.5 * len(inputs))
            + 2 * len(inputs)
            + 20
        )

    def _may_run_empty(self, step: Step) -> bool:
        if isinstance(step, Batch):
            return False
        statement = step.accesses[0] if isinstance(step, Rows) else step
        if statement.code == "load":
            return bool(statement.storage.is_checked and not statement.storage.is_settled)
        if statement.code == "if":
            return self.flat.issuperset([(statement, 0), (statement, 1)])
        return statement.code in ("get", "set", "leave", "check", "prefetch", "enlist") or (
            statement.code in PURE and statement.code not in ("item", "invoke")
        )

    def _branch(self, branch: Statement) -> float:
        if branch.has_fallback:
            return 2 + self.body(branch, 0)
        if not self.lanes.differs(branch.args[0]):
            return 1 + either(branch, [self.body(branch, arm) for arm in range(2)])
        before, total, known = self.share, 3.0, len(self.by_lane)
        shares = shares_of(branch, [scalar_cost(arm, {}) for arm in branch.bodies])
        for arm in range(2):
            self.share = max(before * shares[arm], 1e-6)
            cost = self.body(branch, arm)
            if cost <= table.FLAT_ARM and all(map(self._may_run_empty, self.lanes.steps[branch, arm])):
                self.flat.add((branch, arm))
            total += cost if (branch, arm) in self.flat else cost * _reached(self.share) / _reached(before)
        self.share = before
        alone = self._lane_by_lane(branch) if can_run_by_lane(branch) and self._scatters(branch) else total
        if alone * table.LANES_GAIN < total:
            self.by_lane[known:] = [branch]
            return alone
        return total

    def _scatters(self, branch: Statement) -> bool:
        """Whether it stores to scattered cells, which no vector does well."""
        steps = self.lanes.steps_within(branch)
        return any(isinstance(step, Rows) and step.accesses[0].code == "store" for step in steps)

    def _lane_by_lane(self, branch: Statement) -> float:
        early = computed_before(branch)
        rest = scalar_cost([branch], dict.fromkeys(early, 0))
        return (
            sum(map(self._statement, early)) + self._batch([branch], is_counted=False) + self._lanes_on * rest
        )

    def _wide_masks(self, loop: Statement) -> int:
        """How many comparisons of 64-bit lanes hold each round up. Work on floats hides those of floats."""
        inner, varying = list(walk(loop.bodies[0])), self.lanes.varying
        work = sum(s.code in PURE and s.code != "cast" and s.result.dtype.is_float for s in inner)
        return sum(
            any(
                arg in varying
                and arg.dtype.bits == 64
                and (work < table.HIDING_FLOATS if arg.dtype.is_float else not is_narrow(arg))
                for arg in statement.args
            )
            for statement in inner
            if statement.code in OPPOSITE
        )

    def _loop(self, loop: Statement) -> float:
        lanes, known = self.lanes, len(self.by_lane)
        is_divergent = (lanes.parts_at(loop) and window_of(loop) is None) or loop.label in lanes.labels
        shares = [(row, 1 - max(step_of(row, loop), 4) / 16) for row in walked_rows(loop, lanes)]
        saved = table.TILE_SAVING * sum(self._rows(row.accesses) * share for row, share in shares)
        each = max(
            self.body(loop, 0) - saved + 2 + 3 * is_divergent,
            max(recurrence(loop), table.LEAST_TURN) / lanes.in_flight,
        )
        if loop.code == "while" and self.vector_bits <= 256:
            each += table.WIDE_MASK * self._wide_masks(loop)
        together = (
            guessed_turns(loop) * (table.DIVERGENCE if is_divergent else 1) * each
            + table.MISPREDICTION * is_divergent
        )
        entry = self._batch([loop], is_counted=False)
        if together <= entry + self._lanes_on * scalar_cost([loop], self.uncounted(known)):
            return together
        self.by_lane[known:] = [loop]
        return entry

    def _statement(self, statement: Statement) -> float:
        code, lanes = statement.code, self.lanes
        if code == "if":
            return self._branch(statement)
        if code in LOOPS:
            return self._loop(statement)
        if statement.bodies:
            return self.body(statement, 0)
        if code == "set":
            return self._registers(statement.args[0]) * (statement in lanes.masked)
        if code == "get" and statement.slot in lanes.scans:
            return 2 * self.width.bit_length() * self._registers(statement.result)
        if code == "prefetch":
            return 0 if statement.is_only_for_lanes else 2 * self.width
        if code == "check":
            return 3
        if code == "atomic":
            sharing = table.COUNTER_TURN if statement.result else 2 * self.width.bit_length()
            return sharing + statement_cost(statement)
        if statement.result not in lanes.varying:
            return 3 if code == "store" else statement_cost(statement)
        if statement.operation.widening is Widening.DISTINCT:
            return (self._lanes_on if self._is_across_blocks(statement) else table.DISTINCT_BLOCKS) * (
                statement_cost(statement) + table.DISTINCT_TURN
            )
        cost = 1.5 * statement_cost(statement) if code == "invoke" else arithmetic_cost(statement)
        if code in DIVISIONS and (statement.args[1].constant or 0).bit_count() != 1:
            is_wide = statement.result.dtype.bits > 32 and not all(map(is_narrow, statement.args))
            cost = table.VECTOR_DIVISION * (1 + lanes.differs(statement.args[1]))
            cost = 4 * self.width if is_wide and not statement.result.dtype.is_signed else cost
        elif code == "affine":
            return 2 * sum(map(lanes.differs, statement.args))
        elif statement.is_stride_product:
            return 2
        return cost * max(map(self._registers, [statement.result, *statement.args[-1:]]))

    def body(self, owner: Statement, arm: int) -> float:
        total = 0.0
        for step in self.lanes.steps[owner, arm]:
            if isinstance(step, Rows):
                total += self._rows(step.accesses) * self.lanes.guessed.get(step.accesses[0], 1)
            elif isinstance(step, Batch):
                total += self._batch(step.statements)
            else:
                total += self._statement(step)
        return total
