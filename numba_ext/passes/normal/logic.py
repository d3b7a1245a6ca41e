"""One form for a condition, however it is spelled: comparisons joined by `and`, `or` and negation.

Programs keep truths in integers, as flags or as the entries of a compared vector, and test the least or the
greatest of several indices. Either would hide from the other passes what is tested. Each rule is an identity.
"""

from __future__ import annotations

from collections.abc import Callable

from sparsefield.dtypes import u1
from sparsefield.numba_ext.ir.statements import FALSE, TRUE, Statement, Value
from sparsefield.numba_ext.ir.truths import OPPOSITE, negation_of
from sparsefield.numba_ext.passes.normal.arithmetic import decide

Build = Callable[..., Value]
_JOINS = {"and": "and", "mul": "and", "or": "or"}
_MOST_NESTED = 3


def truth_in(number: Value) -> Value | None:
    """The truth that an integer was cast from."""
    source = number.source
    is_cast = source and source.code == "cast" and source.args[0].dtype is u1 and not number.dtype.is_float
    return source.args[0] if is_cast else None


def _as_truth(number: Value) -> Value | None:
    return {0: FALSE, 1: TRUE}.get(number.constant) or truth_in(number)


def _of_truths(code: str, a: Value, b: Value) -> Value | None:
    if a.constant is not None:
        a, b = b, a
    if code == "xor" and b is TRUE and (negated := negation_of(a)):
        return negated
    if b is (TRUE if code == "and" else FALSE) or (a is b and code != "xor"):
        return a
    return b if b.constant is not None and code != "xor" else None


def _chosen(build: Build, condition: Value, a: Value, b: Value) -> Value | None:
    if b in (condition, FALSE):
        return build("and", u1, condition, a)
    if a in (condition, TRUE):
        return build("or", u1, condition, b)
    if a is FALSE or b is TRUE:
        return _chosen(build, build("xor", u1, condition, TRUE), b, a)
    return None


def _is_extreme(number: Value) -> bool:
    return number.source is not None and number.source.code in ("min", "max")


def _is_of_few(number: Value, depth: int) -> bool:
    """Whether it is the extreme of a few computed values. A clamp and a running extreme are not."""
    if _is_extreme(number):
        return depth > 0 and all(_is_of_few(arg, depth - 1) for arg in number.source.args)
    return number.source is not None and number.source.code != "get"


def _compared(build: Build, code: str, number: Value, limit: Value) -> Value | None:
    if (truth := truth_in(number)) and limit.constant is not None:
        no, yes = (decide(code, n - limit.constant, n - limit.constant) for n in (0, 1))
        return None if no == yes else truth if yes else build("xor", u1, truth, TRUE)
    if code not in ("eq", "ne") and _is_extreme(number) and _is_of_few(number, _MOST_NESTED):
        join = "and" if (number.source.code == "min") == (code in ("gt", "ge")) else "or"
        return build(join, u1, *[build(code, u1, arg, limit) for arg in number.source.args])
    return None


def plainer(statement: Statement, build: Build) -> Value | None:
    """An equal value for a statement that gives no float. `build` makes and simplifies a statement."""
    code, args, dtype = statement.code, statement.args, statement.result.dtype
    if dtype is u1 and code in ("and", "or", "xor", "select"):
        return _chosen(build, *args) if code == "select" else _of_truths(code, *args)
    if code in OPPOSITE:
        return None if args[0].dtype.is_float else _compared(build, code, *args)
    if code == "cast" and dtype is u1:
        return truth_in(args[0])
    if (code in _JOINS or code == "select") and all(truths := [_as_truth(arg) for arg in args[-2:]]):
        return build("cast", dtype, build(_JOINS.get(code, code), u1, *args[:-2], *truths))
    return None
