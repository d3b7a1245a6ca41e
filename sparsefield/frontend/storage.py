"""All that the front end and the runtime know of fields, arrays and builders, which derive from these."""

from __future__ import annotations

from typing import Any, NamedTuple

from sparsefield.dtypes import DataType


class Storage:
    """Its contents are known only when a kernel runs."""


class Cells(NamedTuple):
    """What a struct-for visits: the active cells of one level of an operand."""

    operand: int
    level: int
    shape: tuple[int, ...]
    offset: tuple[int, ...]


class Walkable:
    """A field or a node."""

    def _cells(self) -> Cells:
        raise NotImplementedError


class FieldStorage(Storage, Walkable):
    shape: Any


class Capturable:
    """A Python object that a kernel sees as another."""

    def _in_kernel(self) -> Storage:
        raise NotImplementedError


class ArrayOwner(Capturable):
    array: Any
    element_type: Any


class TripletOwner(Capturable):
    dtype: DataType
    on_device: bool

    def words(self) -> list[int]:
        """What a kernel is passed."""
        raise NotImplementedError


class Bundle:
    """An argument that a kernel is passed as several arrays and numbers."""

    def _parts(self) -> tuple[Any, ...]:
        raise NotImplementedError

    @staticmethod
    def _assembled(*parts: Any) -> Storage:
        """What the kernel sees, made of the parts as it sees them."""
        raise NotImplementedError


class Edition:
    """Stands for the arrays that a matrix has at present."""


class MatrixOwner(Capturable, Bundle):
    """`_edition` is replaced whenever its arrays are."""

    _edition: Edition


class Numbering:
    """A number for each of some cells of a field."""

    def __kernel_len__(self) -> Any:
        raise NotImplementedError


class Sequenced:
    """What a run-time `for` visits by position, such as the entries of a matrix's row."""

    bounds: tuple[Any, Any]

    def _at(self, position: Any) -> list[Any]:
        """The values of the loop's variables."""
        raise NotImplementedError


class Accumulator:
    """A place that only `+=` and `-=` can change."""

    def augment(self, operator: str, value: Any) -> None:
        raise NotImplementedError
