"""Writing the checks by which native code recognises arguments like those of one call, and packs them.

Each follows the `bind` of its kind of parameter, and accepts no more than what gives the same key there.
"""

from __future__ import annotations

import ctypes
from types import MethodType
from typing import Any

import numpy as np

from sparsefield.dtypes import DataType
from sparsefield.frontend.storage import ArrayOwner
from sparsefield.routines import launching as codes
from sparsefield.runtime import arguments
from sparsefield.runtime.arguments import Call
from sparsefield.runtime.method import Method
from sparsefield.tracing.buffers import short_axis
from sparsefield.values.matrix import Matrix, Vector
from sparsefield.values.struct import Struct
from sparsefield.values.types import MatrixType, StructType

_WHOLE = dict.fromkeys((int, bool), codes.PYTHON_INT) | {np.int64: codes.AS_I64, np.int32: codes.AS_I32}
_REAL = _WHOLE | dict.fromkeys((float, np.float64), codes.AS_F64) | {np.float32: codes.AS_F32}
_UNCHANGING = (int, float, str, bytes, range, np.number, np.bool_, DataType, type(None))
_MOST_ROWS = 1 << 14


class TooUnusual(Exception):
    """Calls with these arguments are left to Python."""


class Checks:
    """A register is the address of three words: an object's address, and the span of an array.

    `kept` holds what the rows point to, and `watched` the templates that they must not outlive.
    """

    def __init__(self, call: Call, count: int, places: list[int]) -> None:
        self.identities, self.places = set(map(id, call.identities)), iter(places)
        self.rows: list[tuple[int, ...]] = []
        self.kept: list[Any] = []
        self.watched: list[Any] = []
        self.spans: list[int] = []
        self.head = self.words([0] * (codes.HEADER // 8 + 3 * count))
        self.mask = 0

    def words(self, values: list[int]) -> int:
        self.kept.append((ctypes.c_int64 * len(values))(*values))
        return ctypes.addressof(self.kept[-1])

    def add(self, code: int, register: int, *words: int) -> None:
        self.rows.append((code, register, *words, 0, 0, 0)[:5])
        if len(self.rows) > _MOST_ROWS:
            raise TooUnusual

    def _keep(self, thing: Any) -> int:
        is_watched = id(thing) in self.identities and type(thing).__weakrefoffset__
        (self.watched if is_watched else self.kept).append(thing)
        return id(thing)

    def _is(self, register: int, value: Any) -> None:
        self.add(codes.IS, register, self._keep(value))

    def _has_type(self, register: int, value: Any) -> None:
        self.add(codes.HAS_TYPE, register, self._keep(type(value)))

    def _part(self, code: int, register: int, key: Any) -> int:
        part = self.words([0, 0, 0])
        self.add(code, register, part, self._keep(key))
        return part

    def _member(self, register: int, value: Any, name: str) -> tuple[int, Any]:
        if isinstance(getattr(type(value), name, None), property):
            raise TooUnusual
        return self._part(codes.MEMBER, register, name), getattr(value, name)

    def _items(self, register: int, value: Any) -> list[tuple[int, Any]]:
        if getattr(type(value), "__getitem__", None) not in (tuple.__getitem__, list.__getitem__):
            raise TooUnusual
        self._has_type(register, value)
        self.add(codes.HAS_LENGTH, register, len(value))
        return [(self._part(codes.ITEM, register, index), item) for index, item in enumerate(value)]

    def _entries(self, register: int, value: Matrix) -> list[tuple[int, Any]]:
        self._has_type(register, value)
        self.template(*self._member(register, value, "shape"))
        return self._items(*self._member(register, value, "entries"))

    def scalar(self, register: int, value: Any, dtype: DataType) -> None:
        form = (_REAL if dtype.is_float else _WHOLE).get(type(value))
        if form is None or (dtype.is_float and dtype.size < 4):
            raise TooUnusual
        self._has_type(register, value)
        if dtype.is_float:
            self.add(codes.REAL, register, next(self.places), form, dtype.size)
        else:
            limits = self.words([dtype.min, min(dtype.max, (1 << 63) - 1)])
            self.add(codes.INTEGER, register, next(self.places), form, limits)

    def compound(self, register: int, value: Any, kind: Any) -> None:
        if isinstance(kind, DataType):
            self.scalar(register, value, kind)
        elif isinstance(kind, MatrixType):
            parts = (self._entries if type(value) in (Matrix, Vector) else self._items)(register, value)
            if getattr(value, "shape", (len(parts),)) != kind.shape:
                raise TooUnusual
            for part in parts:
                self.scalar(*part, kind.dtype)
        elif isinstance(kind, StructType) and type(value) is Struct and type(value.members) is dict:
            self._has_type(register, value)
            self._is(*self._member(register, value, "struct_type"))
            members, given = self._member(register, value, "members")
            self._has_type(members, given)
            self.add(codes.HAS_LENGTH, members, len(given))
            for name, inner in kind.members.items():
                self.compound(self._part(codes.ITEM, members, name), given[name], inner)
        else:
            raise TooUnusual

    def array(self, register: int, value: Any, element_axes: int) -> None:
        if isinstance(value, ArrayOwner):
            self._has_type(register, value)
            self._element_type(*self._member(register, value, "element_type"))
            register, value = self._member(register, value, "array")
        if type(value) is not np.ndarray or not value.flags.c_contiguous or max((0, *value.shape)) >> 31:
            raise TooUnusual
        self._has_type(register, value)
        places = [next(self.places) for _ in range(1 + value.ndim)]
        form = value.flags.num & codes.ARRAY_FLAGS | value.ndim << 32 | value.itemsize << 40
        self.add(codes.ARRAY, register, places[0], self._keep(value.dtype), form)
        element_axes = element_axes or bool(short_axis(value.shape))
        for place, extent in list(zip(places[1:], value.shape, strict=True))[-element_axes:][:element_axes]:
            self.add(codes.IS, place, extent)
        self.spans.append(register + 8)

    def _element_type(self, register: int, kind: Any) -> None:
        """Each array of vectors has a type object of its own."""
        if type(kind) is MatrixType:
            self._has_type(register, kind)
            self.template(*self._member(register, kind, "shape"))
        else:
            self._is(register, kind)

    def template(self, register: int, value: Any) -> None:
        if id(value) in self.identities or isinstance(value, _UNCHANGING):
            self._is(register, value)
        elif type(value) in (MethodType, Method):
            self._has_type(register, value)
            function, instance = ("func", "args") if type(value) is Method else ("__func__", "__self__")
            self._is(*self._member(register, value, function))
            self.template(*self._member(register, value, instance))
        else:
            for item in self._items(register, value):
                self.template(*item)

    def inferred(self, register: int, value: Any, parameter: arguments.InferredParameter) -> None:
        if kind := parameter.kind_of(value):
            self.argument(register, value, kind)
        else:
            for part in (self._entries if type(value) in (Matrix, Vector) else self._items)(register, value):
                self.inferred(*part, parameter)

    def argument(self, register: int, value: Any, parameter: Any) -> None:
        match type(parameter):
            case arguments.ScalarParameter:
                self.scalar(register, value, parameter.dtype)
            case arguments.CompoundParameter:
                self.compound(register, value, parameter.element_type)
            case arguments.ArrayParameter:
                self.array(register, value, parameter.element_axes)
            case arguments.TemplateParameter:
                self.template(register, value)
            case arguments.InferredParameter:
                self.inferred(register, value, parameter)
            case _:
                raise TooUnusual

    def keep_apart(self, captured: list[tuple[int, int]]) -> None:
        """No array may overlap another, or anything that the kernel has captured."""
        others = [*self.spans, *(self.words(list(span)) for span in captured)]
        start = self.words(others)
        for number, span in enumerate(self.spans[: len(others) - 1]):
            self.add(codes.APART, span - 8, start + 8 * (number + 1), start + 8 * len(others))
