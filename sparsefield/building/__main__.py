"""`python -m sparsefield.building [target ...]`: compile the routines that the rehearsals reach.

A target is `native`, for this very processor, or one of `prebuilt.LEVELS`. A rehearsal runs its code, so a
level that this processor lacks is left out.
"""

from __future__ import annotations

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from sparsefield import platform
from sparsefield.building.rehearsals import REHEARSALS, rehearse
from sparsefield.runtime import prebuilt

# Each worker holds an LLVM of its own.
_MOST_WORKERS = 8


def build(targets: list[str]) -> None:
    targets = [target for target in targets if target == "native" or platform.can_run(target)]
    workers = min(platform.available_cores(), _MOST_WORKERS)
    # A process compiles each routine only once, so each rehearsal gets a fresh one.
    with ProcessPoolExecutor(workers, get_context("spawn"), max_tasks_per_child=1) as pool:
        jobs = {target: [pool.submit(rehearse, name, target) for name in REHEARSALS] for target in targets}
        for target, parts in jobs.items():
            table = {key: entry for part in parts for key, entry in part.result().items()}
            prebuilt.write(target, table)
            print(f"compiled {len({name for name, _ in table.values()})} routines for {target}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m sparsefield.building", description=__doc__)
    parser.add_argument("targets", nargs="*", default=["native"])
    wanted = parser.parse_args().targets
    if unknown := set(wanted) - {"native", *prebuilt.LEVELS}:
        parser.error(f"there is no target {unknown.pop()!r}")
    for variable in [name for name in os.environ if name.startswith(("SPARSEFIELD_", "TI_"))]:
        del os.environ[variable]
    build(wanted)
