"""The choice between one thread and all, on made-up times, and loops whose runs go either way."""

import numpy as np
import pytest
from optimised import dense

import sparsefield as sf
from sparsefield.routines import pacing
from sparsefield.runtime.routine import Routine

pytestmark = pytest.mark.cpu_only
COUNT, PIECES, RUNS = 1600, 16, 20_000


@Routine
def play(records: int, alone, shared, patience: int, taken):
    for run in range(taken.shape[0]):
        record, done = pacing.record_of(records, 0x1230, COUNT), 0
        if pacing.goes_alone(record):
            while done < PIECES and pacing.goes_alone(record):
                pacing.note_alone(record, COUNT // PIECES, COUNT, alone[run] // PIECES)
                done += 1
            pacing.finish_alone(record)
        else:
            pacing.note_shared(record, COUNT, shared[run], patience)
        taken[run] = (alone[run] * done + shared[run] * (PIECES - done)) // PIECES


def times(alone, shared, patience=pacing.ALWAYS):
    records, taken = np.zeros(pacing.RECORDS_BYTES, np.uint8), np.zeros(RUNS, np.int64)
    play(records.ctypes.data, taken + alone, taken + shared, patience, taken)
    return taken


@pytest.mark.parametrize("shared", [3200, 32_000, 32_000_000])
@pytest.mark.parametrize("ratio", [0.1, 0.5, 1, 2, 16])
def test_a_loop_takes_little_more_than_the_better_way(shared, ratio):
    assert times(int(shared * ratio), shared).mean() < 1.02 * shared * min(ratio, 1)


def test_the_choice_follows_a_change_and_outlasts_noise():
    alone = np.where(np.arange(RUNS) // 5000 % 2, 64_000, 16_000)
    alone[::1001] += 500_000
    taken = times(alone, 32_000).reshape(4, -1)
    assert np.median(taken, 1).tolist() == [16_000, 32_000] * 2


def test_a_run_that_turns_out_long_goes_to_the_pool_after_one_piece():
    is_long = np.arange(RUNS) == RUNS - 1
    taken = times(np.where(is_long, 16 * 10**9, 1600), np.where(is_long, 10**9, 4800))
    assert taken[-2] == 1600 and taken[-1] < 2 * 10**9


@pytest.mark.parametrize(("shared", "patience"), [(3200, pacing.NEVER), (10**6, pacing.IF_SHORT)])
def test_some_loops_are_not_tried_alone(shared, patience):
    assert (times(16, shared, patience) == shared).all()


@pytest.mark.parametrize("threads", [2, 5])
def test_every_iteration_runs_once_whichever_way_its_run_goes(init, threads):
    init(cpu_max_num_threads=threads)
    sums, sparse, lists = dense(np.zeros(1 << 19)), sf.field(sf.i32), sf.field(sf.i32)
    sf.root.pointer(sf.i, 64).dense(sf.i, 8).place(sparse)
    sf.root.dense(sf.i, 7).dynamic(sf.j, 4096).place(lists)

    @sf.jit
    def spread(turns: int) -> int:
        total = 0
        for i in range(101):
            lists[i % 7].append(i)
            for k in range(turns):
                sums[(i * 7919 + k) % sums.shape[0]] += 1
                sparse[(i + k) % 512] += 1
                total += 1
        return total

    turns = ([1] * 30 + [3000]) * 6
    assert list(map(spread, turns)) == [101 * count for count in turns]
    assert sums.to_numpy().sum() == sparse.to_numpy().sum() == 101 * sum(turns)
    assert np.bincount(lists.to_sparse()[1]).tolist() == [len(turns)] * 101


def test_a_loop_that_waits_for_another_iteration_keeps_its_threads(init):
    init(cpu_max_num_threads=2)
    arrived = dense([0])

    @sf.jit
    def meet(both: int):
        for _ in range(2):
            arrived[0] += 1
            while sf.atomic_or(arrived[0], 0) < both:
                pass

    for run in range(1, 30):
        meet(2 * run)
    assert arrived[0] == 58
