"""The vector and matrix classes, where Taichi keeps them."""

from sparsefield.fields.field import MatrixField
from sparsefield.values.matrix import Matrix, Vector
from sparsefield.values.types import MatrixType, VectorType

__all__ = ["Matrix", "MatrixField", "MatrixType", "Vector", "VectorType"]
