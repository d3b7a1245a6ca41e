"""Whole fields at once. Dense fields go through array views, and sparse ones through kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.fields import single, sparsity
from sparsefield.fields.field import Field, StructField
from sparsefield.fields.nodes import SNode
from sparsefield.fields.views import tiled_view
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import grouped, ndrange, static, template
from sparsefield.runtime.backend import launching
from sparsefield.runtime.kernel import jit
from sparsefield.values.functions import atomic_add
from sparsefield.values.scalar import tracing
from sparsefield.values.types import conform, leaves, rebuild


def _from_start(field: Field, index: Any) -> list[Any]:
    return [entry - start for entry, start in zip(index, field.offset, strict=True)]


def _entries(field: Field, array: Any, row: Any) -> list[Any]:
    """One element's scalars in an array whose last axis lists them."""
    return [array[(*row, entry)] for entry in range(len(field.components))]


def _assign(targets: list[Any], values: list[Any]) -> None:
    for target, value in zip(targets, values, strict=True):
        target.store(value)


@func
def _fill(field: template, value: template) -> None:
    for index in grouped(field):
        field[index] = value


@jit
def _fill_from(field: template, scalars: Any) -> None:
    _fill(field, rebuild(field.element_type, scalars))


@jit
def _copy(target: template, source: template) -> None:
    for index in grouped(target):
        at = [i + start for i, start in zip(_from_start(target, index), source.offset, strict=True)]
        _assign(
            leaves(target[index]),
            [t.dtype(s) for t, s in zip(target.components, leaves(source[at]), strict=True)],
        )


@jit
def _export(field: template, array: Any) -> None:
    for index in grouped(field):
        _assign(_entries(field, array, _from_start(field, index)), leaves(field[index]))


@jit
def _import(field: template, array: Any) -> None:
    _fill(field, 0)
    for row in grouped(ndrange(*field.shape)):
        values = _entries(field, array, row)
        if any([value != 0 for value in values]):
            _assign(leaves(field[[i + start for i, start in zip(row, field.offset, strict=True)]]), values)


@jit
def _count(field: template) -> i64:  # type: ignore[valid-type]
    count = i64(0)
    for _ in grouped(field):
        count += 1
    return count


@jit
def _list(field: template, indices: Any) -> None:
    count = i64(0)
    for index in grouped(field):
        row = atomic_add(count, 1)
        for axis, coordinate in static(enumerate(index)):
            indices[row, axis] = coordinate


@jit
def _move(field: template, indices: Any, values: Any, is_writing: template) -> None:
    for row in range(indices.shape[0]):
        cell = static(leaves(field[[indices[row, axis] for axis in range(len(field.shape))]]))
        if static(is_writing):
            _assign(cell, _entries(field, values, [row]))
        else:
            _assign(_entries(field, values, [row]), cell)


@jit
def _lengths(field: template, lengths: Any) -> None:
    for index in grouped(field.parent(2)):
        lengths[index] = sparsity.length(field.snode, index)


@jit
def _clear(tree: template, number: template) -> None:
    node = static(SNode.at(tree, number))
    for index in grouped(node.parent() if node.level.kind == "dynamic" else node):
        sparsity.deactivate(node, index)


def deactivate_under(node: SNode) -> None:
    kind = node.declaration.kind
    if kind in ("dense", "root"):
        for child in node.children():
            deactivate_under(child)
    elif kind == "place":
        return
    elif kind == "dynamic" and node.level.parent.is_root:
        sparsity.deactivate(node, ())
        if not tracing():
            node.tree.collect()
    elif node.tree.address or node.tree.is_destroyed:
        _clear(node.tree, node.level.number)


def _view(field: Field) -> Any:
    """A view that reshapes to the field's shape with one more axis for its scalars, or None."""
    tree, first = field.components[0].resolve()
    for step, component in enumerate(field.components):
        other, place = component.resolve()
        if other is not tree or place != first._replace(offset=first.offset + step * first.dtype.size):
            return None
    return tiled_view(tree, first, ((len(field.components), first.dtype.size),))


def _parts(field: Field) -> list[Field]:
    """The scalar fields of a vector or matrix field whose entries do not lie side by side."""
    homes = {(component.node.tree, component.resolve()[1].level) for component in field.components}
    if len(field.components) == 1 or (len(homes) == 1 and not field.snode.level.anchor.is_root):
        return []
    return [field.get_scalar_field(*divmod(k, field.m)) for k in range(len(field.components))]  # type: ignore[attr-defined]


def _element_shape(field: Field) -> tuple[int, ...]:
    return getattr(field.element_type, "shape", ())


def _members(field: Any, given: Any) -> list[tuple[Field, Any]]:
    names = given.dtype.names if isinstance(given, np.ndarray) else given
    if not hasattr(names, "__iter__") or set(names) != set(field.keys):
        raise ValueError(f"a struct field takes a dict with an array for each of {field.keys}")
    return [(field.get_member_field(name), given[name]) for name in field.keys]


def _checked(field: Field, given: Any, leading: tuple[int, ...]) -> list[tuple[Field, np.ndarray]]:
    """The arrays to write, with an element's scalars along the last axis. Raises before any is written."""
    if isinstance(field, StructField):
        return [pair for member, array in _members(field, given) for pair in _checked(member, array, leading)]
    array, shape = np.asarray(given), leading + _element_shape(field)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"a field takes an array of real numbers, not of {array.dtype}")
    if array.shape != shape and (len(_element_shape(field)) != 1 or array.shape != (*shape, 1)):
        raise ValueError(f"expected an array of shape {shape}, not {array.shape}")
    array = array.reshape(*leading, len(field.components))
    return [(field, np.require(array, field.dtype.dtype, "CA"))]


def fill(field: Field, value: Any) -> None:
    if tracing():
        return _fill(field, rebuild(field.element_type, conform(value, field.element_type)))
    scalars = single.converted(value, field.element_type)
    views = [tiled_view(*component.resolve()) for component in field.components]
    if any(view is None for view in views):
        return _fill_from(
            field, tuple(c.dtype.dtype.type(s) for c, s in zip(field.components, scalars, strict=True))
        )
    whole = _view(field) if len(set(map(repr, scalars))) == 1 else None
    with launching:
        for view, scalar in zip(views if whole is None else [whole], scalars, strict=False):
            view.fill(scalar)


def copy(target: Field, source: Field) -> None:
    if not isinstance(source, Field):
        raise TypeError(f"copy_from takes a field, not {type(source).__name__}")
    if (source.shape, len(source.components)) != (target.shape, len(target.components)):
        raise ValueError(f"cannot copy {source} to {target}: their shapes differ")
    _copy(target, source)


def to_numpy(field: Field, dtype: Any = None, keep_dims: bool = False) -> Any:
    if isinstance(field, StructField):
        return {name: to_numpy(field.get_member_field(name), dtype, keep_dims) for name in field.keys}
    if (view := _view(field)) is not None:
        with launching:
            array = field.snode.tree.memory.download(view)
    elif parts := _parts(field):
        array = np.stack([to_numpy(part) for part in parts], axis=-1)
    else:
        array = np.zeros((*field.shape, len(field.components)), field.dtype.dtype)
        _export(field, array)
    element = _element_shape(field)
    if element and (len(element) == 1) == keep_dims and (*element, 1)[1] == 1:
        element = (element[0], 1) if keep_dims else element[:1]
    return array.reshape(field.shape + element).astype(dtype or array.dtype, copy=False)


def from_numpy(whole: Field, given: Any) -> None:
    for field, array in _checked(whole, given, whole.shape):
        if (view := _view(field)) is not None:
            with launching:
                field.snode.tree.memory.upload(view, array.reshape(view.shape))
        elif parts := _parts(field):
            for entry, part in enumerate(parts):
                from_numpy(part, array[..., entry])
        else:
            _import(field, array)


def _gather(field: Field, indices: np.ndarray) -> Any:
    if isinstance(field, StructField):
        return {name: _gather(field.get_member_field(name), indices) for name in field.keys}
    values = np.empty((len(indices), len(field.components)), field.dtype.dtype)
    _move(field, indices, values, False)
    return values.reshape(len(indices), *_element_shape(field))


def to_sparse(field: Field) -> tuple[np.ndarray, Any]:
    with launching:
        indices = np.empty((_count(field), len(field.shape)), np.int64)
        _list(field, indices)
        if field.shape:
            indices = indices[np.lexsort(indices.T[::-1])]
        return indices, _gather(field, indices)


def from_sparse(whole: Field, indices: Any, values: Any) -> None:
    indices, ndim = np.asarray(indices), len(whole.shape)
    if indices.ndim == 1 and (ndim == 1 or not len(indices)):
        indices = indices.reshape(len(indices), ndim)
    if indices.ndim != 2 or indices.shape[1] != ndim or (indices.size and indices.dtype.kind not in "iu"):
        raise ValueError(
            f"indices must be integers of shape (n, {ndim}), not {indices.dtype} of {indices.shape}"
        )
    wrong = ((indices < whole.offset) | (indices >= np.add(whole.shape, whole.offset))).any(axis=1)
    if wrong.any():
        single.checked(indices[wrong.argmax()].tolist(), whole.shape, whole.offset, whole.name)
    indices = np.ascontiguousarray(indices, np.int64)
    arrays = _checked(whole, values, (len(indices),))
    # The last of several values for one cell wins, whichever thread is faster.
    keys = (
        np.ravel_multi_index(tuple((indices - whole.offset).T), whole.shape) if ndim else [0] * len(indices)
    )
    last = len(indices) - 1 - np.unique(keys[::-1], return_index=True)[1]
    for field, array in arrays:
        _move(field, indices[last], array[last], True)


def lengths(field: Field) -> np.ndarray:
    level = field.snode.level
    if level.kind != "dynamic":
        raise TypeError("only a field under a dynamic node has lengths")
    if not level.parent.shape:
        return np.array(field.length())
    result = np.zeros(level.parent.shape, np.int64)
    _lengths(field, result)
    return result
