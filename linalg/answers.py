"""For annotations: what a product or a solve answers with."""

from typing import TypeVar

import numpy as np

from sparsefield.fields.field import Field

# These get a NumPy array.
OnHost = np.ndarray | Field | list | tuple
# Anything else gets its like.
InKind = TypeVar("InKind")
