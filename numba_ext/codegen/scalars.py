"""LLVM instructions for the pure statements. Integers wrap, and every result is defined."""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import DataType, i64, u1
from sparsefield.numba_ext.codegen.module import Text, type_of
from sparsefield.numba_ext.ir.statements import Statement
from sparsefield.tracing.operations import MATH

FAST = "reassoc contract nsz arcp"
_FLOAT = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}
_INTRINSIC = {"abs": "fabs", "min": "minnum", "max": "maxnum"}
_INTRINSIC |= {name: name for name in ("sqrt", "floor", "ceil", "round", "rint", "trunc", "copysign")}
_FLOAT_TEST = {"lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge", "eq": "oeq", "ne": "une"}


def convert(text: Text, name: str, source: DataType, target: DataType) -> str:
    start, end = type_of(source), type_of(target)
    if start == end:
        return name
    if target is u1:
        return text.put(f"fcmp une {start} {name}, 0.0" if source.is_float else f"icmp ne {start} {name}, 0")
    if source.is_float and not target.is_float:
        # Out of range, LLVM's result is poison, which could slip through a bounds check. Freezing fixes it.
        via = "i64" if target.bits == 64 or (target.bits == 32 and not target.is_signed) else "i32"
        code = "fptoui" if target.bits == 64 and not target.is_signed else "fptosi"
        whole = text.put(f"freeze {via} {text.put(f'{code} {start} {name} to {via}')}")
        return whole if via == end else text.put(f"trunc {via} {whole} to {end}")
    if source.is_float:
        code = "fpext" if target.bits > source.bits else "fptrunc"
    elif target.is_float:
        code = "sitofp" if source.is_signed else "uitofp"
    else:
        code = "trunc" if target.bits < source.bits else "sext" if source.is_signed else "zext"
    return text.put(f"{code} {start} {name} to {end}")


def _affine(text: Text, statement: Statement, names: list[str]) -> str:
    """Older atoms come first, so that partial sums can leave inner loops."""
    total, (factors, shift) = "", statement.attribute
    for atom, name, factor in zip(statement.args, names, factors, strict=True):
        term = convert(text, name, atom.dtype, i64)
        term = term if factor == 1 else text.put(f"mul i64 {term}, {factor}")
        total = text.put(f"add i64 {total}, {term}") if total else term
    return text.put(f"add i64 {total or 0}, {i64.convert(shift)}") if shift or not total else total


def _divide(text: Text, statement: Statement, a: str, b: str) -> str:
    """Dividing by zero gives 0, and the lowest integer over -1 wraps."""
    code, (left, right), kind = statement.code, statement.args, type_of(statement.result.dtype)
    is_quotient, divisor = code.endswith("div"), right.constant or 0
    if divisor > 0 and divisor & divisor - 1 == 0 and (left.low >= 0 or not code.startswith("raw")):
        shift = f"{'a' if left.dtype.is_signed else 'l'}shr {kind} {a}, {divisor.bit_length() - 1}"
        return text.put(shift if is_quotient else f"and {kind} {a}, {divisor - 1}")
    safe, is_odd = b, ""
    if right.low <= 0 and right.high >= -1:
        is_zero = text.put(f"icmp eq {kind} {b}, 0")
        is_odd = (
            text.put(f"or i1 {is_zero}, {text.put(f'icmp eq {kind} {b}, -1')}")
            if left.dtype.is_signed
            else is_zero
        )
        safe = text.put(f"select i1 {is_odd}, {kind} 1, {kind} {b}")
    sign = "u" if min(left.low, right.low) >= 0 else "s"
    result = text.put(f"{sign}{'div' if is_quotient else 'rem'} {kind} {a}, {safe}")
    if sign == "s" and not code.startswith("raw"):
        rest = text.put(f"srem {kind} {a}, {safe}") if is_quotient else result
        differs = text.put(f"icmp slt {kind} {text.put(f'xor {kind} {rest}, {safe}')}, 0")
        is_off = text.put(f"and i1 {differs}, {text.put(f'icmp ne {kind} {rest}, 0')}")
        fix = text.put(f"select i1 {is_off}, {kind} {-1 if is_quotient else safe}, {kind} 0")
        result = text.put(f"add {kind} {result}, {fix}")
    if is_odd and is_quotient:
        result = text.put(f"select i1 {is_odd}, {kind} {text.put(f'mul {kind} {a}, {b}')}, {kind} {result}")
    return result


def _integer_power(text: Text, dtype: DataType, base: str, exponent: str) -> str:
    """By squaring. A negative exponent gives 0, unless the base is 1 or -1."""
    kind, before, loop, done = type_of(dtype), text.name("b"), text.name("b"), text.name("b")
    total, square, rest = (text.name() for _ in range(3))
    text.fall_into(before)
    text.fall_into(loop)
    for name, first in ((total, "1"), (square, base), (rest, exponent)):
        text.do(f"{name} = phi {kind} [{first}, %{before}], [{name}.next, %{loop}]")
    factor = text.put(f"select i1 {text.put(f'trunc {kind} {rest} to i1')}, {kind} {square}, {kind} 1")
    text.do(f"{total}.next = mul {kind} {total}, {factor}")
    text.do(f"{square}.next = mul {kind} {square}, {square}")
    text.do(f"{rest}.next = lshr {kind} {rest}, 1")
    text.do(f"br i1 {text.put(f'icmp eq {kind} {rest}.next, 0')}, label %{done}, label %{loop}")
    text.begin(done)
    if not dtype.is_signed:
        return f"{total}.next"
    is_large = text.put(f"icmp ugt {kind} {text.put(f'add {kind} {base}, 1')}, 2")
    vanishes = text.put(f"and i1 {is_large}, {text.put(f'icmp slt {kind} {exponent}, 0')}")
    return text.put(f"select i1 {vanishes}, {kind} 0, {kind} {total}.next")


def arithmetic(text: Text, code: str, dtype: DataType, names: list[str], flags: str = "") -> str:
    """An operation whose operands all have type `dtype`."""
    kind, operands = type_of(dtype), ", ".join(names)
    typed = [(kind, name) for name in names]
    if dtype.is_float:
        if code in _FLOAT or code == "neg":
            return text.put(f"{_FLOAT.get(code, 'fneg')} {flags} {kind} {operands}")
        if code in _FLOAT_TEST:
            return text.put(f"fcmp {_FLOAT_TEST[code]} {kind} {operands}")
        if code in MATH or code == "raw_mod":
            return text.module.target.math(text, "fmod" if code == "raw_mod" else code, dtype, typed)  # type: ignore[no-any-return]
        return text.call(
            f"llvm.{_INTRINSIC[code]}.f{dtype.bits}",
            kind,
            *typed,
            flags=flags if code in ("min", "max") else "",
        )
    sign = "s" if dtype.is_signed else "u"
    if code in _FLOAT_TEST:
        return text.put(f"icmp {code if code in ('eq', 'ne') else sign + code} {kind} {operands}")
    if code in ("shl", "shr", "lshr"):
        count = text.put(f"and {kind} {names[1]}, {dtype.bits - 1}")
        shift = "ashr" if code == "shr" and dtype.is_signed else "shl" if code == "shl" else "lshr"
        return text.put(f"{shift} {kind} {names[0]}, {count}")
    if code in ("min", "max", "abs", "clz", "popcnt"):
        name = {"abs": "abs", "clz": "ctlz", "popcnt": "ctpop"}.get(code, sign + code)
        return text.call(f"llvm.{name}.{kind}", kind, *typed, *[("i1", "false")] * (code in ("abs", "clz")))
    if code == "pow":
        return _integer_power(text, dtype, *names)
    return text.put(f"{code} {kind} {operands}")


def pure(text: Text, statement: Statement, names: list[str]) -> str:
    code, args, dtype = statement.code, statement.args, statement.result.dtype
    if code == "affine":
        return _affine(text, statement, names)
    if code in ("cast", "index"):
        return convert(text, names[0], args[0].dtype, dtype)
    if code in ("bounded", "copy"):
        return names[0]
    if code == "bit_cast":
        return text.put(f"bitcast {type_of(args[0].dtype)} {names[0]} to {type_of(dtype)}")
    if code == "select":
        return text.put(f"select i1 {names[0]}, {type_of(dtype)} {names[1]}, {type_of(dtype)} {names[2]}")
    if code == "inside":
        return text.put(f"icmp ult i64 {names[0]}, {names[1]}")
    if code == "chunk":
        chunks = text.put(f"lshr i64 {names[0]}, {statement.attribute.bit_length() - 1}")
        return text.put(f"sub i64 64, {arithmetic(text, 'clz', i64, [chunks])}")
    if code in ("floordiv", "mod", "raw_div", "raw_mod") and not dtype.is_float:
        return _divide(text, statement, *names)
    flags: Any = (
        FAST if text.module.fast_math else "reassoc nsz" if statement.attribute == "any order" else ""
    )
    if statement.attribute == "in order":
        flags = flags.removeprefix("reassoc ")
    return arithmetic(text, code, args[0].dtype, names, "" if statement.attribute == "exact" else flags)
