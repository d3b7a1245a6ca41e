"""Executing a function's statements into the program."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple

from sparsefield.frontend import loops, printing
from sparsefield.frontend.diagnosis import located
from sparsefield.frontend.expressions import NESTED_ARMS, OPERATORS, Expressions, combine
from sparsefield.frontend.markers import grouped, static
from sparsefield.frontend.order import InOrder
from sparsefield.frontend.results import as_declared, names_values, require_result, returned, zeros_like
from sparsefield.frontend.source import Source
from sparsefield.frontend.storage import Accumulator, Sequenced
from sparsefield.frontend.variables import Meeting, declare, overwrite, snapshot
from sparsefield.frontend.widening import accumulation, declare_first
from sparsefield.tracing.program import Region, acts
from sparsefield.values.control import Exit, branch, labelled, leave, when
from sparsefield.values.matrix import Matrix
from sparsefield.values.scalar import SCALARS, Reference, Scalar, assign, dtype_of, report, unary
from sparsefield.values.struct import Struct
from sparsefield.values.types import as_element_type, conform, leaves

ATOMIC_OPERATORS = ("add", "sub", "mul", "and", "or", "xor")
# What a statement returns when the rest of its block is skipped.
BREAK, CONTINUE, RETURN, JUMPED = "break", "continue", "return", "jumped"


class Loop(NamedTuple):
    """Where `break` and `continue` go: a label, an `Exit`, or None in a loop that Python unrolls."""

    on_break: Any
    on_continue: Any
    is_parallel: bool = False


def _is_static(node: Any) -> bool:
    function = getattr(node, "func", None)
    return "static" in (getattr(function, "id", None), getattr(function, "attr", None))


def _is_float(value: Any) -> bool:
    return any(isinstance(leaf, SCALARS) and dtype_of(leaf).is_float for leaf in leaves(value))


def _may_widen(target: Any) -> bool:
    return any(hasattr(entry, "variable") and entry.variable.widen for entry in leaves(target))


def _admit(target: Any, operator: str, value: Any) -> None:
    for entry, term in zip(leaves(target), conform(value, target), strict=True):
        entry.admit(operator, term)


def _jumps_at_run_time(statements: list[Any], is_conditional: bool = False) -> bool:
    """Whether a `break` or `continue` of this loop stands under a run-time `if`."""
    return any(
        _jumps_at_run_time(node.body + node.orelse, is_conditional or not _is_static(node.test))
        if isinstance(node, ast.If)
        else is_conditional and isinstance(node, ast.Break | ast.Continue)
        for node in statements
    )


class Statements(Expressions):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.loops: list[Loop] = []
        self.exit, self.returns = Exit(), Meeting()
        # What each `return` gave, unread: a cell or a variable can be handed on as such.
        self.returned: list[Any] = []
        self.kinds_returned: set[bool] = set()
        self.outside: set[str] = set()
        self.statements: list[ast.stmt] = []

    def run(self) -> Any:
        arguments = list(self.scopes[0].values())
        # A caller's `loop_config` covers this function's first loop, and still the caller's own next one.
        callers_request = self.program.serialize_next
        self.program.serialize_next &= not self.source.is_library
        if self.block(self.source.definition.body) != RETURN and self.returns.arrivals:
            self._return_nothing()
        if not self.source.is_library:
            self._warn_of_unkept_promises()
        self.program.serialize_next = callers_request or (self.program.serialize_next and self.program.at_top)
        self.exit.arrive()
        self.scopes.clear()
        self.captures.clear()
        if self.exit.label and not any(all(given is value for value in self.returned) for given in arguments):
            return self.returns.result()
        return self.returned[-1] if self.returned else None

    def _warn_of_unkept_promises(self) -> None:
        name, declared = self.source.code.co_name, self.source.annotations.get("return")
        self.at(self.source.definition)
        is_unmet = self.program.serialize_next and not self.program.has_serialized
        if is_unmet and self.program.call_depth == 1:
            self.program.warn(f"no loop follows loop_config in {name}; put it directly above its loop")
        if False not in self.kinds_returned and names_values(declared):
            self.program.warn(f"{name} is annotated to return {declared}, and returns nothing")

    def _return_nothing(self) -> None:
        """Other paths return a value. Whether this one can be taken is known only at run time."""
        if not self.source.is_library:
            report(False, "foreign", f"{self.source.code.co_name} ended without returning a value")
        self.returned.append(nothing := zeros_like(self.returns.arrivals[0][1]))
        self.returns.add(nothing)

    def block(self, statements: list[Any]) -> str | None:
        for node in statements:
            self.at(node)
            self.statements = statements
            try:
                self.program.spend("statements")
                outcome = self.evaluate(node)
            except Exception as error:
                raise self._located(error) from None
            if outcome:
                return outcome  # type: ignore[no-any-return]
        return None

    def _located(self, error: Exception) -> Exception:
        if self.source.is_library and self.program.call_depth > 1:
            return error
        return located(error, self.source.describe(self.line))

    def _is_marked_static(self, node: Any) -> bool:
        return _is_static(node) or (isinstance(node, ast.Call) and self._names(node.func) is static)

    def _names(self, node: Any) -> Any:
        return self.globals.get(node.id) if isinstance(node, ast.Name) else None

    def _condition(self, node: Any) -> Any:
        test = self.value(node)
        if isinstance(test, Matrix):
            raise TypeError("a condition must be a scalar; reduce this one with all(...) or any(...)")
        return test

    def Expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def Pass(self, node: Any) -> None:
        pass

    def Global(self, node: ast.Global) -> None:
        self.outside.update(node.names)

    Nonlocal = Global

    def Assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        if self._is_marked_static(node.value):
            for target in node.targets:
                self.bind(target, value)
            return
        value = snapshot(value)
        self.at(node)
        for target in node.targets:
            self._assign(target, value, None if self.source.is_library else node.value)

    def AnnAssign(self, node: ast.AnnAssign) -> None:
        element_type = as_element_type(self.evaluate(node.annotation))
        value = returned(self.value(node.value) if node.value else 0, element_type)
        self._assign(node.target, value)
        if isinstance(node.target, ast.Name):
            held = [dtype_of(leaf) for leaf in leaves(self.evaluate(node.target))]
            if held != [dtype_of(leaf) for leaf in leaves(value)]:
                self.program.warn(
                    f"`{node.target.id}` keeps the type it was first given, and does not become "
                    f"{element_type}; use another name"
                )

    def NamedExpr(self, node: ast.NamedExpr) -> Any:
        self._assign(node.target, self.value(node.value), node.value)
        return self.evaluate(node.target)

    def _assign(self, target: Any, value: Any, given: ast.expr | None = None) -> None:
        """`given` is the value as it was written, unless the variable's type is not to depend on that."""
        if isinstance(target, ast.Tuple | ast.List):
            pairs, parts = self.unpack(target, value), getattr(given, "elts", [])
            spellings = parts if len(parts) == len(pairs) else [given] * len(pairs)
            for (part, item), spelling in zip(pairs, spellings, strict=True):
                self._assign(part, item, spelling)
        elif not isinstance(target, ast.Name):
            self._overwrite(self._target(target), value, target, given)
        elif target.id in self.outside:
            raise TypeError(
                f"a kernel cannot change Python's `{target.id}`; return the value, or use a field"
            )
        elif (scope := next((s for s in reversed(self.scopes) if target.id in s), None)) is None:
            self.scopes[-1][target.id] = declare_first(value, given, target.id, self.statements)
        elif isinstance(scope[target.id], (*SCALARS, Matrix, Struct, list, tuple)):
            try:
                self._overwrite(scope[target.id], value, target, given)
            except TypeError as error:
                raise TypeError(
                    f"`{target.id}` keeps the type and shape it was first given: {error}"
                ) from None
        elif scope is self.scopes[-1]:
            scope[target.id] = declare(value)
        else:
            raise TypeError(f"`{target.id}` is fixed at compile time, so an inner block cannot change it")

    def _overwrite(self, place: Any, value: Any, target: ast.expr, given: ast.expr | None) -> None:
        if given and _may_widen(place) and (operator := accumulation(target, given)):
            _admit(place, operator, value)
        overwrite(place, value)

    def _target(self, node: Any) -> Any:
        target = self.evaluate(node)
        if isinstance(target, Accumulator):
            raise TypeError("a matrix builder only takes `A[i, j] += value` and `A[i, j] -= value`")
        return target

    def AugAssign(self, node: ast.AugAssign) -> None:
        name, target = OPERATORS[type(node.op)], self.evaluate(node.target)
        order = InOrder()
        order.add(target)
        value = self.value(node.value)
        self.at(node)
        if name in ATOMIC_OPERATORS and _may_widen(target):
            _admit(target, name, value)
        if isinstance(target, Accumulator):
            target.augment(name, value)
        elif (earlier := order.overtaken()) is not None:
            overwrite(target, combine(name, earlier, value))
        elif name not in ATOMIC_OPERATORS or (name == "mul" and _is_float(value) and not _is_float(target)):
            overwrite(target, combine(name, snapshot(target), value))
        else:
            operands = [value] if isinstance(target, Scalar) and isinstance(value, SCALARS) else None
            for entry, operand in zip(leaves(target), operands or conform(value, target), strict=True):
                if not isinstance(entry, Reference):
                    assign(entry, operand)
                entry.atomic(name, operand)

    def Assert(self, node: ast.Assert) -> None:
        if self.program.settings.debug:
            test = self._condition(node.test)
            has_calls = node.msg and any(isinstance(part, ast.Call) for part in ast.walk(node.msg))
            with when(unary("not", test)) if has_calls else nullcontext():
                printing.assert_(test, self.value(node.msg) if node.msg else ast.unparse(node.test))
            return
        # It is not tested, but what the condition does still happens.
        program, first = self.program, len(self.program.variables)
        with program.inside(Region(program.region)) as region:
            self.evaluate(node.test)
        if any(isinstance(part, ast.NamedExpr) for part in ast.walk(node.test)) or acts(region, first):
            program.region.operations += region.operations

    def _chain(self, node: ast.If) -> list[ast.If]:
        """An `if` and the `elif`s after it, up to the first that is static."""
        links = [node]
        while len(rest := links[-1].orelse) == 1 and isinstance(rest[0], ast.If):
            if self._is_marked_static(rest[0].test):
                break
            links.append(rest[0])
        return links

    def _long_if(self, links: list[ast.If]) -> str | None:
        """One block that each arm leaves, since nesting the arms would be slow to compile."""
        label, outcomes, last = self.program.new_label(), set(), links[-1].orelse
        with labelled("block", label), self.scope():
            for link in links:
                self.at(link)
                test = self._condition(link.test)
                if isinstance(test, Scalar):
                    with self.scope(branch(test)[0]):
                        outcomes.add(outcome := self.block(link.body))
                        if outcome is None:
                            leave(label)
                elif test:
                    last = link.body
                    break
            with self.scope():
                outcomes.add(self.block(last))
        return RETURN if outcomes == {RETURN} else None

    def If(self, node: ast.If) -> str | None:
        if self._is_marked_static(node.test):
            with self.scope():
                return self.block(node.body if self.evaluate(node.test) else node.orelse)
        if len(links := self._chain(node)) > NESTED_ARMS:
            return self._long_if(links)
        test = self._condition(node.test)
        arms = [node.body, node.orelse] if isinstance(test, Scalar) else [node.body if test else node.orelse]
        outcomes = set()
        for region, body in zip(branch(test if isinstance(test, Scalar) else True), arms, strict=False):
            with self.scope(region):
                outcomes.add(self.block(body))
        return RETURN if outcomes == {RETURN} else None

    def While(self, node: ast.While) -> None:
        self._refuse_else(node)
        label = self.program.new_label()
        with labelled("while", label):
            test = self._condition(node.test)
            with when(unary("not", test)):
                leave(label)
            with self.scope():
                self._iterate(node.body, label)

    def _refuse_else(self, node: Any) -> None:
        if node.orelse:
            raise TypeError("a loop cannot have an `else` in a kernel; set a flag before `break` instead")

    def _iterate(self, body: list[Any], label: int, is_parallel: bool = False) -> None:
        following = Exit()
        self.loops.append(Loop(label, following, is_parallel))
        self.block(body)
        self.loops.pop()
        following.arrive()

    def For(self, node: ast.For) -> str | None:
        self._refuse_else(node)
        is_serialized, self.program.serialize_next = self.program.serialize_next, False
        source = self.evaluate(node.iter)
        self.program.serialize_next = is_serialized
        self.at(node)
        if self._is_marked_static(node.iter) or not loops.runs_at_run_time(source):
            return self._unrolled(node, source)
        if not self.source.is_library:
            inner = getattr(node.iter, "args", None) if isinstance(source, grouped) else None
            self.program.naming = inner[0] if inner else node.iter
        label = self.program.new_label()
        with loops.over(source, label) as (index, is_parallel), self.scope():
            if not (self.source.is_library or isinstance(source, Sequenced)):
                self.program.loops[label] = (
                    node.target,
                    isinstance(source, grouped),
                    tuple(i.id for i in index),
                )
            if isinstance(source, grouped):
                self.bind(node.target, declare(Matrix.of(index, (len(index),))) if index else ())
            elif len(getattr(node.target, "elts", [0])) != len(index):
                raise TypeError(f"this loop has {len(index)} indices; name each one, or use grouped(...)")
            else:
                self.bind(node.target, declare(index if hasattr(node.target, "elts") else index[0]))
            self._iterate(node.body, label, is_parallel)
        return None

    @contextmanager
    def _landing(self, is_needed: bool) -> Iterator[int | None]:
        with ExitStack() as stack:
            label = self.program.new_label() if is_needed else None
            if label:
                stack.enter_context(labelled("block", label))
            yield label

    def _unrolled(self, node: ast.For, source: Any) -> str | None:
        jumps, outcome = _jumps_at_run_time(node.body), None
        is_serialized = self.program.serialize_next
        with self._landing(jumps) as on_break:
            for item in self.unroll(source):
                self.program.serialize_next |= is_serialized
                with self._landing(jumps) as on_continue, self.scope():
                    self.bind(node.target, item)
                    self.loops.append(Loop(on_break, on_continue))
                    outcome = self.block(node.body)
                    self.loops.pop()
                if not jumps and outcome not in (None, CONTINUE):
                    return None if outcome == BREAK else outcome
        return None

    def _jump(self, destination: Any, unrolled: str) -> str:
        if destination is None:
            return unrolled
        destination.jump() if isinstance(destination, Exit) else leave(destination)
        return JUMPED

    def Break(self, node: ast.Break) -> str:
        if self.loops[-1].is_parallel:
            raise TypeError("a parallel loop cannot `break`; put sf.loop_config(serialize=True) before it")
        return self._jump(self.loops[-1].on_break, BREAK)

    def Continue(self, node: ast.Continue) -> str:
        return self._jump(self.loops[-1].on_continue, CONTINUE)

    def Return(self, node: ast.Return) -> str:
        if any(loop.is_parallel for loop in self.loops):
            raise TypeError(
                "cannot `return` from a parallel loop; put sf.loop_config(serialize=True) before it"
            )
        value = self.evaluate(node.value) if node.value else None
        value = snapshot(value) if self.program.call_depth == 1 else value
        if value is not None and "return" in self.source.annotations:
            value = as_declared(value, self.source.annotations["return"], self.program.call_depth == 1)
        if value is not None and self.program.call_depth == 1:
            require_result(value)
        self.kinds_returned.add(value is None)
        if len(self.kinds_returned) > 1:
            raise TypeError("one `return` gives a value and another none; return a value on every path")
        self.returned.append(value)
        if not self.exit.is_certain:
            if value is not None:
                self.returns.add(value)
            self.exit.jump()
        return RETURN
