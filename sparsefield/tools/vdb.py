"""Volumes for Blender and Houdini, through OpenVDB's own Python module."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sparsefield.fields.bulk import backgrounds
from sparsefield.fields.field import Field
from sparsefield.files import FileName, replacing
from sparsefield.platform import physical_memory
from sparsefield.tools.columns import active_cells, columns, in_space, per_axis

# One of OpenVDB's, which come with no types.
Grid: TypeAlias = Any
_LEAF, _LEAVES_AT_ONCE = 8, 4096
# The background while a grid is filled, since OpenVDB takes whatever equals its background for inactive.
_UNSET = np.float32(-1.2345e37)
_INDEX_LIMIT = (1 << 31) - _LEAF
_BYTES_A_CELL = 64


class Volume(NamedTuple):
    """One grid of a `.vdb` file. `x.from_sparse(indices, values)` puts it in a field.

    Cell `I` spans from `origin + I * spacing` to `origin + (I + 1) * spacing`.
    """

    indices: np.ndarray
    values: np.ndarray
    background: float | tuple[float, ...]
    spacing: np.ndarray
    origin: np.ndarray


def _openvdb() -> ModuleType:
    try:
        return import_module("openvdb")
    except ModuleNotFoundError as error:
        raise ImportError(
            "this needs OpenVDB's Python module: conda install -c conda-forge openvdb"
        ) from error


def _fill(grid: Grid, indices: np.ndarray, values: np.ndarray) -> None:
    """Activate and set these cells, a leaf of the tree at a time."""
    order = np.lexsort((indices // _LEAF).T)
    (leaves, places), values = np.divmod(indices[order], _LEAF), values[order]
    is_first = np.append(True, (leaves[1:] != leaves[:-1]).any(axis=1))[: len(leaves)]
    numbers, corners = is_first.cumsum() - 1, leaves[is_first] * _LEAF
    for first in range(0, len(corners), _LEAVES_AT_ONCE):
        some = corners[first : first + _LEAVES_AT_ONCE].tolist()
        rows = slice(*numbers.searchsorted([first, first + len(some)]))
        blocks = np.full((len(some), _LEAF, _LEAF, _LEAF, *values.shape[1:]), _UNSET)
        blocks[numbers[rows] - first, *places[rows].T] = values[rows]
        for block, corner in zip(blocks, some, strict=True):
            grid.copyFromArray(block, tuple(corner))
    # OpenVDB finds a NaN equal to anything, its background too.
    is_lost = (np.isnan(values) | (values == _UNSET)).any(axis=tuple(range(1, values.ndim)))
    accessor = grid.getAccessor()
    for index, value in zip(indices[order[is_lost]].tolist(), values[is_lost].tolist(), strict=True):
        accessor.setValueOn(tuple(index), value)


def _grid(
    name: str, indices: np.ndarray, values: np.ndarray, background: ArrayLike, is_level_set: bool
) -> Grid:
    vdb, single = _openvdb(), values.astype(np.float32)
    if values.shape[1:] not in ((), (3,)) or (is_level_set and values.ndim > 1):
        wanted = "scalars" if is_level_set else "scalars, or vectors of 2 or 3"
        raise ValueError(f"{name!r} has {values.shape[1]} numbers a cell, and must have {wanted}")
    if values.dtype.kind != "f" and (single != values).any():
        raise ValueError(
            f"{name!r} has integers that a .vdb file's f32 cannot hold; convert it to floats first"
        )
    if indices.size and np.abs(indices).max() >= _INDEX_LIMIT:
        raise ValueError(f"{name!r} has cells beyond the 32-bit indices of a .vdb file")
    grid = vdb.FloatGrid(float(_UNSET)) if values.ndim == 1 else vdb.Vec3SGrid((float(_UNSET),) * 3)
    _fill(grid, in_space(indices), single)
    outside = np.atleast_2d(np.asarray(background, float))
    if is_level_set:
        width = abs(outside.item()) if np.isfinite(outside).all() else 0
        grid.background = width or float(np.abs(single[np.isfinite(single)]).max(initial=0)) or 1.0
        grid.gridClass = vdb.GridClass.LEVEL_SET
        grid.signedFloodFill()
    else:
        grid.background = outside.item() if values.ndim == 1 else tuple(in_space(outside)[0].tolist())
    grid.name = name
    return grid


def write_vdb(
    fields: Mapping[str, ArrayLike],
    filename: FileName,
    *,
    spacing: ArrayLike = 1.0,
    origin: ArrayLike = 0.0,
    level_sets: Collection[str] = (),
) -> str:
    """Write the active cells of named fields of scalars or vectors, as `f32`. Returns the `.vdb` file's path.

    Cells lie as in `write_vtk`. The grids that `level_sets` names are marked as signed distances, and what
    they enclose reads as inside.
    """
    if not isinstance(fields, Mapping) or not fields:
        raise TypeError('write_vdb takes a dict of fields by name, as in {"density": x}')
    grids, level_sets = {}, {level_sets} if isinstance(level_sets, str) else set(level_sets)
    for key, field in fields.items():
        indices, data = active_cells(field, key)
        axes = indices.shape[1]
        steps, matrix = per_axis(spacing, "spacing", axes, float(np.min(np.abs(spacing)))), np.eye(4)
        if not steps.all():
            raise ValueError("spacing cannot be zero")
        # OpenVDB puts an index at the middle of its cell.
        matrix[:3, :3], matrix[3, :3] = np.diag(steps), per_axis(origin, "origin", axes, 0) + steps / 2
        outside = columns(key, backgrounds(field, 1), 1) if isinstance(field, Field) else {}
        for name, values in data.items():
            grids[name] = _grid(name, indices, values, outside.get(name, 0.0), name in level_sets)
            grids[name].transform = _openvdb().createLinearTransform(matrix.tolist())
    if unknown := level_sets - grids.keys():
        raise ValueError(f"level_sets names {unknown.pop()!r}, and the grids are {', '.join(grids)}")
    path = os.fspath(filename).removesuffix(".vdb") + ".vdb"
    with replacing(path) as draft:
        _openvdb().write(str(draft), list(grids.values()))
        # OpenVDB says nothing when the disk is full.
        _read(str(draft))
    return path


def _read(path: str) -> list[Grid]:
    try:
        if grids := _openvdb().readAll(path)[0]:
            return list(grids)
        problem = "it has no grids"
    except (OSError, RuntimeError, LookupError, ValueError, MemoryError) as error:
        problem = str(error)[:80].strip()
    raise OSError(f"{path} is not a whole .vdb file: {problem}")


def _cells(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """In sorted order. A tile, which is a box of one value, becomes its cells."""
    if (count := grid.activeVoxelCount()) * _BYTES_A_CELL > physical_memory():
        raise MemoryError(f"the grid {grid.name!r} has {count:,} active cells, too many for this machine")
    zero = np.asarray(grid.zeroValue)
    kind = np.float32 if "float" in grid.valueTypeName or "vec3s" in grid.valueTypeName else zero.dtype
    indices, values, at = np.empty((count, 3), np.int64), np.empty((count, *zero.shape), kind), 0
    for item in grid.citerOnValues():
        if (size := item.count) == 1:
            indices[at], values[at] = item.min, item.value
        else:
            box = np.indices(np.subtract(item.max, item.min) + 1).reshape(3, -1).T
            indices[at : at + size], values[at : at + size] = box + item.min, item.value
        at += size
    order = np.lexsort(indices.T[::-1])
    return indices[order], values[order]


def _volume(grid: Grid) -> Volume:
    middle, *ahead = (np.array(grid.transform.indexToWorld(tuple(at))) for at in np.eye(4, 3, -1).tolist())
    steps = ahead - middle
    spacing = steps.diagonal().copy()
    if not grid.transform.isLinear or not np.allclose(steps, np.diag(spacing), atol=1e-6 * abs(steps).max()):
        raise ValueError(f"the grid {grid.name!r} is turned or warped; resample it along the axes first")
    return Volume(*_cells(grid), grid.background, spacing, middle - spacing / 2)


def read_vdb(filename: FileName, *names: str) -> dict[str, Volume]:
    """The grids of these names in a `.vdb` file, or all of them.

    Each has `indices` and `values` for `from_sparse`, its `background`, and the `spacing` and `origin` that
    `write_vdb` takes. Of grids that share a name, the later ones are `name[1]`, `name[2]` and so on.
    """
    os.stat(filename)
    grids: dict[str, Grid] = {}
    for grid in _read(os.fspath(filename)):
        earlier = sum(other.name == grid.name for other in grids.values())
        grids[f"{grid.name}[{earlier}]" if earlier else grid.name] = grid
    if unknown := set(names) - grids.keys():
        raise KeyError(f"{os.fspath(filename)} has no grid {unknown.pop()!r}, only {', '.join(grids)}")
    return {name: _volume(grids[name]) for name in names or grids}
