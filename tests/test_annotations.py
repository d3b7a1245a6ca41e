"""mypy, on a user's program: it passes what is right, knows what calls return, and finds each mistake."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import sparsefield as sf

PROGRAM = """
from typing import Any, assert_type

import numpy as np

import sparsefield as sf

sf.init(arch=sf.cpu, default_fp=sf.f64)
x, v = sf.field(sf.f32), sf.Vector.field(2, float, shape=8, needs_grad=True)
sf.root.pointer(sf.ij, 4).dense(sf.ij, (2, 2)).place(x)


@sf.dataclass
class Particle:
    mass: sf.f32


@sf.func
def twice(a: sf.f32) -> sf.f32:
    return 2 * a


@sf.kernel
def total(scale: sf.f32, count: sf.i32) -> sf.f32:
    s = 0.0
    for i, j in x:
        s += twice(x[i, j]) * scale
    for k in sf.ndrange(count):
        s += (sf.Vector([k + 1, 2]) * 2).normalized().x + sf.sqrt(v[k].norm())
    for I in sf.grouped(x):
        for axis in sf.static(range(2)):
            s += I[axis]
    return s


@sf.data_oriented
class Body:
    @sf.kernel
    def step(self, dt: float) -> int:
        return 1


assert_type(x, sf.ScalarField)
assert_type(v.grad, sf.MatrixField)
assert_type(sf.field(sf.math.vec3, 4), sf.MatrixField)
assert_type(sf.math.mat2.field(4), sf.MatrixField)
assert_type(sf.field(Particle, 4), sf.StructField)
assert_type(sf.Struct.field({"a": int}, shape=4).to_numpy(), dict[str, Any])
assert_type(x.like().to_sparse()[1], np.ndarray)
assert_type(total(1.0, 2), float)
assert_type(Body().step(0.1), int)
A, solver = sf.linalg.SparseMatrixBuilder(2, dtype=sf.f64).build(), sf.linalg.SparseSolver()
assert_type(A @ solver.solve(np.ones(2)), np.ndarray)
assert_type(A @ A + A, sf.linalg.SparseMatrix)
assert_type(solver.solve(sf.ndarray(sf.f32, 2)), sf.Ndarray)
with sf.ad.Tape(x), sf.GUI("title", 64) as gui:
    gui.circles(v)
sf.tools.write_vtk_particles(v, "frame", speed=np.zeros(8, sf.f32))

x.to_numpi()  # wrong
v.to_numpy().resahpe(-1)  # wrong
sf.root.dense(sf.i, 4).plaec(x)  # wrong
sf.feild(sf.f32)  # wrong
sf.types.vectro(2, float)  # wrong
A.tocrs()  # wrong
total(1.0)  # wrong
Body().step("soon")  # wrong
gui.cirlce((0, 0))  # wrong
sf.ui.Window("title", (64, 64)).get_canvas().cricles(v)  # wrong
sf.tools.imread("a.png").shpae  # wrong
"""


@pytest.mark.cpu_only
def test_mypy_finds_the_mistakes_and_nothing_else(request):
    pytest.importorskip("mypy")
    public = "".join(f"sf.{name}\n" for name in sf.__all__)
    options = ["--follow-imports=silent", "--cache-dir", request.config.rootpath / ".mypy_cache" / "user"]
    command = [sys.executable, "-m", "mypy", *options, "-c", PROGRAM + public]
    report = subprocess.run(command, capture_output=True, text=True, cwd=Path(sf.__file__).parents[1]).stdout
    wrong = [number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")]
    assert [int(number) for number in re.findall(r":(\d+): error", report)] == wrong, report
