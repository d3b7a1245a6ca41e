"""Cutting a kernel into the functions that run it, and the stages that the runtime steps through.

A value that one function makes and another uses is recomputed from the parameters where that is
cheap, and otherwise passes through a word of the launch's frame.
"""

from __future__ import annotations

import math
from typing import Any

from sparsefield.dtypes import DataType, i64
from sparsefield.numba_ext.codegen import memory
from sparsefield.numba_ext.codegen.lowering import Lowering
from sparsefield.numba_ext.codegen.module import Module
from sparsefield.numba_ext.codegen.rooms import Rooms
from sparsefield.numba_ext.codegen.split_functions import lower_in_parts
from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.effects import summarise
from sparsefield.numba_ext.ir.statements import Region, Statement, Value, is_private_add
from sparsefield.numba_ext.ir.waiting import may_wait
from sparsefield.numba_ext.passes.costs.trips import is_loaded
from sparsefield.numba_ext.passes.costs.work import grain_of, per_iteration
from sparsefield.numba_ext.passes.device.snapshots import takes_snapshot
from sparsefield.routines import line_shadows, pacing, scatter_tables, threads
from sparsefield.tracing.operations import ACTIVATIONS, CALLS, PURE
from sparsefield.tracing.program import CONTEXT

_RECOMPUTE_LIMIT = 24


class Plan:
    """The kernel's top level, as groups of statements that each become one entry point or host step."""

    def __init__(self, region: Region, module: Module) -> None:
        self.region, self.module = region, module
        self.recomputed: dict[Value, int] = {}
        self.spills: dict[Value, int] = {}
        self.groups: list[list[Statement]] = [[]]
        for statement in region.body:
            if self._is_cheap(statement):
                continue
            stands_alone = statement.code in ("list", "collect") or (
                region.on_device and statement.code == "parallel"
            )
            self.groups += [[statement], []] if stands_alone else []
            self.groups[-1] += [] if stands_alone else [statement]
        self.groups = [group for group in self.groups if group]
        self._find_spills()

    def _is_cheap(self, statement: Statement) -> bool:
        if statement.code not in PURE or statement.code in CALLS:
            return False
        size = 1 + sum(
            self.recomputed.get(arg, _RECOMPUTE_LIMIT) for arg in statement.args if arg.constant is None
        )
        if size <= _RECOMPUTE_LIMIT:
            self.recomputed[statement.result] = size
        return size <= _RECOMPUTE_LIMIT

    def _find_spills(self) -> None:
        home = {statement.result: number for number, group in enumerate(self.groups) for statement in group}
        for number, group in enumerate(self.groups):
            for top in group:
                for statement in walk([top]):
                    is_apart = top.code == "parallel" and statement is not top
                    for arg in statement.args:
                        if arg in home and (is_apart or home[arg] != number) and arg not in self.spills:
                            self.spills[arg] = self.region.frame_words
                            self.region.frame_words += 1

    def lower(self) -> list[tuple[Any, ...]]:
        """Write the functions. A stage is `("list" | "collect", operand, ...)` or `("run", name, ...)`."""
        stages: list[tuple[Any, ...]] = []
        for group in self.groups:
            first = group[0]
            if first.code in ("list", "collect"):
                stages.append(
                    (
                        first.code,
                        first.node.operand,
                        first.node.level.number,
                        first.storage.subject,
                    )
                )
                continue
            name, inner = f"stage{len(stages)}", list(walk(group))
            changed = sorted(
                {s.node.operand for s in inner if s.code in ACTIVATIONS or s.code == "deactivate"}
            )
            needs = {"threads"} if any(s.code == "parallel" for s in group) else set()
            needs |= {"tables" for s in inner if is_private_add(s) or s.code == "mirror"}
            needs |= {"snapshots" for s in inner if self.region.on_device and takes_snapshot(s)}
            count = first.args[1].high - first.args[0].low if first.code == "parallel" else 0
            is_known = all(arg.constant is not None for arg in first.args)
            self.module.target.entry_point(self, name, group)
            stages.append(("run", name, changed, sorted(needs), max(count, 0), is_known))
        return stages


def _may_meet(statement: Statement) -> bool:
    """Whether it is a write that may take a cache line from another thread."""
    if statement.code == "store":
        return not statement.is_on_stack and is_loaded(statement.args[1])
    return statement.code == "append" or (statement.code == "atomic" and statement.access.method != "reduced")


def _patience_for(loop: Statement) -> int:
    """See `pacing`."""
    summarise([loop])
    if may_wait(loop):
        return pacing.NEVER
    return pacing.ALWAYS if any(map(_may_meet, walk([loop]))) else pacing.IF_SHORT


class TaskLowering(Lowering):
    """A function that has the frame as `%frame`. `share` names the parts of a thread's share."""

    def __init__(self, plan: Plan, name: str) -> None:
        super().__init__(plan.module)
        self.plan, self.function = plan, name
        self.share: dict[str, str] = {}
        self.adds_each = 0
        self.rooms = Rooms(self, plan.region.on_device)
        # Whether the other threads keep off the real memory, so that the first can add in place.
        self.is_first_in_place = False

    def frame_word(self, word: int) -> str:
        return "ptr " + self.put(f"getelementptr i64, ptr %frame, i64 {word}")

    def parameter(self, word: int, dtype: DataType = i64) -> str:
        return self.target.parameter(self, word, dtype)  # type: ignore[no-any-return]

    def foreign_value(self, value: Value) -> str:
        def fetch() -> str:
            if value in self.plan.recomputed:
                self.lower(value.source)
                return self.names[value]
            return memory.read(self, value.dtype, self.frame_word(self.plan.spills[value]))

        self.names[value] = self.at_entry(value, fetch)
        return self.names[value]

    def defined(self, value: Value, name: str) -> None:
        self.names[value] = name
        if value in self.plan.spills:
            memory.write(self, value.dtype, self.frame_word(self.plan.spills[value]), name)

    def is_exported(self, value: Value) -> bool:
        return value in self.plan.spills

    def body(self, statements: list[Statement]) -> None:
        lower_in_parts(self, statements)

    def is_alone(self) -> str:
        return self.share.get("alone", "0")

    def private_table(self) -> tuple[str, str]:
        """This thread's table, and somewhere harmless for adds whose guard is false."""
        iterations = self.at_entry("iterations", lambda: self.put("sub i64 %end, %begin"))
        alone = self.share["alone"]
        if self.is_first_in_place:
            alone = self.at_entry(
                "is first", lambda: self.put(f"zext i1 {self.put('icmp eq i64 %worker, 0')} to i64")
            )
        arguments = (
            self.word(CONTEXT),
            self.share["worker"],
            alone,
            iterations,
            str(self.adds_each),
        )
        spare = self.at_entry(
            "spare",
            lambda: self.put(
                f"ptrtoint ptr {self.allocate(f'[{line_shadows.WINDOW} x i8]', 'zeroinitializer')} to i64"
            ),
        )
        return self.at_entry("table", lambda: self.routine(scatter_tables.table_of, None, *arguments)), spare

    def finish(self, header: str) -> None:
        self.rooms.close()
        super().finish(header)

    def _stack(self, statement: Statement) -> str:
        return self.at_entry(statement.room, lambda: self.rooms.take(statement.room[1]))

    def _frame(self, statement: Statement) -> str:
        return self.put(f"ptrtoint {self.frame_word(statement.number)} to i64")

    def _share(self, statement: Statement) -> str:
        return self.share[statement.word]

    def _result(self, statement: Statement, value: str) -> None:
        memory.write(self, statement.args[0].dtype, self.frame_word(statement.number), value)

    def _parallel(self, statement: Statement, begin: str, end: str, may_share: str) -> None:
        """On the host: outline the body, and hand it to the thread pool."""
        body = TaskLowering(self.plan, self.name(self.function + ".loop"))
        body.share = {part: f"%{part}" for part in ("begin", "end", "worker", "alone")} | {"step": "1"}
        body.adds_each = math.ceil(min(per_iteration(statement, is_private_add), 1 << 20))
        body.is_first_in_place = any(s.spares_first_thread for s in statement.bodies[0])
        # It is called with integers. Were it to take a pointer, LLVM would think that it writes nothing.
        body.entry.append("%frame = inttoptr i64 %address to ptr")
        body.body(statement.bodies[0])
        if "table" in body.once:
            has_blocks = any(inner.code == "shadow" for inner in walk([statement]))
            body.routine(scatter_tables.end_share, None, body.once["table"], str(int(has_blocks)))
        body.do("ret void")
        parameters = "i64 %address, i64 %begin, i64 %end, i64 %worker, i64 %alone"
        body.finish(f"internal void @{body.function}({parameters}) nounwind noinline")
        grain = self.select(may_share, i64, str(grain_of(statement)), str(1 << 61))
        addresses = [self.put(f"ptrtoint ptr {name} to i64") for name in (f"@{body.function}", "%frame")]
        self.routine(
            threads.run,
            None,
            self.word(CONTEXT),
            *addresses,
            begin,
            end,
            grain,
            str(int("table" in body.once)),
            str(_patience_for(statement)),
        )
