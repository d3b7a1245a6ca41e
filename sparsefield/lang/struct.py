"""The struct classes, where Taichi keeps them."""

from sparsefield.fields.field import StructField
from sparsefield.values.struct import Struct, dataclass
from sparsefield.values.types import StructType

__all__ = ["Struct", "StructField", "StructType", "dataclass"]
