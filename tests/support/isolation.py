"""Running checks in a forked process, so that an abort, a wild access or a hang is only one failure."""

import gc
import multiprocessing
import signal
import traceback

# A worker is replaced after this many checks, since compiled code is never unloaded.
_LIFETIME = 400


def _work(check, items, pipe):
    gc.freeze()
    gc.set_threshold(200_000)
    for item in items:
        try:
            check(item)
        except AssertionError as error:
            return pipe.send(str(error) or traceback.format_exc())
        except Exception:
            return pipe.send(traceback.format_exc(limit=-4))
        pipe.send(None)


def _next_failure(worker, pipe, seconds):
    if not pipe.poll(seconds):
        return f"no end after {seconds} seconds"
    try:
        return pipe.recv()
    except EOFError:
        worker.join()
        cause = signal.Signals(-worker.exitcode).name if worker.exitcode < 0 else f"status {worker.exitcode}"
        return f"the process died of {cause}"


def failures(check, items, seconds=120):
    """Each item, with the text of what `check(item)` raised or died of, or with None.

    A worker goes on until a check fails, which keeps its compiled routines warm. The next starts afresh.
    """
    items, context = list(items), multiprocessing.get_context("fork")
    while items:
        ours, theirs = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(check, items[:_LIFETIME], theirs))
        worker.start()
        theirs.close()
        try:
            for item in items[:_LIFETIME]:
                failure = _next_failure(worker, ours, seconds)
                del items[0]
                yield item, failure
                if failure:
                    break
        finally:
            worker.kill()
            worker.join()
            ours.close()


def failure_of(check, item, seconds=120):
    return list(failures(check, [item], seconds))[0][1]
