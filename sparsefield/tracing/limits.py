"""How large a kernel may be. Past these sizes, compiling would take hours or exhaust the memory."""

from __future__ import annotations

import math

COPIES = 1_000_000  # of the body of a nest of static loops
ENTRIES = 100_000  # of one vector or matrix
CALL_DEPTH = 256
RECURSION_DEPTH, FRAME_BYTES = 1_000_000, 1 << 28  # of a real_func's unfinished calls, on one thread
DEVICE_LOCAL_BYTES = 256 << 10  # of the variables that one thread of a device indexes at run time
NESTING, LOOP_NESTING = 300, 32  # run-time branches and loops inside each other, and loops alone
# Of a whole kernel, once its static loops are unrolled and its funcs inlined.
TOTALS = {"operations": 500_000, "statements": 2_000_000, "calls of funcs": 50_000}


def require_entries(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > ENTRIES:
        raise ValueError(
            f"a vector or matrix has at most {ENTRIES:,} entries, not {' x '.join(f'{n:,}' for n in shape)}; "
            "keep that many numbers in a field or an array"
        )


class Budget:
    """What the trace of one kernel may still use."""

    def __init__(self) -> None:
        self.left = dict(TOTALS)

    def spend(self, what: str, count: int = 1) -> None:
        self.left[what] -= count
        if self.left[what] < 0:
            raise ValueError(
                f"with its static loops unrolled and its funcs inlined, this kernel has over "
                f"{TOTALS[what]:,} {what}; use run-time loops, or a real_func for recursion"
            )
