"""The shadows in a thread's table, chained by who merges them, so that no thread looks at another's part.

A set of chains is a head for each bucket and a link for each slot. Both hold a slot's number plus one, or 0.
"""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func

BUCKETS = 256
HEADS = 4 * BUCKETS


def push(heads: Any, links: Any, slot: Any, area: Any) -> None:
    """Shadows of one `area` of memory go to one thread. Neighbouring areas go to different ones."""
    head = heads + 4 * (area * 157 % BUCKETS)
    raw.store(i32, links + 4 * slot, raw.load(i32, head))
    raw.store(i32, head, slot + 1)


@func
def take_part(heads: int, links: int, part: int, parts: int, merge: Any, table: int) -> None:
    """Call `merge(table, slot)` for each slot of this part, and empty its chains."""
    for bucket in range(BUCKETS * part // parts, BUCKETS * (part + 1) // parts):
        link = i64(raw.load(i32, heads + 4 * bucket))
        if link != 0:
            raw.store(i32, heads + 4 * bucket, 0)
        while link != 0:
            merge(table, link - 1)
            link = i64(raw.load(i32, links + 4 * (link - 1)))
