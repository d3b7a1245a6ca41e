"""The cache on disk never changes a result, and whatever is wrong with it costs only a compile."""

import os
import signal

import pytest

import sparsefield as sf
from sparsefield.runtime import cache

pytestmark = pytest.mark.cpu_only

MAIN = """
    import sys
    import sparsefield as sf
    from helpers import scaled

    x = sf.field(sf.i32, shape=4)

    @sf.jit
    def run(i: int) -> int:
        print("value", scaled(i))
        x[i] = 1.5
        return scaled(i)

    import warnings
    with warnings.catch_warnings(record=True) as caught:
        run(3)
    try:
        run(4)
    except IndexError as error:
        print(caught[0].lineno, str(error).split(", line ")[1].split(",")[0], "kernel run" in run.explain())
    heavy = {"numba", "scipy", "cupy", "sparsefield.numba_ext"} & set(sys.modules)
    print("compiled" if heavy else "loaded")
"""
HELPERS = """
    import sparsefield as sf
    import constants

    @sf.func
    def scaled(i):
        return i * constants.GAIN
"""


@pytest.fixture
def project(scripts):
    scripts.write("main.py", MAIN)
    scripts.write("helpers.py", HELPERS)
    scripts.write("constants.py", "GAIN = 2")
    return scripts


def outcome(text):
    lines = text.splitlines()
    return int(lines[0].split()[1]), lines[-1]


def test_a_warm_run_is_the_same_and_imports_no_compiler(project):
    cold, warm = project.run("main.py"), project.run("main.py")
    assert cold == "value 6\nvalue 8\n11 11 True\ncompiled"
    assert warm == cold.replace("compiled", "loaded")
    assert os.name == "nt" or project.cache.stat().st_mode & 0o077 == 0


def test_edits_in_any_module_are_seen_and_moves_are_free(project):
    project.run("main.py")
    project.write("constants.py", "GAIN = 5")
    assert outcome(project.run("main.py")) == (15, "compiled")
    project.write("helpers.py", HELPERS.replace("i *", "i +"))
    assert outcome(project.run("main.py")) == (8, "compiled")
    project.write("helpers.py", "\n\n" + HELPERS.replace("i *", "i +"))
    project.write("moved.py", "\n" * 10 + MAIN)
    assert project.run("moved.py") == "value 8\nvalue 9\n21 21 True\nloaded"


def test_damaged_entries_are_replaced(project):
    project.run("main.py")
    for path in project.cache.iterdir():
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert [outcome(project.run("main.py")) for _ in range(2)] == [(6, "compiled"), (6, "loaded")]


@pytest.mark.parametrize("variable", ["SPARSEFIELD_CACHE_DIR", "LOCALAPPDATA" if os.name == "nt" else "HOME"])
def test_a_place_that_cannot_be_written(project, variable):
    # Permissions do not stop root, but a file in the way stops everyone.
    places = {"SPARSEFIELD_CACHE_DIR": None, "XDG_CACHE_HOME": None, variable: project.folder / "main.py"}
    assert outcome(project.run("main.py", **places)) == (6, "compiled")
    assert len(list(project.folder.iterdir())) == 3


def test_eight_processes_fill_one_cache(project):
    crowd = [project.start("main.py") for _ in range(8)]
    assert [outcome(project.finish(process))[0] for process in crowd] == [6] * 8
    assert all(len(path.suffixes) == 1 for path in project.cache.iterdir())
    assert outcome(project.run("main.py")) == (6, "loaded")


@pytest.mark.skipif(os.name == "nt", reason="limits the size of files")
@pytest.mark.parametrize("is_killed", [True, False], ids=["killed", "disk full"])
def test_a_write_that_stops_halfway(project, is_killed):
    limited = f"""
        import resource, runpy, signal
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if is_killed else "SIG_IGN"})
        runpy.run_module("main")
    """
    project.write("limited.py", limited)
    project.finish(project.start("limited.py"), -signal.SIGXFSZ if is_killed else 0)
    assert [path.stat().st_size for path in project.cache.iterdir()] == [100] * is_killed
    assert outcome(project.run("main.py")) == (6, "compiled")


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:20], lambda data: data[:-5]])
def test_a_truncated_entry_is_a_miss(init, tmp_path, damage):
    init(offline_cache_file_path=tmp_path)
    cache.write(b"key", {"code": b"x" * 100})
    assert cache.read(b"key") == {"code": b"x" * 100}
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.read(b"key") is None


def test_eviction_keeps_what_was_used_last_and_other_files(init, tmp_path, monkeypatch):
    init(offline_cache_file_path=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    for key in (b"a", b"b", b"c"):
        cache.write(key, {"code": bytes(1000)})
    for _, _, path in cache.entries():
        os.utime(path, (1, 1))
    cache.read(b"a")
    cache.evict(1500)
    assert [bool(cache.read(key)) for key in (b"a", b"b", b"c")] == [True, False, False]
    monkeypatch.setattr(cache, "SIZE_LIMIT", 5000)
    for number in range(600):
        cache.write(b"%d" % number, {"code": bytes(1000)})
    assert len(cache.entries()) < 300
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("is_on", [True, False])
def test_the_cache_can_be_moved_and_switched_off(init, tmp_path, is_on):
    init(offline_cache=is_on, offline_cache_file_path=tmp_path)

    @sf.jit
    def unlike_any_other() -> int:
        return 48_151_623 + is_on

    assert unlike_any_other() == 48_151_623 + is_on
    assert len(list(tmp_path.iterdir())) == is_on


def test_the_command_describes_and_clears(project):
    project.run("main.py")
    facts = dict(line.split(maxsplit=1) for line in project.run("-m", "sparsefield").splitlines())
    assert list(facts) == "sparsefield python numba llvmlite numpy scipy cpu gpu cache".split()
    assert facts["sparsefield"] == sf.__version__
    assert f"{project.cache} ({len(list(project.cache.iterdir()))} kernels" in facts["cache"]
    assert "(0 kernels" in project.run("-m", "sparsefield", "--clear-cache")
    assert not list(project.cache.iterdir())
