"""A kernel's repeated call, from Python's arguments to its last stage.

A *shortcut* is a table that `runtime.shortcuts` writes for one form of arguments. Its *checks* look at the
arguments and put their words into the frame, and look at what the kernel's names hold. If one fails, nothing
has happened and Python makes the call. Its *steps* then run the stages.
Objects are read through Python's and NumPy's C interfaces. A step for the device calls a Python object, which
is CuPy's function with its arguments bound.
"""

from __future__ import annotations

from typing import Any

from sparsefield import platform
from sparsefield.dtypes import f32, f64, i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func, hot
from sparsefield.frontend.markers import static
from sparsefield.tracing.buffers import MODEST_BYTES
from sparsefield.tracing.context import (
    ARMED,
    INTERRUPT,
    MAIN_THREAD,
    SEEN_HANDLER,
    WHEN_ARMED,
)

# Byte offsets in a shortcut. The checks and the steps are each the addresses of a first row and of their end.
COUNT, MANNER, COUNTER, NUMBER, CHECKS, STEPS, SCRATCH, HEADER = 0, 8, 16, 24, 32, 48, 64, 72
# Manners, other than 0: Ctrl-C may stop the steps; the steps are objects to call.
ARMING, THROUGH_PYTHON = 1, 2
# A row is a code and four words. A check's first word is the address of its object's address.
ROW = 40
IS, HAS_TYPE, IS_CLEAR, HAS_LENGTH, ITEM, MEMBER, INTEGER, REAL, ARRAY, APART, DEVICE_ARRAY, COPY = range(12)
MATCHES = 12
# These read what a kernel captures.
ATTRIBUTE, METHOD, IS_ABSENT, SAME, EQUALS, ASK = range(13, 19)
RUN, FORGET, LIST, COLLECT = range(4)
# How a launch ends, other than with 0: Python has to make it after all; it stopped early; it raised.
DECLINED, STOPPED, RAISED = -1, 1, 2
# How a number lies in its object.
PYTHON_INT, AS_F64, AS_F32, AS_I64, AS_I32 = range(5)
# The flags of a NumPy array that code depends on: contiguous, aligned, writable, and under a warning.
ARRAY_FLAGS = 0x1 | 0x100 | 0x400 | 1 << 31
# Beside them: the sizes that it is for.
ONLY_MODEST, NOT_MODEST = 1 << 16, 1 << 17
# Byte offsets in any object, and in a NumPy array.
_BODY = object.__basicsize__
_TYPE, _DATA, _AXES, _SHAPE, _DTYPE, _FLAGS = _BODY - 8, _BODY, _BODY + 8, _BODY + 16, _BODY + 40, _BODY + 48
# What is read of a CuPy array, and of its `data`.
DEVICE_ARRAY_NAMES = "dtype", "shape", "strides", "data", "ptr", "device_id"
_SPREAD, _EQUAL = 1_000_003, 2


def mixed(key: Any, address: Any) -> Any:
    """The key of a call's shortcuts, after one more of the objects that tell them apart."""
    return (key * _SPREAD ^ address >> 4) & (1 << 30) - 1


def _word(row: Any, number: int) -> Any:
    return raw.load(i64, row + 8 * number)


@func
def _integer(thing: int, form: int, scratch: int) -> Any:
    """Its value, and whether that fits 64 bits."""
    value, fits = 0, True
    if form == PYTHON_INT:
        value = raw.extern("PyLong_AsLongLongAndOverflow", thing, scratch)
        fits = raw.load(i32, scratch) == 0
    else:
        value = raw.load(i64, thing + _BODY) if form == AS_I64 else i64(raw.load(i32, thing + _BODY))
    return value, fits


@func
def _put_real(row: int, thing: int, scratch: int) -> Any:
    form, value, fits = _word(row, 3), 0.0, True
    if form == AS_F64:
        value = raw.load(f64, thing + _BODY)
    elif form == AS_F32:
        value = f64(raw.load(f32, thing + _BODY))
    else:
        whole, fits = _integer(thing, form, scratch)
        value = f64(whole)
    if _word(row, 4) == 8:
        raw.store(f64, _word(row, 2), value)
    else:
        raw.store(f32, _word(row, 2), f32(value))
    return fits


@func
def _put_array(row: int, thing: int) -> Any:
    """The third word is the dtype. The fourth holds the flags, the axes and the bytes of an item."""
    form, target = _word(row, 4), _word(row, 2)
    axes, size = form >> 32 & 0xFF, form >> 40
    flags = i64(raw.load(i32, thing + _FLAGS))
    if raw.load(i32, thing + _AXES) != axes or (flags ^ form) & ARRAY_FLAGS != 0:
        return False
    if raw.load(i64, thing + _DTYPE) != _word(row, 3):
        return False
    bits = 0
    for axis in range(axes):
        extent = raw.load(i64, raw.load(i64, thing + _SHAPE) + 8 * axis)
        raw.store(i64, target + 8 + 8 * axis, extent)
        bits, size = bits | extent, size * extent
    _put_start(row, raw.load(i64, thing + _DATA), size)
    return bits >> 31 == 0 and form & (ONLY_MODEST if size > MODEST_BYTES else NOT_MODEST) == 0


def _put_start(row: Any, start: Any, size: Any) -> None:
    raw.store(i64, _word(row, 2), start)
    raw.store(i64, _word(row, 1) + 8, start)
    raw.store(i64, _word(row, 1) + 16, start + size)


@func
def _attribute(thing: int, name: int) -> int:
    """A new reference, or 0 with an exception set, which may be one from before."""
    return 0 if raw.extern("PyErr_Occurred") != 0 else raw.extern("PyObject_GetAttr", thing, name)


@func
def _whole_attribute(thing: int, name: int) -> int:
    number = _attribute(thing, name)
    value = -1 if number == 0 else raw.extern("PyLong_AsLongLong", number)
    raw.extern("Py_DecRef", number)
    return value


@func
def _put_extents(row: int, shape: int, strides: int) -> int:
    """The bytes of a contiguous array with the right number of axes, or -1."""
    axes, size = _word(row, 4) >> 32 & 0xFF, _word(row, 4) >> 40
    if raw.extern("PyTuple_Size", shape) != axes:
        return -1
    for axis in range(axes - 1, -1, -1):
        extent = raw.extern("PyLong_AsLongLong", raw.extern("PyTuple_GetItem", shape, axis))
        stride = raw.extern("PyLong_AsLongLong", raw.extern("PyTuple_GetItem", strides, axis))
        if extent >> 31 != 0 or (extent > 1 and stride != size):
            return -1
        raw.store(i64, _word(row, 2) + 8 + 8 * axis, extent)
        size *= extent
    return size


@func
def _put_device_array(row: int, thing: int) -> Any:
    """As `_put_array`. The third word leads to the names, the dtype, the device and a mask of alignment."""
    about, fits = _word(row, 3), False
    dtype, shape = _attribute(thing, _word(about, 0)), _attribute(thing, _word(about, 1))
    strides, data = _attribute(thing, _word(about, 2)), _attribute(thing, _word(about, 3))
    if data != 0 and dtype == _word(about, 6):
        size, start = _put_extents(row, shape, strides), _whole_attribute(data, _word(about, 4))
        _put_start(row, start, size)
        is_here = _whole_attribute(data, _word(about, 5)) == _word(about, 7)
        fits = is_here and size >= 0 and start & _word(about, 8) == 0
    for reference in static((dtype, shape, strides, data)):
        raw.extern("Py_DecRef", reference)
    return fits


@func
def _is_apart(span: int, others: int, end: int) -> Any:
    low, high, count = _word(span, 0), _word(span, 1), 0
    for other in range(others, end, 8):
        count += i64(low < _word(_word(other, 0), 1) and _word(_word(other, 0), 0) < high)
    return count == 0


@func
def _follow(row: int, part: int) -> Any:
    """Note a part of an object, which the object keeps alive."""
    raw.store(i64, _word(row, 2), part)
    if part == 0:
        raw.extern("PyErr_Clear")
    else:
        raw.extern("Py_DecRef", part)
    return part != 0


@func
def _follow_method(row: int, thing: int) -> Any:
    """Note a bound method's function and instance, which outlive it."""
    method = raw.extern("PyObject_GetAttr", thing, _word(row, 3))
    is_method = method != 0 and raw.load(i64, method + _TYPE) == _word(row, 4)
    if is_method:
        raw.store(i64, _word(row, 2) + 8, raw.extern("PyMethod_Function", method))
        raw.store(i64, _word(row, 2) + 16, raw.extern("PyMethod_Self", method))
    return _follow(row, method) and is_method


@func
def _passes_capture(row: int, code: int, thing: int) -> Any:
    if code == ATTRIBUTE:
        return _follow(row, raw.extern("PyObject_GetAttr", thing, _word(row, 3)))
    if code == METHOD:
        return _follow_method(row, thing)
    if code == ASK:
        answer = raw.extern("PyObject_CallNoArgs", thing)
        raw.extern("Py_DecRef", answer)
        return answer == _word(row, 2)
    if code == SAME:
        return thing == _word(_word(row, 2), 0)
    if code == EQUALS:
        is_alike = raw.load(i64, thing + _TYPE) == raw.load(i64, _word(row, 2) + _TYPE)
        return is_alike and i32(raw.extern("PyObject_RichCompareBool", thing, _word(row, 2), _EQUAL)) == 1
    if _word(row, 4) == ITEM:
        return not _follow(row, raw.extern("PyObject_GetItem", thing, _word(row, 3)))
    return not _follow(row, raw.extern("PyObject_GetAttr", thing, _word(row, 3)))


@func
def _passes(row: int, scratch: int) -> Any:
    code, thing = _word(row, 0), _word(_word(row, 1), 0)
    if code == IS:
        return thing == _word(row, 2)
    if code == HAS_TYPE:
        return raw.load(i64, thing + _TYPE) == _word(row, 2)
    if code >= ATTRIBUTE:
        return _passes_capture(row, code, thing)
    if code == IS_CLEAR:
        return thing == 0
    if code == REAL:
        return _put_real(row, thing, scratch)
    if code == INTEGER:
        value, fits = _integer(thing, _word(row, 3), scratch)
        raw.store(i64, _word(row, 2), value)
        return fits and _word(_word(row, 4), 0) <= value <= _word(_word(row, 4), 1)
    if code == ARRAY:
        return _put_array(row, thing)
    if code == APART:
        return _is_apart(_word(row, 1) + 8, _word(row, 2), _word(row, 3))
    if code == DEVICE_ARRAY:
        return _put_device_array(row, thing)
    if code == MATCHES:
        return thing == _word(_word(row, 2), 0)
    if code == COPY:
        raw.store(i64, _word(row, 2), _word(thing, _word(row, 3)))
        return True
    if code == HAS_LENGTH:
        return raw.extern("PyObject_Size", thing) == _word(row, 2)
    if code == ITEM:
        return _follow(row, raw.extern("PyObject_GetItem", thing, _word(row, 3)))
    return _follow(row, raw.extern("PyObject_GenericGetAttr", thing, _word(row, 3)))


@func
def passes_checks(shortcut: int) -> Any:
    """If not, an exception may be set: Ctrl-C can land in a check that asks Python."""
    for row in range(_word(shortcut + CHECKS, 0), _word(shortcut + CHECKS, 1), ROW):
        if not _passes(row, shortcut + SCRATCH):
            return False
    return True


@func
def _fits(shortcut: int, arguments: int) -> Any:
    """The arguments go to the shortcut's first registers, of three words each."""
    count = raw.extern("PyTuple_Size", arguments)
    if count != _word(shortcut + COUNT, 0):
        return False
    for position in range(count):
        raw.store(i64, shortcut + HEADER + 24 * position, raw.extern("PyTuple_GetItem", arguments, position))
    return passes_checks(shortcut)


def has_stopped(context: Any) -> Any:
    return raw.load(i64, context, "monotonic") | raw.load(i64, context + INTERRUPT, "monotonic") != 0


@hot
def run_steps(_: None, context: int, first: int, end: int) -> int:
    """A step is a function and its frame, or an object to call and 0; and then a word and a bit."""
    for row in range(first, end, ROW):
        code, flag, bit = _word(row, 0), _word(row, 3), _word(row, 4)
        if code == FORGET:
            raw.store(i64, flag, 0)
        elif code == RUN or (_word(flag, 0) & bit == 0 if code == LIST else _word(flag, 0) != 0):
            if _word(row, 2) == 0:
                result = raw.extern("PyObject_CallNoArgs", _word(row, 1))
                if result == 0:
                    return RAISED
                raw.extern("Py_DecRef", result)
            else:
                raw.call(_word(row, 1), _word(row, 2))
                if code == LIST:
                    raw.store(i64, flag, _word(flag, 0) | bit)
                if has_stopped(context):
                    return STOPPED
    return 0


@func
def launch(context: int, shortcut: int) -> int:
    manner = _word(shortcut + MANNER, 0)
    if manner == ARMING:
        if platform.python_thread(raw.extern) == _word(context + MAIN_THREAD, 0):
            if raw.extern("PyOS_getsig", platform.SIGINT) != _word(context + SEEN_HANDLER, 0):
                return DECLINED
            raw.store(i64, context + ARMED, _word(context + WHEN_ARMED, 0), "monotonic")
    if _word(shortcut + COUNTER, 0) != 0:
        number = raw.extern("PyIter_Next", _word(shortcut + COUNTER, 0))
        raw.store(i64, _word(shortcut + NUMBER, 0), raw.extern("PyLong_AsLongLong", number))
        raw.extern("Py_DecRef", number)
    thread = 0 if manner == THROUGH_PYTHON else raw.extern("PyEval_SaveThread")
    status = run_steps(None, context, _word(shortcut + STEPS, 0), _word(shortcut + STEPS, 1))
    if thread != 0:
        raw.store(i64, context + ARMED, 0, "monotonic")
        raw.extern("PyEval_RestoreThread", thread)
    return status


@func
def _new_reference(thing: int) -> int:
    raw.extern("Py_IncRef", thing)
    return thing


@hot
def repeat(_: None, context: int, module: int, given: int, count: int) -> int:
    """To Python, `repeat(table, mask, arguments, None)`, called with the lock of launches held.

    `mask` has a bit for each argument whose identity is in the key. Under a key the table has a tuple of
    `(shortcut's address, finished, stopped, ...)`. The result is one of those two objects, or None.
    """
    mask, arguments, key = raw.extern("PyLong_AsLongLong", _word(given, 1)), _word(given, 2), 0
    for position in range(min(raw.extern("PyTuple_Size", arguments), 62)):
        if mask >> position & 1:
            key = mixed(key, raw.extern("PyTuple_GetItem", arguments, position))
    number = raw.extern("PyLong_FromLongLong", key)
    if number == 0:
        return 0
    entries = raw.extern("PyDict_GetItem", _word(given, 0), number)
    raw.extern("Py_DecRef", number)
    result = _word(given, 3)
    # A check that asks Python may change the table.
    _new_reference(entries)
    for position in range(0 if entries == 0 or has_stopped(context) else raw.extern("PyTuple_Size", entries)):
        entry = raw.extern("PyTuple_GetItem", entries, position)
        shortcut = raw.extern("PyLong_AsLongLong", raw.extern("PyTuple_GetItem", entry, 0))
        if _fits(shortcut, arguments):
            status = launch(context, shortcut)
            if status != DECLINED:
                result = 0 if status == RAISED else raw.extern("PyTuple_GetItem", entry, 1 + status)
            break
        if raw.extern("PyErr_Occurred") != 0:
            result = 0
            break
    _new_reference(result)
    raw.extern("Py_DecRef", entries)
    return result
