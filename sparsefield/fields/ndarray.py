"""`sf.ndarray`: a plain array that lives where kernels run."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.errors import NotOffered
from sparsefield.fields import single
from sparsefield.fields.nodes import integers
from sparsefield.frontend.access import flat_index
from sparsefield.runtime.backend import memory_for
from sparsefield.settings import current
from sparsefield.values.matrix import Matrix
from sparsefield.values.struct import Struct
from sparsefield.values.types import MatrixType, StructType, as_element_type, rebuild


def record_of(element_type: Any) -> np.dtype:
    """The NumPy dtype of one element."""
    if isinstance(element_type, StructType):
        return np.dtype([(name, record_of(kind)) for name, kind in element_type.members.items()], align=True)
    if isinstance(element_type, MatrixType):
        return np.dtype((element_type.dtype.dtype, element_type.shape))
    return np.dtype(element_type.dtype)


def _nested(value: Any) -> Any:
    if isinstance(value, Struct):
        return tuple(map(_nested, value))
    return value.to_list() if isinstance(value, Matrix) else value


class _Parts:
    """The entries or members of one element, which read and write the array."""

    def __init__(self, owner: Ndarray, at: tuple[int, ...], keys: Any) -> None:
        self.owner, self.at, self.keys = owner, at, keys

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Any:
        return (self[k] for k in self.keys) if isinstance(self.keys, range) else iter(self.keys)

    def __getitem__(self, key: Any) -> Any:
        value = self.owner._read(self.at)
        return value.entries[key] if isinstance(value, Matrix) else value[key]

    def __setitem__(self, key: Any, part: Any) -> None:
        value = self.owner._read(self.at)
        (value.entries if isinstance(value, Matrix) else value.members)[key] = part
        self.owner[self.at] = value

    def items(self) -> list[tuple[str, Any]]:
        return [(name, self[name]) for name in self.keys]

    def values(self) -> list[Any]:
        return [self[name] for name in self.keys]


def _flatten(item: Any) -> list[Any]:
    if isinstance(item, tuple | list | np.ndarray):
        return [leaf for part in item for leaf in _flatten(part)]
    return [item.item() if isinstance(item, np.generic) else item]


class Ndarray:
    """`array` is the NumPy or CuPy array itself. A vector's or a matrix's axes come last in it."""

    def __init__(self, element_type: Any, shape: Any) -> None:
        self.element_type, self.shape = as_element_type(element_type), integers(shape, "shape")
        self._memory, record = memory_for(current()), record_of(self.element_type)
        self.element_shape = record.shape
        self.array = self._memory.zeros(self.shape + record.shape, record.base)

    @property
    def dtype(self) -> Any:
        return self.element_type.dtype if self.element_shape else self.element_type

    @property
    def n(self) -> int:
        return int(self.element_type.n)

    @property
    def m(self) -> int:
        return int(self.element_type.m)

    def _read(self, at: tuple[int, ...]) -> Any:
        return rebuild(self.element_type, _flatten(self._memory.download(self.array[(*at, ...)]).tolist()))

    def __getitem__(self, key: Any) -> Any:
        at = tuple(single.checked(flat_index(key), self.shape, name="the array"))
        if isinstance(self.element_type, MatrixType):
            return Matrix.of(_Parts(self, at, range(self.n * self.m)), self.element_shape)
        if isinstance(self.element_type, StructType):
            return Struct.of(_Parts(self, at, list(self.element_type.members)), self.element_type)
        return self._read(at)

    def __setitem__(self, key: Any, value: Any) -> None:
        at = single.checked(flat_index(key), self.shape, name="the array")
        self._memory.upload(self.array[(*at, ...)], self._element(value))

    def _element(self, value: Any) -> np.ndarray:
        typed = rebuild(self.element_type, single.converted(value, self.element_type))
        return np.array(_nested(typed), self.array.dtype)

    def fill(self, value: Any) -> None:
        element = self._element(value)
        if element.dtype.fields:
            self.from_numpy(np.broadcast_to(element, self.shape))
        else:
            self.array[...] = self._memory.xp.asarray(element)

    def to_numpy(self) -> np.ndarray:
        return self._memory.download(self.array)  # type: ignore[no-any-return]

    def from_numpy(self, array: Any) -> None:
        array = np.asarray(array)
        if array.shape != self.array.shape:
            raise ValueError(f"expected an array of shape {self.array.shape}, not {array.shape}")
        self._memory.upload(self.array, array)

    def copy_from(self, other: Ndarray) -> None:
        if not isinstance(other, Ndarray) or other.array.shape != self.array.shape:
            raise ValueError(f"copy_from needs an ndarray of shape {self.shape} with the same elements")
        self.array[...] = other.array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False and self._memory.on_device:
            raise ValueError("an array on the device cannot be seen from NumPy without a copy")
        return np.array(self.to_numpy() if self._memory.on_device else self.array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()

    def __iter__(self) -> Any:
        raise TypeError("an ndarray is iterated by a `for` in a kernel; from Python use to_numpy")

    def __repr__(self) -> str:
        return f"<ndarray of {self.element_type}, of shape {self.shape}>"


def ndarray(dtype: Any, shape: Any, needs_grad: bool = False) -> Ndarray:
    """An array of zeros that kernels take without a copy on either target."""
    if needs_grad:
        raise NotOffered("sparsefield does not offer automatic differentiation; remove needs_grad")
    return Ndarray(dtype, shape)
