"""Lowering one function's statements to LLVM: control flow, slots and calls of outlined routines."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from itertools import islice

from sparsefield.dtypes import DataType, i32, i64, u1
from sparsefield.frontend.entry import trace_outlined
from sparsefield.frontend.func import Outlined
from sparsefield.numba_ext.codegen import functions, memory, scalars
from sparsefield.numba_ext.codegen.lanes.control import accumulating, lower_in_lanes
from sparsefield.numba_ext.codegen.module import Module, Text, literal, type_of
from sparsefield.numba_ext.codegen.scatter_adds import PrivateAdds
from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.forms import form_of
from sparsefield.numba_ext.ir.reading import read_program
from sparsefield.numba_ext.ir.statements import STRUCTURE, Slot, Space, Statement, Static, Value
from sparsefield.numba_ext.passes.normal.dead_code import finish
from sparsefield.numba_ext.passes.normal.schedule import schedule_loops
from sparsefield.numba_ext.passes.normal.simplify import simplify
from sparsefield.routines import cells, faults
from sparsefield.tracing.context import INTERRUPT
from sparsefield.tracing.operations import ACCESSES, LoweredBy
from sparsefield.tracing.program import CONTEXT, SITE_BASE

# LLVM's loop vectoriser takes time quadratic in the statements of a body.
_VECTORISE_LIMIT = 1200
_MOST_STREAMS = 24
_ROUTINES = {
    "lookup": cells.find,
    "activate": cells.activate,
    "mark": cells.mark,
    "append": cells.append,
    "length": cells.length,
    "is_active": cells.is_active,
    "deactivate": cells.deactivate,
}


def _is_open_to_llvm(loop: Statement) -> bool:
    """In a routine. LLVM's vectoriser gets some running minima and maxima of floats wrong."""
    inner = list(islice(walk(loop.bodies[0]), _VECTORISE_LIMIT))
    return len(inner) < _VECTORISE_LIMIT and not any(
        s.code in ("min", "max") and s.result.dtype.is_float for s in inner
    )


def _streams_in(loop: Statement) -> int:
    """How many separate addresses go up with its counter."""
    accesses = (s for s in islice(walk(loop.bodies[0]), _VECTORISE_LIMIT) if s.code in ACCESSES)
    places = {(access.args[0], form_of(access.args[1])[0]) for access in accesses}
    return sum(loop.result in dict(terms) for _, terms in places)


class Lowering(Text):
    """Subclasses say where parameters come from, and what to do with values from outside."""

    # Raw memory in the runtime's own routines is the structure of trees and builders, never a cell.
    raw_space: Space | None = None
    is_in_lanes = False

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.target = module.target
        self.names: dict[Value, str] = {}
        self.once: dict[Hashable, str] = {}
        self.exits: dict[int, str] = {}
        # While a batch runs: what reads one lane's values, at each use, and where its variables are.
        self.fetchers: dict[Value, Callable[[], str]] = {}
        self.slots: dict[Slot, str] = {}
        self.adds = PrivateAdds(self)

    def parameter(self, word: int, dtype: DataType = i64) -> str:
        raise NotImplementedError

    def foreign_value(self, value: Value) -> str:
        raise AssertionError(f"{value.source!r} is used where it is not visible")

    def defined(self, value: Value, name: str) -> None:
        self.names[value] = name

    def is_exported(self, value: Value) -> bool:
        """Whether another function of the kernel uses the value."""
        return False

    def use(self, value: Value) -> str:
        if value.constant is not None:
            return literal(value)
        if value in self.fetchers:
            return self.fetchers[value]()
        return self.names.get(value) or self.foreign_value(value)

    def at_entry(self, key: Hashable, make: Callable[[], str]) -> str:
        """A value computed once, without branches, when the function starts."""
        if key not in self.once:
            lines, self.lines = self.lines, self.entry
            self.once[key] = make()
            self.lines = lines
        return self.once[key]

    def word(self, number: int) -> str:
        return self.at_entry(("word", number), lambda: self.parameter(number))

    def slot(self, slot: Slot) -> str:
        return self.at_entry(slot, lambda: self.allocate(type_of(slot.dtype), "zeroinitializer"))

    def faulted(self) -> str:
        return self.at_entry("faulted", lambda: self.allocate("i1", "false"))

    def guarded(
        self, guard: str, kind: str, action: Callable[[], str | None], otherwise: str = "zeroinitializer"
    ) -> str:
        """Run `action` only where the guard holds. Without a `kind` there is no result."""
        if guard == "-1":
            return action() or ""
        before, then, after = self.block, self.name("b"), self.name("b")
        self.do(f"br i1 {guard}, label %{then}, label %{after}{self.module.likely()}")
        self.begin(then)
        value, last = action(), self.block
        self.fall_into(after)
        return self.put(f"phi {kind} [{value}, %{last}], [{otherwise}, %{before}]") if kind else ""

    def routine(self, routine: Outlined, static: Static | None, *arguments: str) -> str:
        name = define_outlined(self.module, routine, static, len(arguments))
        given = ", ".join("i64 " + argument for argument in arguments)
        return self.put(f"call {_convention(self.module, routine)}i64 {name}({given})")

    def site(self, subject: int) -> str:
        return self.put(f"add i64 {self.word(SITE_BASE)}, {subject}")

    def body(self, statements: list[Statement]) -> None:
        self.statements(statements)

    def statements(self, statements: list[Statement]) -> None:
        for statement in statements:
            if statement.bodies or statement.code == "leave":
                self.adds.close()
            if statement.partials:
                with accumulating(self, statement.partials):
                    self.lower(statement)
            else:
                self.lower(statement)
        self.adds.close()

    def lower(self, statement: Statement) -> None:
        if statement.is_only_for_lanes:
            return
        code, names = statement.code, [self.use(arg) for arg in statement.args]
        match statement.operation.lowering:
            case LoweredBy.SCALAR:
                name = scalars.pure(self, statement, names)
            case LoweredBy.MEMORY:
                name = memory.lower(self, statement, names)
            case LoweredBy.STRUCTURE:
                name = self._structural(statement, *names)
            case LoweredBy.TARGET:
                name = getattr(self.target, code)(self, statement, *names)
            case _:
                name = getattr(self, "_" + code)(statement, *names)
        if statement.result is not None and code != "for":
            self.defined(statement.result, name)

    def _parameter(self, statement: Statement) -> str:
        return self.at_entry(
            statement, lambda: self.parameter(statement.parameter[0], statement.result.dtype)
        )

    def _stack(self, statement: Statement) -> str:
        return self.at_entry(statement.room, lambda: self.allocate(f"[{statement.room[1]} x i8]"))

    def _item(self, statement: Statement, address: str, ok: str) -> str:
        safe = self.put(f"select i1 {ok}, i64 {address}, i64 {self.word(CONTEXT)}")
        word = self.put(
            f"load i64, ptr {memory.pointer(self, safe)}, align 8{self.module.alias_tag(STRUCTURE)}"
        )
        return self.put(f"select i1 {ok}, i64 {word}, i64 0")

    def _in_any_lane(self, statement: Statement, truth: str) -> str:
        return truth

    def _variable(self, slot: Slot) -> str:
        return self.slots.get(slot) or self.slot(slot)

    def _get(self, statement: Statement) -> str:
        return self.put(f"load {type_of(statement.result.dtype)}, ptr {self._variable(statement.slot)}")

    def _set(self, statement: Statement, value: str) -> None:
        self.do(f"store {type_of(statement.slot.dtype)} {value}, ptr {self._variable(statement.slot)}")

    def branch(self, statement: Statement, condition: str, write: Callable[[int], None]) -> None:
        arms, after = (self.name("b"), self.name("b")), self.name("b")
        weights = (
            self.module.likely(statement.has_fallback) if statement.has_fallback or statement.is_rare else ""
        )
        self.do(f"br i1 {condition}, label %{arms[0]}, label %{arms[1]}{weights}")
        for arm, label in enumerate(arms):
            self.begin(label)
            write(arm)
            self.do(f"br label %{after}")
        self.begin(after)

    def _if(self, statement: Statement, condition: str) -> None:
        self.branch(statement, condition, lambda arm: self.body(statement.bodies[arm]))

    def must_stop(self, loop: Statement) -> str:
        """Whether a fault or Ctrl-C ends the loop after this iteration."""
        stops = self.put(f"load i1, ptr {self.faulted()}") if loop.ends_at_fault else "false"
        if loop.is_polled:
            place = self.put(
                f"getelementptr i8, ptr {memory.pointer(self, self.word(CONTEXT))}, i64 {INTERRUPT}"
            )
            word = self.put(f"load volatile i64, ptr {place}, align 8{self.module.alias_tag('interrupt')}")
            stops = self.put(f"or i1 {stops}, {self.put(f'icmp ne i64 {word}, 0')}")
        return stops

    def counted(
        self, loop: Statement, begin: str, end: str, step: str, write: Callable[[], str | None]
    ) -> None:
        """A counting loop round what `write` writes. Without a `step`, that gives it."""
        before, top, latch, after = self.block, self.name("b"), self.name("b"), self.name("b")
        self.exits[loop.label] = after
        self.names[loop.result] = counter = self.name()
        self.do(f"br i1 {self.put(f'icmp slt i64 {begin}, {end}')}, label %{top}, label %{after}")
        self.begin(top)
        self.do(f"{counter} = phi i64 [{begin}, %{before}], [{counter}.next, %{latch}]")
        step = write() or step
        self.fall_into(latch)
        self.do(f"{counter}.next = add nsw i64 {counter}, {step}")
        is_more = self.put(f"icmp slt i64 {counter}.next, {end}")
        if (is_stopped := self.must_stop(loop)) != "false":
            is_more = self.select(is_stopped, u1, "false", is_more)
        hints = self.module.loop_hints(
            loop.stays_rolled or bool(loop.lanes), self.module.is_routine and _is_open_to_llvm(loop)
        )
        self.do(f"br i1 {is_more}, label %{top}, label %{after}{hints}")
        self.begin(after)

    def _for(self, loop: Statement, begin: str, end: str, step: str) -> None:
        if loop.lanes:
            self.is_in_lanes = True
            lower_in_lanes(self, loop, begin, end)
            self.is_in_lanes = False
        else:
            if _streams_in(loop) > _MOST_STREAMS:
                self.target.has_streams = True
            self.counted(loop, begin, end, step, lambda: self.body(loop.bodies[0]))

    def _while(self, statement: Statement) -> None:
        loop, after = self.name("b"), self.name("b")
        self.exits[statement.label] = after
        self.fall_into(loop)
        self.body(statement.bodies[0])
        hints = self.module.loop_hints(stays_rolled=False)
        self.do(f"br i1 {self.must_stop(statement)}, label %{after}, label %{loop}{hints}")
        self.begin(after)

    def _block(self, statement: Statement) -> None:
        self.exits[statement.label] = after = self.name("b")
        self.body(statement.bodies[0])
        self.fall_into(after)

    def _leave(self, statement: Statement) -> None:
        self.do(f"br label %{self.exits[statement.label]}")
        self.begin(self.name("b"))

    def _fence(self, statement: Statement) -> None:
        self.do(f"fence {self.target.scope} acq_rel")

    def extend_list(self, enlist: Statement, kind: str, indices: str, count: str) -> None:
        """Write 32-bit indices at the end of a list, of which the first `count` stay."""
        place = self.slot(enlist.slot)
        length = self.put(f"load i64, ptr {place}")
        end = self.put(f"getelementptr i32, ptr {self.use(enlist.args[0])}, i64 {length}")
        self.do(f"store {kind} {indices}, ptr {end}, align 4{self.module.alias_tag((enlist.slot,))}")
        self.do(f"store i64 {self.put(f'add i64 {length}, {count}')}, ptr {place}")

    def _enlist(self, statement: Statement, room: str, index: str) -> None:
        self.extend_list(statement, "i32", scalars.convert(self, index, statement.args[1].dtype, i32), "1")

    def check(self, check: Statement, ok: str, *values: str) -> None:
        (kind, subject), failed, after = check.fault, self.name("b"), self.name("b")
        self.do(f"br i1 {ok}, label %{after}, label %{failed}{self.module.likely()}")
        self.begin(failed)
        number = str(faults.KINDS.index(kind))
        self.routine(faults.record, None, self.word(CONTEXT), number, self.site(subject), *values)
        self.do(f"store i1 true, ptr {self.faulted()}")
        self.fall_into(after)

    _check = check

    def _call(self, statement: Statement, *arguments: str) -> str:
        return self.routine(*statement.callee, *arguments)

    def fresh(self) -> Lowering:
        """For another function of the module, which only computes."""
        return Lowering(self.module)

    def invoke(self, statement: Statement, arguments: Sequence[str], width: int = 0, mask: str = "") -> str:
        return functions.invoke(self, statement, arguments, width, mask)

    def _invoke(self, statement: Statement, *arguments: str) -> str:
        return self.invoke(statement, arguments)

    def private_table(self) -> tuple[str, ...]:
        raise NotImplementedError

    def is_alone(self) -> str:
        """1 where no other thread is running the loop."""
        return "0"

    def _structural(self, statement: Statement, tree: str, guard: str, *at: str) -> str:
        code, level = statement.code, statement.node.level
        extra = (
            [self.word(CONTEXT), self.site(statement.storage.subject)]
            if code in ("activate", "append")
            else []
        )
        if code == "append":
            extra.append("1" if statement.has_no_rival else self.is_alone())
        is_zeros = code == "lookup" and level.kind.has_blocks
        otherwise = self.put(f"add i64 {tree}, {level.layout.zeros}") if is_zeros else "0"
        return self.guarded(
            guard, "i64", lambda: self.routine(_ROUTINES[code], level, tree, *extra, *at), otherwise
        )


class _OutlinedLowering(Lowering):
    raw_space = STRUCTURE
    value = "0"

    def parameter(self, word: int, dtype: DataType = i64) -> str:
        return f"%a{word}"

    def _result(self, statement: Statement, value: str) -> None:
        self.value = scalars.convert(self, value, statement.args[0].dtype, i64)


def _convention(module: Module, routine: Outlined) -> str:
    return module.target.keeping_registers if routine.keeps_registers else ""


@lru_cache(256)
def _statements_of(routine: Outlined, static: Static | None, count: int, arch: str) -> list[Statement]:
    region = read_program(trace_outlined(routine, static, count, arch))
    schedule_loops(region)
    simplify(region)
    finish(region)
    return region.body


def define_outlined(
    module: Module, routine: Outlined, static: Static | None, count: int, name: str = ""
) -> str:
    """Add a routine to the module if it is not there, and return its name. One given a name is exported."""
    key = routine.key, static.key if static else None, count
    if module.borrowed is not None and static is None and routine.can_be_borrowed(count):
        module.borrowed[symbol := ".".join(routine.key)] = routine.key
        module.declarations[symbol] = f"declare i64 @{symbol}({', '.join(['i64'] * count)}) nounwind cold"
        return "@" + symbol
    if key not in module.definitions:
        module.definitions[key] = "@" + (name or f"{routine.key[1]}.{len(module.definitions)}")
        lowering = _OutlinedLowering(module)
        lowering.body(_statements_of(routine, static, count, module.target.arch))
        lowering.do(f"ret i64 {lowering.value}")
        parameters = ", ".join(f"i64 %a{word}" for word in range(count))
        linkage = "linkonce_odr" if name else "internal"
        # Numba's code calls an exported routine as a C function.
        convention = "" if name else _convention(module, routine)
        head = f"{linkage} {convention}i64 {module.definitions[key]}"
        lowering.finish(f"{head}({parameters}) nounwind {routine.manner}")
    return module.definitions[key]
