"""What lanes add to a cold process that takes one step of an example: `python benchmarks/cold_start.py`."""

import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 5
FIRST_STEPS = {
    "mpm": "two_blocks().advance(1)",
    "sph": "Water(0.3, 0.55, 0.003).step()",
    "level_set": "c = Curve(512); c.draw_flower(170, 50, 5); c.rebuild_band(); c.advance(4.0)",
}


def seconds(example, disabled):
    start = f"import sparsefield as sf; sf.init(offline_cache=False, disabled_passes={disabled})"
    command = [sys.executable, "-c", f"{start}; from {example} import *; {FIRST_STEPS[example]}"]
    before = time.perf_counter()
    subprocess.run(command, cwd=Path(__file__).parents[1] / "examples", check=True)
    return time.perf_counter() - before


if __name__ == "__main__":
    for example in FIRST_STEPS:
        rounds = [(seconds(example, []), seconds(example, ["lanes"])) for _ in range(ROUNDS)]
        on, off = map(min, zip(*rounds, strict=True))
        print(f"{example}: {on:.2f} s with lanes, {off:.2f} s without, {on / off - 1:+.0%}")
