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

N = 40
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

for name, module in list(sys.modules.items()):
    if name.partition(".")[0] == "sparsefield":
        assert Path(module.__file__).is_relative_to(sys.argv[1]), module
print("solved")
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(verb, *arguments):
    run(sys.executable, "-m", "pip", verb, *OFFLINE, *arguments)


def copy_project(folder, links):
    """What a build reads, with or without the symbolic links that are there for editors."""

    def ignore(parent, names):
        return [n for n in names if n == "__pycache__" or (not links and Path(parent, n).is_symlink())]

    for source in SOURCES:
        shutil.copytree(ROOT / source, folder / source, symlinks=True, ignore=ignore)
    for name in ["pyproject.toml", "README.md", "LICENSE"]:
        shutil.copy(ROOT / name, folder)
    return folder


def check_installed(requirement, folder):
    site, script = folder / "site", folder / "job.py"
    pip("install", "--no-compile", "--target", site, requirement)
    script.write_text(MAIN_JOB)
    environment = {**os.environ, "PYTHONPATH": str(site), "SPARSEFIELD_CACHE_DIR": str(folder / "cache")}
    assert run(sys.executable, script, site, cwd=folder, env=environment).split() == ["solved"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return copy_project(tmp_path_factory.mktemp("project"), links=False)


@pytest.fixture(scope="module")
def wheel(project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", "--wheel-dir", folder, project)
    (path,) = folder.glob("sparsefield-*-py3-none-any.whl")
    return path


def test_wheel_holds_every_source_file_under_one_import_name(project, wheel):
    expected = {
        f"{target}/{path.relative_to(project / source).as_posix()}"
        for source, target in SOURCES.items()
        for path in (project / source).rglob("*")
        if path.is_file() and not path.name.startswith(".")
    }
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == expected
    assert "sparsefield/py.typed" in shipped


def test_wheel_runs_the_main_job(wheel, tmp_path):
    check_installed(wheel, tmp_path)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_git_url_runs_the_main_job(tmp_path):
    repository = copy_project(tmp_path / "repository", links=True)
    # Under a git hook, these variables would point the commands at the real checkout.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=no"]
    for arguments in ["init"], ["add", "."], ["commit", "--message", "Snapshot"]:
        run(*git, *arguments, cwd=repository, env=environment)
    check_installed(f"git+{repository.as_uri()}", tmp_path)
