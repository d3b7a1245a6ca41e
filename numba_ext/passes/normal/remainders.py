"""Turn `x - n * (x // n)` inside an address back into `x % n`, once the passes no longer need the sum.

The two are equal for every `x`. The accesses round one particle then share a few small offsets for
each axis, instead of each keeping a long sum of its own in a register.
"""

from __future__ import annotations

from sparsefield.dtypes import i64
from sparsefield.numba_ext.ir.forms import combined, wide_form
from sparsefield.numba_ext.ir.statements import Form, Region, Statement, Value
from sparsefield.numba_ext.passes.normal.simplify import Simplifier


class _Folder(Simplifier):
    def _with_remainders(self, form: Form) -> Form:
        for quotient, factor in form[0]:
            source = quotient.source
            if source is None or source.code != "floordiv" or quotient.dtype is not i64:
                continue
            dividend, divisor = source.args
            if not divisor.constant or factor % divisor.constant or not dividend.is_exact:
                continue
            step = -factor // divisor.constant
            rest = combined([(form, 1), (wide_form(dividend), -step), ((((quotient, 1),), 0), -factor)])
            if len(rest[0]) < len(form[0]) - 1:
                form = combined([(rest, 1), (wide_form(self.build("mod", i64, dividend, divisor)), step)])
        return form

    def _linear(self, statement: Statement, form: Form) -> Value:
        return super()._linear(statement, self._with_remainders(form) if statement.code == "affine" else form)


def fold_remainders(region: Region) -> None:
    _Folder(region).run()
