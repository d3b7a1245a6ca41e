"""The smallest program, run as `start_warp.py warm|cold`."""

import sys

import warp as wp

wp.config.cache_kernels = sys.argv[1] == "warm"


@wp.kernel(enable_backward=False)
def greet() -> None:
    print(6 * 7)


wp.launch(greet, dim=1, device="cpu")
