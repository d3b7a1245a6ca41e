"""A frame of each of Taichi's own simulations, in both libraries: `python benchmarks/taichi_examples.py`.

Taichi must be installed. Each program runs on the CPU in a process of its own, with a window that draws
nothing and gives no input. All else between two frames is timed, Python included.
"""

import os
import runpy
import statistics
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy

PROGRAMS = """comet fractal game_of_life implicit_fem karman_vortex_street laplace_equation mandelbrot_zoom
mass_spring_game mciso_advanced mpm128 mpm3d mpm88 mpm99 nbody pbf2d physarum rasterizer snow_phaseField
stable_fluid two_stream_instability vortex_rings waterwave""".split()
IDLE_METHODS = """get_event get_events is_pressed clear circle circles line lines arrows rect text triangles
set_image""".split()
UNTIMED, FRAMES, ROUNDS = 2, 8, 2


def time_frames(path):
    """Print the median seconds of a frame, and end the process."""
    import taichi

    start, ends, window = taichi.init, [], mock.MagicMock(running=True, res=(512, 512), frame=0)

    def show(*_):
        taichi.sync()
        ends.append(time.perf_counter())
        if len(ends) == UNTIMED + FRAMES:
            print(
                statistics.median(b - a for a, b in zip(ends[UNTIMED - 1 :], ends[UNTIMED:], strict=False)),
                flush=True,
            )
            os._exit(0)

    def nothing(*arguments, **keywords):
        return ()

    for name in IDLE_METHODS:
        setattr(window, name, nothing)
    window.show, window.get_cursor_pos = show, lambda: (0.5, 0.5)
    taichi.init, taichi.GUI = (
        lambda **options: start(**options | {"arch": taichi.cpu}),
        mock.Mock(return_value=window),
    )
    sys.argv = [path]
    numpy.random.seed(0)
    runpy.run_path(path, run_name="__main__")


def seconds(path, library):
    stand_in = str(Path(find_spec("sparsefield").origin).parent / "stand_in")
    variables = {"TI_SKIP_VERSION_CHECK": "ON"} | (
        {"PYTHONPATH": stand_in} if library == "sparsefield" else {}
    )
    done = subprocess.run(
        [sys.executable, __file__, path], env=os.environ | variables, stdout=subprocess.PIPE, check=True
    )
    return float(done.stdout.split()[-1])


def main():
    folder, ratios = Path(find_spec("taichi").origin).parent / "examples", []
    print("| Program (ms a frame) | sparsefield | Taichi | Over Taichi |\n|---|--:|--:|--:|")
    for name in PROGRAMS:
        path = next(folder.rglob(f"{name}.py"))
        rounds = [(seconds(path, "sparsefield"), seconds(path, "taichi")) for _ in range(ROUNDS)]
        ours, theirs = map(min, zip(*rounds, strict=True))
        ratios.append(theirs / ours)
        print(f"| `{name}` | {1e3 * ours:.3g} | {1e3 * theirs:.3g} | {ratios[-1]:.1f}x |", flush=True)
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.1f}x |")


if __name__ == "__main__":
    time_frames(sys.argv[1]) if sys.argv[1:] else main()
