"""Numba's typed expressions as our statements. Operations on our own objects come from their plans."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numba
from numba.core import ir, types

from sparsefield.dtypes import u1
from sparsefield.numba_ext.ir.statements import Value, constant
from sparsefield.numba_ext.lifting import iterables
from sparsefield.numba_ext.lifting.iterables import Iterator, Steps
from sparsefield.numba_ext.lifting.scalars import Scalars
from sparsefield.numba_ext.lifting.source import operator_of
from sparsefield.numba_ext.types import registry
from sparsefield.numba_ext.types.accesses import flat, shaped
from sparsefield.numba_ext.types.frame import Unsupported
from sparsefield.numba_ext.types.handles import dtype_of, is_empty, leaf_types
from sparsefield.numba_ext.types.operands import ArrayView, View
from sparsefield.values.scalar import NUMBERS


class Method(NamedTuple):
    """A method of one of our objects, before it is called."""

    receiver: View


def zeros(kind: Any) -> Any:
    dtypes = [dtype_of(leaf) for leaf in leaf_types(kind) if not is_empty(leaf)]
    if None in dtypes:
        raise Unsupported(f"a variable of type {kind}")
    return shaped(kind, (constant(0, dtype) for dtype in dtypes if dtype))


class Expressions(Scalars):
    """Besides the values of `Accesses`, a variable may stand for an `Iterator` or a `Method`."""

    def read(self, variable: ir.Var) -> Any:
        raise NotImplementedError

    def call_function(self, callee: Any, expression: ir.Expr) -> Any:
        raise NotImplementedError

    def kind_of(self, variable: ir.Var) -> Any:
        return self.source.types[variable.name]

    def literal(self, value: Any, kind: Any) -> Any:
        if isinstance(value, NUMBERS) and (dtype := dtype_of(kind)):
            return constant(value, dtype)
        if isinstance(value, tuple) and isinstance(kind, types.BaseTuple):
            return tuple(map(self.literal, value, kind))
        if is_empty(kind) or isinstance(kind, types.StringLiteral | types.ExceptionClass):
            return None
        raise Unsupported(f"a constant of type {kind}")

    def _captured(self, source: ir.Global | ir.FreeVar, kind: Any) -> Any:
        """A global array, which the function loads before the nest."""
        name = f"$captured.{id(source.value)}"
        if name not in self.region.captured:
            self.region.inputs[name] = self.region.frame_words
            self.region.captured[name] = source, kind, self.receive(kind, source.name)
        return self.region.captured[name][2]

    def evaluate(self, value: Any, kind: Any) -> Any:
        if isinstance(value, ir.Var):
            return self.read(value)
        if isinstance(value, ir.Global | ir.FreeVar) and type(kind) is types.Array and not self.is_in_kernel:
            return self._captured(value, kind)
        if isinstance(value, ir.Const | ir.Global | ir.FreeVar):
            return self.literal(value.value, kind)
        if not isinstance(value, ir.Expr) or not hasattr(self, "on_" + value.op):
            raise Unsupported(f"an expression that gives {kind}")
        return getattr(self, "on_" + value.op)(value, kind)

    def _iterator(self, variable: ir.Var) -> Iterator:
        if not isinstance(value := self.read(variable), Iterator):
            raise Unsupported(f"a loop over {self.kind_of(variable)}")
        return value

    def _iterated(self, variable: ir.Var) -> Any:
        """An `enumerate` or a `zip` that has a name may be partly used up."""
        if isinstance(self.kind_of(variable), types.IteratorType) and not variable.is_temp:
            raise Unsupported("an iterator that is kept in a variable")
        return self.read(variable)

    def on_null(self, expression: ir.Expr, kind: Any) -> Any:
        return zeros(kind)

    on_undef = on_null

    def on_cast(self, expression: ir.Expr, kind: Any) -> Any:
        return self.read(expression.value)

    def on_build_tuple(self, expression: ir.Expr, kind: Any) -> Any:
        return tuple(map(self.read, expression.items))

    def on_exhaust_iter(self, expression: ir.Expr, kind: Any) -> Any:
        if type(items := self.read(expression.value)) is not tuple or len(items) != expression.count:
            raise Unsupported("unpacking something other than a tuple")
        return items

    def on_getiter(self, expression: ir.Expr, kind: Any) -> Any:
        return iterables.iterator_over(self, self._iterated(expression.value))

    def on_iternext(self, expression: ir.Expr, kind: Any) -> Any:
        return self._iterator(expression.value)

    def on_pair_first(self, expression: ir.Expr, kind: Any) -> Any:
        current = self._iterator(expression.value).current
        return zeros(kind) if current is None else current

    def on_pair_second(self, expression: ir.Expr, kind: Any) -> Any:
        return constant(self._iterator(expression.value).current is not None, u1)

    def on_getattr(self, expression: ir.Expr, kind: Any) -> Any:
        name, owner_type = expression.attr, self.kind_of(expression.value)
        if isinstance(owner_type, types.Module):
            return self.literal(getattr(owner_type.pymod, name), kind)
        owner = self.read(expression.value)
        if isinstance(owner_type, types.BaseNamedTuple) and name in owner_type.fields:
            return owner[owner_type.fields.index(name)]
        if isinstance(owner, View) and isinstance(kind, types.BoundFunction):
            return Method(owner)
        if isinstance(owner, View) and (planned := registry.attribute(name, owner_type)):
            return planned[1](self, owner)
        if not isinstance(owner, ArrayView) or name not in ("shape", "size"):
            raise Unsupported(f"the attribute {name} of {owner_type}")
        size = constant(1)
        for extent in owner.shape:
            size = self.number("mul", size, extent)
        return size if name == "size" else owner.shape

    def on_getitem(self, expression: ir.Expr, kind: Any) -> Any:
        return self.subscript(expression.value, self.kind_of(expression.index), self.read(expression.index))

    def on_static_getitem(self, expression: ir.Expr, kind: Any) -> Any:
        return self.subscript(expression.value, *self.fixed_index(expression.index))

    def fixed_index(self, index: Any) -> tuple[Any, Any]:
        """The type and value of a constant index."""
        parts = index if type(index) is tuple else (index,)
        if not all(part is None or type(part) is int for part in parts):
            raise Unsupported("a slice")
        return numba.typeof(index), self.literal(index, numba.typeof(index))

    def subscript(self, variable: ir.Var, index_type: Any, index: Any, *stored: ir.Var) -> Any:
        """Read an item, or store a variable in it."""
        owner, values = self.read(variable), list(map(self.read, stored))
        kinds = [self.kind_of(variable), index_type, *map(self.kind_of, stored)]
        if planned := registry.plan_for(operator.setitem if stored else operator.getitem, kinds):
            return planned[1](self, owner, index, *values)
        if isinstance(owner, ArrayView) and None not in values:
            if self.source.is_checked:
                raise Unsupported("an array under boundscheck")
            view = self.narrowed(owner, index)
            return view if view.shape and not stored else self.item(view, value=next(iter(values), None))
        if type(owner) is not tuple or not isinstance(index, Value) or stored:
            raise Unsupported(f"indexing {kinds[0]}")
        if index.constant in range(-len(owner), len(owner)):
            return owner[index.constant]
        position = self.wrapped(index, constant(len(owner)))
        self.fail_if(
            self.negate(self.test("inside", position, len(owner))), IndexError, "tuple index out of range"
        )
        return shaped(
            kinds[0][0], (self.pick(column, position) for column in zip(*map(flat, owner), strict=True))
        )

    def _range(self, function: Any, given: list[Any], kind: Any) -> Steps:
        if function is numba.prange and self.source.is_parallel and not self.in_prange:
            raise Unsupported("a prange, which is taken by itself")
        return iterables.ranged(self, given, kind)

    def on_call(self, expression: ir.Expr, kind: Any) -> Any:
        callee, typed = self.kind_of(expression.func), self.source.calltypes[expression]
        if type(callee) is types.Dispatcher and not expression.vararg:
            return self.call_function(callee, expression)
        if isinstance(callee, types.ExceptionClass):
            return None
        function, given = getattr(callee, "typing_key", None), list(map(self._iterated, expression.args))
        kinds = list(map(self.kind_of, expression.args))
        if isinstance(method := self.read(expression.func), Method):
            given, kinds = [method.receiver, *given], [callee.this, *kinds]
        elif expression.kws or not isinstance(
            callee, types.Function | types.NumberClass | types.NamedTupleClass
        ):
            raise Unsupported(f"a call of {callee}")
        if expression.vararg:
            raise Unsupported("a call with *arguments")
        if planned := registry.plan_for(function, kinds):
            return planned[1](self, *given)
        if isinstance(callee, types.NamedTupleClass) and len(given) == len(kind):
            return tuple(given)
        if (isinstance(callee, types.NumberClass) or function in (int, float, bool)) and len(given) == 1:
            return self.cast(given[0], dtype_of(typed.return_type))
        return self._builtin(function, typed, given)

    def _builtin(self, function: Any, typed: Any, given: list[Any]) -> Any:
        if function in (range, numba.prange):
            return self._range(function, given, typed.return_type)
        if function is enumerate:
            return iterables.enumerated(self, *given)
        if function is zip and given:
            return iterables.zipped(self, given)
        if function is len and (type(given[0]) is tuple or isinstance(given[0], ArrayView)):
            return given[0].shape[0] if isinstance(given[0], ArrayView) else constant(len(given[0]))
        return self.operation(function, typed, given)

    def on_unary(self, expression: ir.Expr, kind: Any) -> Any:
        if expression.fn is operator.not_:
            return self.negate(self.cast(self.read(expression.value), u1))
        return self.operation(expression.fn, self.source.calltypes[expression], [self.read(expression.value)])

    def on_binop(self, expression: ir.Expr, kind: Any) -> Any:
        operands = expression.lhs, expression.rhs
        given = list(map(self.read, operands))
        if planned := registry.plan_for(expression.fn, list(map(self.kind_of, operands))):
            return planned[1](self, *given)
        return self.operation(operator_of(expression), self.source.calltypes[expression], given)

    on_inplace_binop = on_binop
