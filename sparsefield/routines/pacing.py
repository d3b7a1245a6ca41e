"""Whether a parallel loop runs faster on one thread, from the times of its own latest runs.

Threads cost a microsecond or more to start, and scattered writes cost several times more when shared. So
such a loop is tried alone now and then, and stays alone while it has credit: what it has saved over its
shared time. The pool takes over once that is spent, also in the middle of a run. Times are in nanoseconds.
"""

from __future__ import annotations

from sparsefield.dtypes import f64, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func

# The longest shared run after which a loop is tried alone: one that may wait for another thread, one that
# only costs a start, and one whose writes may meet.
NEVER, IF_SHORT, ALWAYS = 0, 40_000, 1 << 62
# In a record: whose it is; its shared time for an iteration; how many shared runs are due; how many such
# times the present stint lasts; its credit; and the time that is left of its stint alone.
_KEY, _PACE, _DUE, _STINT, _CREDIT, _LEFT = range(0, 48, 8)
_RECORD, _SLOT_BITS = 64, 12
RECORDS_BYTES = _RECORD << _SLOT_BITS
# How many shared runs make a measurement, and by what factor the last may differ from those before it.
_TIMED_RUNS, _DRIFT = 3, 1.25
# How stints grow, and the pieces of a run while they gain.
_GROWTH, _LONGEST_STINT = 4, 1024
# Running alone must take less than this share of the time, since it leaves the other threads' caches cold.
_MARGIN = 0.85
# The credit that a trial starts with: so long to warm a cache, and a share of a run. And the most, in runs.
_WARMING, _STAKE, _MOST_CREDIT = 5000, 0.2, 4


@func
def record_of(records: int, body: int, count: int) -> int:
    """A loop has one for each power of two of its length. One that is pushed out starts anew."""
    key = body * 64 + raw.leading_zeros(count)
    record = records + _RECORD * (key * 0x2545F4914F6CDD1D >> 64 - _SLOT_BITS & (1 << _SLOT_BITS) - 1)
    if raw.load(i64, record + _KEY) != key:
        raw.store(i64, record + _KEY, key)
        raw.store(f64, record + _PACE, ALWAYS)
        raw.store(i64, record + _DUE, _TIMED_RUNS)
        raw.store(i64, record + _STINT, _GROWTH)
    return record


@func
def goes_alone(record: int) -> bool:
    return raw.load(i64, record + _DUE) == 0


@func
def note_shared(record: int, count: int, time: int, patience: int) -> None:
    """Noise only adds time, so the pace falls at once and rises slowly. A trial waits until it is steady."""
    before, latest = raw.load(f64, record + _PACE), f64(max(time, 1)) / count
    pace, is_steady = min(latest, before * _DRIFT), before / _DRIFT < latest < before * _DRIFT
    raw.store(f64, record + _PACE, pace)
    stays = not is_steady or pace * count > patience
    raw.store(i64, record + _DUE, max(raw.load(i64, record + _DUE) - 1, i64(stays)))
    raw.store(f64, record + _CREDIT, _WARMING + _STAKE * pace * count)
    raw.store(f64, record + _LEFT, raw.load(i64, record + _STINT) * pace * count)


@func
def _next_stint(record: int) -> int:
    raw.store(i64, record + _STINT, min(raw.load(i64, record + _STINT) * _GROWTH, _LONGEST_STINT))
    return raw.load(i64, record + _STINT)


@func
def note_alone(record: int, done: int, count: int, time: int) -> int:
    """After `done` more of a run's iterations. Gives how many times as many may follow alone."""
    pace = raw.load(f64, record + _PACE)
    gain, most = _MARGIN * pace * done - time, _MOST_CREDIT * (_WARMING + pace * count)
    raw.store(f64, record + _CREDIT, min(raw.load(f64, record + _CREDIT) + gain, most))
    raw.store(f64, record + _LEFT, raw.load(f64, record + _LEFT) - time)
    if raw.load(f64, record + _CREDIT) < 0:
        raw.store(i64, record + _DUE, _next_stint(record))
        return 0
    return _GROWTH if gain > 0 or raw.load(f64, record + _CREDIT) > pace * count else 1


@func
def finish_alone(record: int) -> None:
    """After a whole run. The shared time is measured again when the stint is over."""
    if goes_alone(record) and raw.load(f64, record + _LEFT) < 0:
        _next_stint(record)
        raw.store(i64, record + _DUE, _TIMED_RUNS)
