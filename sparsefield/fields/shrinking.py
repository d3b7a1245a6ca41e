"""Giving back the memory of a pool's free blocks, once the pool has long had too many."""

from __future__ import annotations

import ctypes

import numpy as np

from sparsefield import platform
from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.routines.offsets import COUNT, IDLE, PEAK, RECORD, RESIDENT, SPARE
from sparsefield.routines.pools import address_of, record_of
from sparsefield.runtime.memory import host

_PAGE = platform.PAGE


def _words(address: int, count: int) -> np.ndarray:
    return np.frombuffer(memoryview((ctypes.c_char * (8 * count)).from_address(address)), np.int64)


def _ids(pool: int, count: int) -> list[np.ndarray]:
    """Views of the first `count` of a pool's ids, one for each segment."""
    views = []
    for first in (1 << bits for bits in range(count.bit_length())):
        words = min(first, count + 1 - first) * RECORD // 8
        records = _words(record_of(pool, first), words)
        views.append(records[SPARE // 8 :: RECORD // 8])
    return views


def _drop(start: int, size: int) -> bool:
    """Whether the whole pages of the stretch are now zeros."""
    first, end = -(-start // _PAGE), (start + size) // _PAGE
    return first >= end or platform.drop_pages(first * _PAGE, end - first)


def shrink(pool: int, size: int) -> None:
    """Whatever a dropped block reads as, it is cleared when it is next taken. It runs after a collection."""
    with raw.interpreting(host):
        count, peak = host.load(i64, pool + COUNT), host.load(i64, pool + PEAK)
        live = np.sort(np.concatenate([[0], *_ids(pool, count)]))[1:]
        are_zeros = True
        for first in (1 << bits for bits in range(peak.bit_length())):
            edges = np.concatenate([[first - 1], live[(first <= live) & (live < 2 * first)], [2 * first]])
            for gap in np.flatnonzero((np.diff(edges) - 1) * size >= _PAGE).tolist():
                begin, end = int(edges[gap]) + 1, int(edges[gap + 1])
                are_zeros &= _drop(address_of(pool, size, begin), (end - begin) * size)
        if are_zeros:
            _forget_above(pool, size, live, peak)
        host.store(i64, pool + RESIDENT, count)
        host.store(i64, pool + IDLE, 0)


def _forget_above(pool: int, size: int, live: np.ndarray, peak: int) -> None:
    """Make the ids above the highest live one as if they had never been taken, which frees their records."""
    top = int(live.max(initial=0))
    if 2 * top > peak:
        return
    order = np.concatenate([live, np.setdiff1d(np.arange(1, top + 1), live, assume_unique=True)])
    segments = [1 << bits for bits in range((top + 1).bit_length() - 1, peak.bit_length())]
    stretches = [(max(first, top + 1), min(2 * first, peak + 1)) for first in segments]
    for begin, end in stretches:
        _clear(address_of(pool, size, begin), (end - begin) * size)
    views = _ids(pool, top)
    pieces = np.split(order, [(2 << bits) - 1 for bits in range(len(views) - 1)])[: len(views)]
    views.append(_words(pool + PEAK, 1))
    # One call that runs no Python code, so that Ctrl-C cannot come between the new order and the new peak.
    list(map(np.ndarray.__setitem__, views, [...] * len(views), [*pieces, top]))
    for begin, end in stretches:
        _drop(record_of(pool, begin), (end - begin) * RECORD)


def _clear(start: int, size: int) -> None:
    """Zero the two ends of a stretch whose whole pages have been dropped."""
    edge = min(size, _PAGE)
    host.zero(start, edge)
    host.zero(start + size - edge, edge)
