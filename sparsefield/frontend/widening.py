"""A variable that starts as a bare literal takes the type of what is accumulated into it.

Usually nothing has read the variable by then, and its declaration is written again. Otherwise the code so far
has used the narrow type, so the trace goes on only to learn the other types, and is then repeated with them.
A variable is known from one attempt to the next by the calls that lead to it and by its turn among them.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from sparsefield.dtypes import DataType, i64, promote, u1, u32
from sparsefield.errors import CompileError
from sparsefield.frontend.variables import declare
from sparsefield.tracing.limits import Budget
from sparsefield.tracing.program import Program, active
from sparsefield.values.locals import Variable, common_type
from sparsefield.values.matrix import Matrix
from sparsefield.values.scalar import SCALARS, dtype_of, resolve
from sparsefield.values.struct import Struct
from sparsefield.values.types import leaves

T = TypeVar("T")
ATTEMPT_LIMIT = 20
_BIT_OPERATORS = ast.BitAnd, ast.BitOr, ast.BitXor, ast.LShift, ast.RShift
_ACCUMULATING: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"
}  # fmt: skip


def _called(node: ast.AST) -> str:
    function = getattr(node, "func", None)
    return getattr(function, "id", None) or getattr(function, "attr", "")


def is_literal(node: ast.AST) -> bool:
    """Whether this spells numbers with no type: `0`, `-1 / 3`, `Vector([0.0] * n)`."""
    match node:
        case ast.Constant():
            return True
        case ast.UnaryOp(operand=part) | ast.ListComp(elt=part):
            return is_literal(part)
        case ast.BinOp(left=left, right=right):
            return is_literal(left) and (isinstance(left, ast.List) or is_literal(right))
        case ast.List(elts=parts) | ast.Tuple(elts=parts):
            return all(map(is_literal, parts))
        case ast.Call(args=parts, keywords=named) if _called(node) in ("Vector", "Matrix", "Struct"):
            return all(map(is_literal, [*parts, *(keyword.value for keyword in named)]))
    return False


def accumulation(target: ast.AST, value: ast.AST) -> str | None:
    """The outermost operator of `value`, if it combines `target` with other terms, as `s + v` does."""
    name, parts = _called(value), getattr(value, "args", [])
    if isinstance(value, ast.BinOp):
        name, parts = _ACCUMULATING.get(type(value.op), ""), [value.left, value.right]
        parts = parts[:1] if name == "sub" else parts
    elif name not in ("min", "max"):
        return None
    for part in parts if name else []:
        if (type(part) is type(target) and ast.unparse(part) == ast.unparse(target)) or accumulation(
            target, part
        ):
            return name
    return None


def _passed_on(node: ast.AST) -> Iterator[str]:
    """The names whose being a float would make this expression one."""
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Subscript):
        yield from _passed_on(node.value)
    elif isinstance(node, ast.BinOp | ast.UnaryOp | ast.Tuple | ast.List | ast.Attribute):
        for part in ast.iter_child_nodes(node):
            yield from _passed_on(part)


def _is_index(name: str, block: list[ast.stmt]) -> bool:
    """Whether the name stands where only an integer can."""
    for node in (node for statement in block for node in ast.walk(statement)):
        parts: list[ast.AST] = [node.slice] if isinstance(node, ast.Subscript) else []
        if isinstance(node, ast.Call) and _called(node) in ("range", "ndrange"):
            parts = list(node.args)
        elif isinstance(getattr(node, "op", None), _BIT_OPERATORS):
            parts = list(ast.iter_child_nodes(node))
        if any(name in _passed_on(part) for part in parts):
            return True
    return False


def _type_of_sum(start: DataType, operator: str, term: DataType) -> DataType:
    if start is u1 and (operator in ("and", "or", "xor") or (operator == "mul" and term is u1)):
        return u1
    if start is u1 and operator in ("add", "sub", "mul"):
        start = resolve(int)
    if term.is_float:
        return promote(promote(start, resolve(float)), term)
    # In u32 a sum could not go below zero.
    return promote(start, i64 if term is u32 else term)


class Widths:
    """What the attempts at one program have learnt."""

    def __init__(self) -> None:
        self.learnt: dict[int, DataType] = {}
        self.numbers: dict[tuple[int, Hashable, int], int] = {}
        self.turns: Counter[tuple[int, Hashable]] = Counter()
        self.call, self.is_stale = -1, False

    def number(self, thing: Hashable) -> int:
        """Of the next call or declaration of `thing`. It is the same in each attempt."""
        self.turns[self.call, thing] += 1
        return self.numbers.setdefault((self.call, thing, self.turns[self.call, thing]), len(self.numbers))

    def declare(self, value: Any, name: str, block: list[ast.stmt]) -> Any:
        """As `variables.declare`, for a variable that may widen. It is visible in `block`."""
        if type(value) in (tuple, list):
            return type(value)(self.declare(item, name, block) for item in value)
        if isinstance(value, Struct):
            members = {member: self.declare(value[member], name, block) for member in value.members}
            return Struct.of(members, value.struct_type)
        if not isinstance(value, (*SCALARS, Matrix)):
            return declare(value)
        number, entries, program = self.number(name), leaves(value), active()
        variable = Variable(self.learnt.get(number) or common_type(entries), len(entries))
        gap = program.gap()

        def widen(operator: str, term: DataType) -> None:
            wider = _type_of_sum(variable.dtype, operator, term)
            if wider is variable.dtype or (
                wider.is_float > variable.dtype.is_float and _is_index(name, block)
            ):
                return
            self.learnt[number] = wider
            self.is_stale |= variable.is_used
            variable.retype(wider)
            gap.operations.clear()
            with program.inside(gap):
                variable.declare(entries)

        with program.inside(gap):
            values = variable.declare(entries)
        variable.widen, places = widen, variable.holding(values)
        return Matrix.of(places, value.shape) if isinstance(value, Matrix) else places[0]


def declare_first(value: Any, given: ast.AST | None, name: str, block: list[ast.stmt]) -> Any:
    """A variable from its first assignment. One that starts as a truth value may come to count, too."""
    widths = active().prepared.get(Widths)
    is_truth = isinstance(value, (*SCALARS, Matrix)) and all(dtype_of(leaf) is u1 for leaf in leaves(value))
    if widths and given and (is_truth or is_literal(given)):
        return widths.declare(value, name, block)
    return declare(value)


def ask_for_another_attempt() -> None:
    if Widths not in active().prepared:
        raise RecursionError("a real_func can call itself only in a kernel")
    active().prepared[Widths].is_stale = True


@contextmanager
def calling(function: Hashable) -> Iterator[None]:
    widths = active().prepared.get(Widths) or Widths()
    caller, widths.call = widths.call, widths.number(function)
    yield
    widths.call = caller


def until_settled(program: Program, attempt: Callable[[], T]) -> T:
    """Trace into the program's top level, again if a variable widened after its use, or on request."""
    widths = program.prepared[Widths] = Widths()
    start, tasks = len(program.top.operations), program.tasks
    for _ in range(ATTEMPT_LIMIT):
        program.budget = Budget()
        result = attempt()
        program.budget = None
        if not widths.is_stale:
            return result
        widths.is_stale = program.serialize_next = False
        for written in (
            widths.turns,
            program.notes,
            program.warnings,
            program.deactivated,
            program.no_activate,
        ):
            written.clear()
        del program.top.operations[start:]
        program.tasks, program.epoch, program.is_repeated = tasks, program.epoch + 1, True
    raise CompileError(
        f"in {program.name}, over {ATTEMPT_LIMIT} sums take their types from one another; "
        "start them with a type, as in s = sf.f64(0)"
    )
