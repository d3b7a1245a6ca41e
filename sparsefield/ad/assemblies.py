"""What has gone into a matrix builder that has a derivative, until the matrix is built."""

from __future__ import annotations

import numpy as np

from sparsefield.ad.books import Books
from sparsefield.ad.slots import Slot


class Assembly:
    """`triplets` has rows, columns and the slot of the values. `unknown` may have changed any entry.

    Kernels' adjoints look their triplets' gradients up at `address`, which `kept` keeps valid. It holds for
    one `round` of the ledger.
    """

    def __init__(self, builder: object) -> None:
        self.builder, self.address, self.round = builder, 0, -1
        self.triplets: list[tuple[np.ndarray, np.ndarray, Slot]] = []
        self.unknown: list[Slot] = []
        self.kept: object = None


def assembly_of(tape: Books, builder: object) -> Assembly:
    return tape.assemblies.setdefault(id(builder), Assembly(builder))  # type: ignore[no-any-return]
