"""Queues that carry a parallel loop's appends to the threads that own their lists.

There is one for each pair of sending and owning thread. Each is a growing buffer, as in a builder's lane.
"""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, hot
from sparsefield.routines.triplet_buffers import END, NEXT, START, grow
from sparsefield.tracing.context import QUEUES, THREADS

# After its buffer a queue has one list that it watches, and how many entries it has for that list.
_WATCHED, _SEEN, _QUEUE, _ROW_GAP = 24, 32, 40, 128
# The most bytes that one thread's queues keep once they are drained. Fresh pages cost half as much again.
_KEPT = 128 << 20


def table_bytes(threads: int) -> int:
    return threads * (threads * _QUEUE + _ROW_GAP)


def buffers_in(table: Any, threads: int) -> Any:
    """The queues of a table of words, each a row whose first word is what to free."""
    return table.reshape(threads, -1)[:, : threads * _QUEUE // 8].reshape(threads, threads, -1)


def _queue(context: Any, sender: Any, owner: Any) -> Any:
    row = raw.load(i64, context + THREADS) * _QUEUE + _ROW_GAP
    return raw.load(i64, context + QUEUES) + sender * row + owner * _QUEUE


@hot
def threads(_: None, context: int) -> int:
    return raw.load(i64, context + THREADS)


@cold
def _make_room(_: None, queue: int, context: int, site: int, key: int, size: int, capacity: int) -> int:
    """A queue that is sure to overfill a list, and so to fault, grows no more.

    The list that it watches is that of the entry which made it grow, so most likely one that gets many.
    """
    if raw.load(i64, queue + _SEEN) > capacity:
        return 0
    raw.store(i64, queue + _WATCHED, key)
    raw.store(i64, queue + _SEEN, 0)
    return grow(None, queue, context, site, size)


@hot
def send(_: None, context: int, site: int, sender: int, key: int, size: int, capacity: int = 1 << 62) -> int:
    """Room for one entry, or 0 if there will be a fault. Neighbouring lists share an owner."""
    owner = ((key >> 4) * 40503 & 0xFFFF) * raw.load(i64, context + THREADS) >> 16
    queue = _queue(context, sender, owner)
    address = raw.load(i64, queue + NEXT)
    if address + size > raw.load(i64, queue + END):
        address = _make_room(None, queue, context, site, key, size, capacity)
    if address != 0:
        raw.store(i64, queue + NEXT, address + size)
        if key == raw.load(i64, queue + _WATCHED):
            raw.store(i64, queue + _SEEN, raw.load(i64, queue + _SEEN) + 1)
    return address


@hot
def start(_: None, context: int, sender: int, owner: int) -> int:
    return raw.load(i64, _queue(context, sender, owner) + START)


@hot
def filled(_: None, context: int, sender: int, owner: int) -> int:
    queue = _queue(context, sender, owner)
    return raw.load(i64, queue + NEXT) - raw.load(i64, queue + START)


@hot
def clear(_: None, context: int, sender: int, owner: int) -> int:
    queue = _queue(context, sender, owner)
    raw.store(i64, queue + NEXT, raw.load(i64, queue + START))
    raw.store(i64, queue + _SEEN, 0)
    if raw.load(i64, queue + END) - raw.load(i64, queue + START) > _KEPT // threads(None, context):
        raw.extern("free", raw.load(i64, queue + START))
        raw.zero(queue, _QUEUE)
    return 0
