"""The fixed records of a tree's memory."""

from __future__ import annotations

# Byte offsets in a tree's header, which opens with a fault record.
# On the device, the word at 272 is `device_heap.ACCOUNT`. Where a tree serves as the context, 296 is taken.
STAMP, DIRTY, HEADER = 256, 264, 320
# On the host: the blocks freed since the last trim, and the address of the table of recently filled slots.
FREED, RECENT = 304, 312
# On the host: not zero once a collection has left most of a busy pool free.
EMPTIED = 280
# Byte offsets in a pool. A segment holds the ids of one bit length; BLOCKS and RECORDS are tables of
# addresses by segment, biased so that adding id * size gives a block or its record.
COUNT, LOCK, DEAD, RESIDENT, IDLE, BLOCKS, RECORDS, POOL = 0, 8, 16, 24, 32, 64, 328, 640
# These are only read while blocks are taken, and lie away from the counter's cache line.
PEAK, CAPACITY, FAILED, STRIPES = 592, 600, 608, 616
# With many threads, STRIPES is the address of this many bytes: counters, each on a line of its own.
STRIPE, STRIPE_BYTES = 64, 16384
# Byte offsets in a block's record: where its id is stored, its coordinates, and one entry of the pool's ids.
SLOT, KEY, SPARE, RECORD = 0, 8, 16, 24
# Byte offsets in a level's listing of active cells.
ITEMS, ROOM, SEEN, LONGEST, LISTING = 0, 8, 16, 24, 64

# Readable bytes on either side of a tree's own cells, which vector loads may stray into.
MARGIN = 4096
# The bytes of one item of a listing.
ITEM = 16
