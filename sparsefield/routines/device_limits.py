"""Numbers that the device's code and its runtime have to agree on."""

# The threads of a warp, and of each block of a parallel loop.
WARP, BLOCK = 32, 128
# The most elements of a list in one item of a listing, which is a warp's share of a struct-for.
RUN = 256
# How many of a launch's words go by value. With the frame's address they fit CUDA's 4 KiB of parameters.
MOST_WORDS = 500
# A claim of several places gives the first in the bits below this one, and the stride from here up.
STRIDE_SHIFT = 56
