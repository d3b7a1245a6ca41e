"""The project as users receive it: as a wheel, and installed from a git URL."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
# Each source folder, and where a wheel has it.
SOURCES = {"sparsefield": "sparsefield", "linalg": "sparsefield/linalg", "numba_ext": "sparsefield/numba_ext"}
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]

MAIN_JOB = """
import sys
from pathlib import Path

import numpy as np

import sparsefield as sf

from sparsefield.runtime.backend import Backend

compiled, compile_ = [], Backend.compile
Backend.compile = lambda self, program: compiled.append(program) or compile_(self, program)
N = 2000
links = sf.field(sf.i32)
sf.root.dense(sf.i, N).dynamic(sf.j, 4).place(links)


@sf.jit
def connect():
    for i in range(N):
        links[i].append((i + 1) % N)
        links[i].append((i - 1) % N)


@sf.jit
def assemble(A: sf.types.sparse_matrix_builder()):
    for i, k in links:
        A[i, i] += 1.5
        A[i, links[i, k]] -= 1.0


builder = sf.linalg.SparseMatrixBuilder(N, N, max_num_triplets=4 * N, dtype=sf.f64)
connect()
assemble(builder)
solver = sf.linalg.SparseSolver(dtype=sf.f64, solver_type="LLT")
solver.compute(builder.build())
b = np.arange(N, dtype=float)
x = solver.solve(b)
np.testing.assert_allclose(3 * x - np.roll(x, 1) - np.roll(x, -1), b, atol=1e-10)

assert N < 512 or not {"scipy.linalg", "scipy.sparse"} & set(sys.modules)
for name, module in list(sys.modules.items()):
    if name.partition(".")[0] == "sparsefield":
        assert Path(module.__file__).is_relative_to(sys.argv[1]), module
print("solved", *[p.name for p in compiled if p.is_routine and not p.name.endswith(("serially", "on_host"))])
"""
UNREHEARSED = """
import ast, pathlib, sys
from sparsefield.runtime import prebuilt

built = {name.rpartition(".")[2] for name, _ in prebuilt.read("native").values()}
written = [
    node.name
    for path in pathlib.Path(sys.argv[1]).rglob("*.py")
    for node in ast.walk(ast.parse(path.read_bytes()))
    if any(ast.unparse(mark).startswith("routine") for mark in getattr(node, "decorator_list", ()))
]
print(len(written), *[name for name in written if name not in built])
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(verb, *arguments, precompile="none"):
    environment = {**os.environ, "SPARSEFIELD_PRECOMPILE": precompile}
    run(sys.executable, "-m", "pip", verb, *OFFLINE, *arguments, env=environment)


def copy_project(folder, links):
    """What a build reads. Without symbolic links, Git leaves files that name their targets."""
    for source in SOURCES:
        ignore = shutil.ignore_patterns("__pycache__", "*.routines")
        shutil.copytree(ROOT / source, folder / source, symlinks=True, ignore=ignore)
    for source in () if links else ("linalg", "numba_ext"):
        (folder / "sparsefield" / source).unlink()
        (folder / "sparsefield" / source).write_text(f"../{source}")
    for name in ["pyproject.toml", "README.md", "LICENSE"]:
        shutil.copy(ROOT / name, folder)
    return folder


def in_package(site, code, folder):
    (folder / "job.py").write_text(code)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SPARSEFIELD_")}
    environment |= {"PYTHONPATH": str(site), "SPARSEFIELD_OFFLINE_CACHE": "0"}
    return run(sys.executable, "job.py", site, cwd=folder, env=environment).split()


def installed(requirement, folder):
    pip("install", "--no-compile", "--target", folder / "site", requirement)
    return folder / "site"


@pytest.fixture
def project(tmp_path_factory):
    return copy_project(tmp_path_factory.mktemp("project"), links=False)


@pytest.fixture
def wheel(project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", "--wheel-dir", folder, project, precompile="native")
    (path,) = folder.glob("sparsefield-*-py3-none-any.whl")
    return path


@pytest.mark.cpu_only
def test_a_wheel_holds_every_source_file_and_compiled_routines(project, wheel, tmp_path):
    expected = {
        f"{target}/{path.relative_to(project / source).as_posix()}"
        for source, target in SOURCES.items()
        for path in (project / source).rglob("*")
        if path.suffix in (".py", ".typed", ".routines")
    }
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == expected
    assert "sparsefield/py.typed" in shipped

    # The main job's routines came with it, and so did nearly all others. A rehearsal should reach a new one.
    site = installed(wheel, tmp_path)
    assert in_package(site, MAIN_JOB, tmp_path) == ["solved"]
    count, *missed = in_package(site, UNREHEARSED, tmp_path)
    assert len(missed) <= int(count) // 8, missed


def test_a_clone_without_symbolic_links_runs_in_place(tmp_path):
    clone = copy_project(tmp_path / "clone", links=False)
    code = "import sparsefield as sf\nprint(sf.linalg.__file__, sf.numba_ext.__file__)"
    assert [Path(path).parent.parent for path in in_package(clone, code, tmp_path)] == [clone] * 2


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_git_url_runs_the_main_job(tmp_path):
    repository = copy_project(tmp_path / "repository", links=True)
    # Under a git hook, these variables would point the commands at the real checkout.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=no"]
    for arguments in ["init"], ["add", "."], ["commit", "--message", "Snapshot"]:
        run(*git, *arguments, cwd=repository, env=environment)
    site = installed(f"git+{repository.as_uri()}", tmp_path)
    assert in_package(site, MAIN_JOB.replace("2000", "40"), tmp_path)[0] == "solved"
