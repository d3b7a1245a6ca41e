"""The numbers and NumPy arrays that Python reads on a tape. They behave as plain ones, and say what they do.

Arithmetic, sums, matrix products and whatever only moves entries have derivatives. Any other float that NumPy
computes from them is `Lost`, so it can be printed, but not fed to the loss.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from sparsefield.ad.books import Books
from sparsefield.ad.ledger import Origin
from sparsefield.ad.nests import leaves, mapped
from sparsefield.ad.numpy_rules import elementwise, is_float, moves, plain, product, reduction
from sparsefield.ad.slots import Term
from sparsefield.ad.strays import Use
from sparsefield.dtypes import Traced
from sparsefield.fields.views import root_of
from sparsefield.runtime import recording
from sparsefield.values.matrix import Matrix
from sparsefield.values.struct import Struct
from sparsefield.values.types import leaves as scalars_in
from sparsefield.values.types import rebuild

# A longer array's `tolist` gives plain numbers.
_LONGEST_LIST = 4096
_BASIC = int, np.integer, slice, str, type(None), type(...)


@contextmanager
def _hearing() -> Iterator[Books | None]:
    tape: Any = recording.recorder
    if tape is None or tape.local.is_busy:
        yield None
    else:
        with tape.switched(tape.local.mode, is_busy=True):
            yield tape


def traced(tape: Books, value: Any, terms: Sequence[Term], use: Use | None = None) -> Any:
    """A new number, array or tensor as the user gets it, with the derivative that the terms give."""
    if isinstance(value, np.ndarray | float | np.generic | int) and not is_float(value):
        return value
    made = value.view(TracedArray) if isinstance(value, np.ndarray) else value
    made = TracedFloat(value) if isinstance(value, float | np.floating) else made
    return made if tape.give(made, terms, use) else value


def lost(tape: Books, result: Any, what: str) -> Any:
    """Each float in a result, as one whose derivative is unknown."""
    term = Term(tape.lost(f"it comes from {what}, for which the tape has no rule"))
    return mapped(lambda value: traced(tape, value, [term]) if is_float(value) else value, result)


def _ufunc(_: object, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
    given, outputs = list(map(plain, operands)), options.pop("out", None) or operands[: method == "at"]
    written = {"out": tuple(map(plain, outputs))} if outputs and method != "at" else {}
    with _hearing() as tape:
        if tape is None:
            result = getattr(ufunc, method)(*given, **options, **written)
            return outputs[0] if len(written.get("out", ())) == 1 else result
        for output in outputs:
            tape.prepare_write(output)
        # The slopes need the operands as they were, so the result goes elsewhere first.
        is_plain = ufunc.nout == 1 and method != "at" and options.get("where", True) is True
        value, terms = getattr(ufunc, method)(*given, **options, **({} if is_plain else written)), None
        if is_plain and method == "__call__":
            is_product = ufunc is np.matmul
            terms = (
                product(tape, *operands) if is_product else elementwise(tape, ufunc.__name__, value, operands)
            )
        elif is_plain and len(operands) == 1:
            terms = reduction(tape, ufunc, method, value, operands[0], options)
        if terms is None:
            reason = f"it comes from numpy.{ufunc.__name__}, used in a way for which the tape has no rule"
            terms = [Term(tape.lost(reason))] * any([tape.source(operand) for operand in operands])
        if not outputs:
            return mapped(lambda part: traced(tape, part, terms), value)
        if is_plain:
            np.copyto(plain(outputs[0]), value, casting=options.get("casting", "same_kind"))
        for output in outputs:
            tape.define(output, terms)
        return None if method == "at" else outputs[0] if len(outputs) == 1 else outputs


def moved(move: Callable[..., Any], *data: Any, is_copy: bool = False) -> Any:
    result = move(*map(plain, data))
    with _hearing() as tape:
        if tape is None or not is_float(result):
            return result
        if isinstance(result, np.ndarray) and root_of(result) is root_of(data[0]):
            return result.view(TracedArray)
        return traced(tape, result, [Term(tape.source(data[0]))] if is_copy else moves(tape, move, data))


def constant(value: Any) -> Any:
    if isinstance(value, Matrix | Struct):
        return rebuild(value, map(constant, scalars_in(value)))
    with _hearing() as tape:
        if tape:
            tape.mark_seen(value)
    return plain(value).copy() if isinstance(value, TracedArray) else plain(value)


def _arithmetic(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    own = getattr(float, f"__{'r' * is_reflected}{name}__")

    def method(self: TracedFloat, *others: Any) -> Any:
        operands = (*others, self) if is_reflected else (self, *others)
        return TracedFloat.computed(name, own(self, *others), *operands)

    return method


def _shown(kind: type, name: str) -> Callable[..., Any]:
    """A method whose result has no use for a derivative."""

    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        with _hearing() as tape:
            if tape:
                for value in (self, *arguments):
                    tape.mark_seen(value)
        return getattr(kind, name)(plain(self), *map(plain, arguments), **keywords)

    return method


class TracedFloat(Traced):
    _is_traced, __array_ufunc__, __hash__ = True, _ufunc, float.__hash__
    _origin: Origin

    @staticmethod
    def computed(name: str, value: Any, *operands: Any) -> Any:
        with _hearing() as tape:
            return (
                traced(tape, value, elementwise(tape, name, value, operands))
                if tape and is_float(value)
                else value
            )

    def item(self) -> TracedFloat:
        return self

    def __getattr__(self, name: str) -> Any:
        """It may stand for one of NumPy's scalars."""
        return getattr(plain(self) if name.startswith("_") else np.float64(plain(self)), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (plain(self),)

    def __deepcopy__(self, memo: object = None) -> TracedFloat:
        return self

    __copy__ = __deepcopy__


for _name in "add sub mul truediv floordiv mod pow".split():
    setattr(TracedFloat, f"__{_name}__", _arithmetic(_name))
    setattr(TracedFloat, f"__r{_name}__", _arithmetic(_name, is_reflected=True))
for _name in "neg pos abs".split():
    setattr(TracedFloat, f"__{_name}__", _arithmetic(_name))
for _name in "lt le gt ge eq ne bool int trunc floor ceil round repr str format".split():
    setattr(TracedFloat, f"__{_name}__", _shown(float, f"__{_name}__"))

_JOINS = {np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack}
_MOVES = {np.copy, np.reshape, np.ravel, np.take, np.roll, np.tile, np.repeat, np.delete, np.take_along_axis}
_BY_METHOD = {np.sum, np.mean, np.max, np.min, np.cumsum, np.clip, np.dot}
_CONSTANT = {np.zeros_like, np.ones_like, np.empty_like, np.round, np.around}


def _function(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """One of NumPy's functions that has a derivative, or else NotImplemented."""
    first, rest = arguments[0], arguments[1:]
    if function in _BY_METHOD and isinstance(first, np.ndarray):
        return getattr(first.view(TracedArray), function.__name__)(*rest, **options)
    if options.get("out") is not None:
        return NotImplemented
    if function in _JOINS:
        return moved(lambda *data: function(data, *rest, **options), *first)
    if function is np.where and len(rest) == 2:
        return moved(partial(np.where, plain(first)), *rest)
    if (
        function is np.sort
        and not rest
        and set(options) <= {"axis", "kind"}
        and options.get("axis", -1) is not None
    ):
        return np.take_along_axis(first, np.argsort(plain(first), **options), options.get("axis", -1))
    if function is np.linalg.norm and not rest and set(options) <= {"axis", "keepdims"}:
        return np.sqrt((first * first).sum(**options))
    return (
        moved(lambda data: function(data, *rest, **options), first) if function in _MOVES else NotImplemented
    )


class TracedArray(np.ndarray):
    _is_traced, __array_ufunc__ = True, _ufunc

    def __array_finalize__(self, model: Any) -> None:
        """Whatever else makes a new array from one of these has no rule."""
        if isinstance(model, TracedArray) and root_of(self) is not root_of(model):
            with _hearing() as tape:
                if tape and tape.source(model):
                    tape.give(
                        self,
                        [Term(tape.lost("it comes from an array's method that the tape has no rule for"))],
                    )

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if arguments and (result := _function(function, arguments, options)) is not NotImplemented:
            return result
        inputs = [value for value in leaves((arguments, options)) if hasattr(value, "_is_traced")]
        run = partial(function, *mapped(plain, arguments), **mapped(plain, options))
        with _hearing() as tape:
            if tape is None:
                return run()
            changed = [options.get("out"), arguments[0] if function in _IN_PLACE else None]
            changed = [array for array in changed if isinstance(array, np.ndarray)]
            for array in changed:
                tape.prepare_write(array)
            result = run()
            if not any([tape.source(value) for value in inputs]) or function in _CONSTANT:
                return result
            for array in changed:
                tape.define(array, [Term(tape.lost(f"it was changed by numpy.{function.__name__}"))])
            roots = {id(root_of(value)) for value in inputs + changed}

            def output(value: Any) -> Any:
                is_view = type(value) is np.ndarray and id(root_of(value)) in roots
                return value.view(TracedArray) if is_view else lost(tape, value, f"numpy.{function.__name__}")

            return mapped(output, result)

    def _view_at(self, key: Any) -> np.ndarray | None:
        """What a key names, unless NumPy would copy that."""
        parts = key if isinstance(key, tuple) else (key,)
        if not all(isinstance(part, _BASIC) and not isinstance(part, bool) for part in parts):
            return None
        is_open = isinstance(key, str) or any(part is ... for part in parts)
        return plain(self)[key if is_open else (*parts, ...)]  # type: ignore[no-any-return]

    def __getitem__(self, key: Any) -> Any:
        if (view := self._view_at(key)) is None:
            return moved(operator.itemgetter(mapped(plain, key)), self)
        if isinstance(value := plain(self)[key], np.ndarray):
            return value.view(TracedArray)
        with _hearing() as tape:
            return traced(tape, value, [Term(tape.source(view.view(TracedArray)))]) if tape else value

    def __setitem__(self, key: Any, value: Any) -> None:
        value = value if recording.recorder is None else joined(value)
        with _hearing() as tape:
            if tape is None:
                plain(self)[key] = value
                return
            view = self._view_at(key)
            tape.prepare_write(target := self if view is None else view.view(TracedArray))
            terms = (
                tape.incoming(value)
                if view is not None
                else moves(tape, partial(_placed, key), (self, value))
            )
            plain(self)[key] = plain(value)
            tape.define(target, terms)

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, *arguments: Any, **options: Any) -> None:
        self[...] = np.sort(self, *arguments, **options)

    def dot(self, other: Any) -> Any:  # type: ignore[override]
        if 0 < self.ndim <= 2 and 0 < np.ndim(other) <= 2:
            return self @ other
        return self._without_rule("dot", other)

    def mean(self, axis: Any = None, **options: Any) -> Any:  # type: ignore[override]
        if not self.size or set(options) - {"keepdims"}:
            return self._without_rule("mean", axis, **options)
        total = self.sum(axis, **options)
        return total / (self.size // np.size(plain(total)))

    def _without_rule(self, name: str, *arguments: Any, **options: Any) -> Any:
        return self.__array_function__(_Method(name), (), (self, *arguments), options)

    def item(self, *index: Any) -> Any:
        if self.dtype.kind != "f":
            return plain(self).item(*index)
        position = np.arange(self.size).reshape(self.shape).item(*index)
        return self[np.unravel_index(position, self.shape)].item()

    def tolist(self) -> Any:
        if recording.recorder is None or self.size > _LONGEST_LIST or self.dtype.kind != "f":
            return plain(self).tolist()
        return [self[k, ...].tolist() for k in range(len(self))] if self.ndim else self.item()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return plain(self).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: object = None) -> Any:
        return self.copy()

    __copy__ = __deepcopy__


class _Method:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, array: np.ndarray, *arguments: Any, **options: Any) -> Any:
        return getattr(array, self.__name__)(*arguments, **options)


def _placed(key: Any, array: np.ndarray, value: Any) -> np.ndarray:
    array[key] = value
    return array


def joined(value: Any) -> Any:
    """Nested lists as one array, if they hold anything that is traced."""
    if not isinstance(value, list | tuple) or not any(hasattr(leaf, "_is_traced") for leaf in leaves(value)):
        return value
    return moved(lambda *data: np.stack(data), *map(joined, value))


def _moving(name: str, is_copy: bool) -> Callable[..., Any]:
    return lambda self, *given, **options: moved(
        operator.methodcaller(name, *given, **options), self, is_copy=is_copy
    )


def _ruleless(name: str) -> Callable[..., Any]:
    return lambda self, *given, **options: self._without_rule(name, *given, **options)


_IN_PLACE = {np.copyto, np.put, np.putmask, np.place, np.fill_diagonal, np.put_along_axis}
for _name in "copy astype flatten ravel reshape take repeat".split():
    setattr(TracedArray, _name, _moving(_name, is_copy=_name in ("copy", "astype")))
for _name in "std var trace".split():
    setattr(TracedArray, _name, _ruleless(_name))
for _name in "__repr__ __str__ __format__ __bool__ __int__ round argsort argmax argmin".split():
    setattr(TracedArray, _name, _shown(np.ndarray, _name))
