"""The Taichi wheel's examples that use `linalg` run with only the import changed, and agree with Taichi."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

TAICHI = importlib.util.find_spec("taichi")
pytestmark = [pytest.mark.cpu_only, pytest.mark.skipif(TAICHI is None, reason="Taichi is not installed")]

# Each example's arguments, and what stands in for its window's loop.
DRIVERS = {
    "implicit_mass_spring": (
        [],
        """
ti.init(arch=ti.cpu)
cloth = Cloth(N=5)
before = cloth.pos.to_numpy()
for _ in range(40):
    cloth.update(0.01)
result = cloth.pos.to_numpy() - before
""",
    ),
    "implicit_fem": (
        ["--use_sparse", "--gui", "cpu"],
        """
get_vertices(), init(), init_A()
before = F_x.to_numpy()
for _ in range(60):
    substep()
result = F_x.to_numpy() - before
""",
    ),
    "stable_fluid": (
        ["-S"],
        """
for _ in range(3):
    step(np.array([0.6, 0.8, 256, 200, 1, 1, 1, 0], np.float32))
result = velocities_pair.cur.to_numpy()
""",
    ),
}


def run(name, library, folder):
    source = (Path(TAICHI.origin).parent / "examples" / "simulation" / f"{name}.py").read_text("utf-8")
    source = source.replace("import taichi as ti", f"import {library} as ti").replace("=ti.cuda)", "=ti.cpu)")
    # This private import only asks whether there can be a window.
    source = source.replace("from taichi._lib import core as _ti_core", "")
    arguments, driver = DRIVERS[name]
    script = folder / f"by_{library}.py"
    script.write_text(f"{source.partition('if __name__')[0]}{driver}np.save('result', result)\n", "utf-8")
    environment = {**os.environ, "TI_SKIP_VERSION_CHECK": "ON"}
    subprocess.run([sys.executable, script, *arguments], cwd=folder, env=environment, check=True)
    return np.load(folder / "result.npy")


@pytest.mark.parametrize("name", DRIVERS)
def test_the_example_agrees(name, tmp_path):
    ours, theirs = (run(name, library, tmp_path) for library in ("sparsefield", "taichi"))
    assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(theirs)
