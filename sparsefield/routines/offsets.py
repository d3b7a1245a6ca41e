"""The fixed records of a tree's memory."""

from __future__ import annotations

# Byte offsets in a tree's header, which opens with a fault record.
# An arena, used on the device, is its next free address and its end.
STAMP, DIRTY, BLOCK_ARENA, LISTING_ARENA, HEADER = 256, 264, 272, 288, 320
# Byte offsets in a pool. A segment holds the ids of one bit length; BLOCKS and RECORDS are tables of
# addresses by segment, biased so that adding id * size gives a block or its record.
COUNT, FREE, CAPACITY, LOCK, FAILED, BLOCKS, RECORDS, POOL = 0, 8, 16, 24, 32, 64, 328, 640
# Byte offsets in a block's record: where its id is stored, its coordinates, and one entry of the free stack.
SLOT, KEY, SPARE, RECORD = 0, 8, 16, 24
# Byte offsets in a level's listing of active cells.
ITEMS, ROOM, SEEN, LISTING = 0, 8, 16, 64

# Readable bytes on either side of a tree's own cells, which vector loads may stray into.
MARGIN = 4096
# The bytes of one item of a listing.
ITEM = 16
