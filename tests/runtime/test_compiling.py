"""What keys compiled code, and what a compile holds up."""

import pickle
import shutil
import threading
from pathlib import Path

import pytest

import sparsefield as sf
from sparsefield.runtime import cache
from sparsefield.runtime.backend import Backend

pytestmark = pytest.mark.cpu_only


def test_an_edit_in_any_folder_changes_the_digest(tmp_path, monkeypatch):
    real = cache._location
    copy = shutil.copytree(
        real("sparsefield"), tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__")
    )
    monkeypatch.setattr(
        cache,
        "_location",
        lambda name: real(name) if name == "numba" else copy.joinpath(*name.split(".")[1:]),
    )
    monkeypatch.setattr(cache, "source_digest", cache.source_digest.__wrapped__)
    digests = [cache.compiler_digest.__wrapped__()]
    for folder in {path.parent for path in copy.rglob("*.py")} | {copy / "added_later"}:
        folder.mkdir(exist_ok=True)
        Path(folder, "__init__.py").write_text("EDITED = 1")
        digests.append(cache.compiler_digest.__wrapped__())
    assert len(set(digests)) == len(digests) > 15


def test_the_digest_keys_the_numba_types(monkeypatch):
    x = sf.field(sf.f32, shape=3)
    name, twin = x._numba_type_.name, pickle.loads(pickle.dumps(x))
    monkeypatch.setattr("sparsefield.numba_ext.types.handles.compiler_digest", lambda: b"upgraded")
    assert twin._numba_type_.name != name


def test_other_threads_launch_while_one_compiles(init, monkeypatch):
    init(offline_cache=False)

    @sf.jit
    def ready() -> int:
        return 7

    @sf.jit
    def slow() -> int:
        return 918_273

    ready()
    results, real = [], Backend.compile

    def compile_beside_a_launch(self, program):
        other = threading.Thread(target=lambda: results.append(ready()))
        other.start()
        other.join(30)
        results.append("compiled")
        return real(self, program)

    monkeypatch.setattr(Backend, "compile", compile_beside_a_launch)
    assert (slow(), results) == (918_273, [7, "compiled"])
