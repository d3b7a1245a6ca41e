"""Queues that carry a parallel loop's appends to the threads that own their lists.

There is one for each pair of sending and owning thread. Each is a growing buffer, as in a builder's lane.
"""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import hot
from sparsefield.routines.triplet_buffers import END, NEXT, START, take
from sparsefield.tracing.context import QUEUES, THREADS

_QUEUE, _ROW_GAP = 24, 128
# The most bytes that one thread's queues keep once they are drained. Fresh pages cost half as much again.
_KEPT = 128 << 20


def table_bytes(threads: int) -> int:
    return threads * (threads * _QUEUE + _ROW_GAP)


def _queue(context: Any, sender: Any, owner: Any) -> Any:
    row = raw.load(i64, context + THREADS) * _QUEUE + _ROW_GAP
    return raw.load(i64, context + QUEUES) + sender * row + owner * _QUEUE


@hot
def threads(_: None, context: int) -> int:
    return raw.load(i64, context + THREADS)


@hot
def send(_: None, context: int, site: int, sender: int, key: int, size: int) -> int:
    """Room for one entry, or 0 if memory has run out. Neighbouring lists share an owner."""
    owner = ((key >> 4) * 40503 & 0xFFFF) * raw.load(i64, context + THREADS) >> 16
    return take(_queue(context, sender, owner), context, site, size)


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
    if raw.load(i64, queue + END) - raw.load(i64, queue + START) > _KEPT // threads(None, context):
        raw.extern("free", raw.load(i64, queue + START))
        raw.zero(queue, _QUEUE)
    return 0
