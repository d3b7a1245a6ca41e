import pytest

from sparsefield.dtypes import f32, i64, u1
from sparsefield.numba_ext.ir.statements import TRUE, Region, Slot, Statement, constant
from sparsefield.numba_ext.ir.verifier import MalformedError, verify
from sparsefield.numba_ext.ir.writer import Writer

ONE = constant(1)


def _escapes(writer):
    inner = Writer([])
    value = inner.emit("add", i64, ONE, ONE)
    writer.out.append(Statement("if", None, [TRUE], None, 0).holding(inner.out, []))
    writer.emit("add", i64, value, ONE)


def _twice(writer):
    writer.emit("add", i64, ONE, ONE)
    writer.out *= 2


FAULTS = {
    "is not visible": _escapes,
    "two places": _twice,
    "is f32, not i64": lambda w: w.emit("add", i64, ONE, constant(1, f32)),
    "is i64, not u1": lambda w: w.emit("lt", i64, ONE, ONE),
    "has 1 operands": lambda w: w.emit("add", i64, ONE),
    "no result": lambda w: w.emit("add", None, ONE, ONE),
    "label": lambda w: w.emit("leave", None, attribute=3),
    "another type": lambda w: w.emit("set", None, ONE, attribute=Slot(u1)),
    "expanded": lambda w: w.emit("coordinate", i64, attribute=0),
    "0 bodies": lambda w: w.emit("while", None, attribute=1),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_rule_is_named(fault):
    writer = Writer([])
    FAULTS[fault](writer)
    with pytest.raises(MalformedError, match=fault):
        verify(Region(writer.out))


def test_an_operation_outside_the_table_is_an_error():
    with pytest.raises(LookupError, match="frobnicate"):
        Writer([]).emit("frobnicate", None)
