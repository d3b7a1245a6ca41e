"""How a benchmark case is written and run.

    @pytest.mark.libraries("sparsefield", "taichi")
    def test_build(sf, measure, scale):
        triplets = 90_000 * scale
        ...
        A = measure("least squares: build", builder.build, before=refill, size=f"{triplets:,} triplets")
        np.testing.assert_allclose(A @ x, expected)

- The `libraries` mark names who can do the job (`libraries.py` has the names). The test runs once for
  each, and is skipped with the reason where one is not installed. Import peers inside the test.
- A test times one thing with `measure`, then checks the result. Its first argument, "topic: case", is
  the row of the table. Tests that do one job in different dialects (ours, SciPy's) give the same row.
- `library` is the current `Library`. `sf` is its module, freshly started, where it speaks Taichi's
  language. For other options call `sf = library.init(default_fp="f64")` instead.
- `program("job")` loads `programs/job_<dialect>.py`, for a job that one test checks in every dialect.
- `scale` is 1, or 10 under `--scale=10`. Multiply the amount of work by it, not each side of a grid.
- The `gpu` mark puts `sf` on CUDA, and skips the test with the reason where there is no device.

One library's idle threads slow another's, and two copies of LLVM in a process can crash it. So
`--library` chooses who runs, `make bench` starts one process for each, and `report.py` merges the files.
Keep a slow peer to `once=True` or a smaller size: a library's whole run should take about a minute.
"""

import importlib
import importlib.util
import os
import sys
import timeit
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.libraries import LIBRARIES

SECONDS_A_CASE, SLOW_SECONDS = 0.4, 0.5
FEWEST_ROUNDS, MOST_ROUNDS = 3, 200


def pytest_addoption(parser):
    default = ",".join(name for name, library in LIBRARIES.items() if not library.solitary)
    parser.addoption("--library", default=default, help=f"comma-separated, from: {', '.join(LIBRARIES)}")
    parser.addoption("--scale", type=int, default=1, help="multiply the work of each case, say by 10")


def pytest_configure(config):
    # Otherwise Taichi asks its makers' server for a newer version, inside the start-up timing.
    os.environ["TI_SKIP_VERSION_CHECK"] = "ON"
    config.addinivalue_line("markers", "libraries(*names): the libraries that can do this job")
    config.addinivalue_line("markers", "gpu: needs a CUDA device")
    chosen = config.getoption("library").split(",")
    for name in chosen:
        if name not in LIBRARIES:
            raise pytest.UsageError(f"no library {name!r}; there are {', '.join(LIBRARIES)}")
        if LIBRARIES[name].solitary and len(chosen) > 1:
            raise pytest.UsageError(f"{name} brings its own LLVM: run it alone, with --library={name}")
    if config.getoption("scale") < 1:
        raise pytest.UsageError("--scale must be at least 1")


def pytest_generate_tests(metafunc):
    if mark := metafunc.definition.get_closest_marker("libraries"):
        metafunc.parametrize("library", mark.args, indirect=True)


def pytest_collection_modifyitems(config, items):
    """Drop the cases of the libraries that were not chosen."""
    chosen = {None, *config.getoption("library").split(",")}

    def wanted(item):
        return not hasattr(item, "callspec") or item.callspec.params.get("library") in chosen

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Mark a timing as checked once the rest of its test has passed. The report shows no other."""
    result = yield
    if "measure" in item.fixturenames:
        item.funcargs["benchmark"].extra_info["checked"] = True
    return result


@pytest.fixture
def scale(request):
    return request.config.getoption("scale")


@pytest.fixture
def device(request):
    """The GPU's name under the `gpu` mark, else None."""
    if not request.node.get_closest_marker("gpu"):
        return None
    runtime = pytest.importorskip("cupy", reason="no GPU: CuPy is not installed").cuda.runtime
    try:
        return runtime.getDeviceProperties(runtime.getDevice())["name"].decode()
    except RuntimeError as error:
        pytest.skip(f"no GPU: {error}")


@pytest.fixture
def library(request, device):
    library = LIBRARIES[request.param]
    pytest.importorskip(library.package, reason=f"{library.package} is not installed")
    return replace(library, arch="cuda") if device and library.name != "sparsefield-cpu" else library


@pytest.fixture
def sf(library):
    return library.init()


@pytest.fixture
def load(library, monkeypatch):
    """Run a source file as a new module. Its `import sparsefield` gets the library under test."""

    def load(path):
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, path.stem, module)
        if library.dialect == "fields":
            monkeypatch.setitem(sys.modules, "sparsefield", library.module)
        spec.loader.exec_module(module)
        return module

    return load


@pytest.fixture
def program(sf, library, load):
    return lambda job: load(Path(__file__).parent / "programs" / f"{job}_{library.dialect}.py")


@pytest.fixture
def measure(benchmark, library, device, scale):
    def measure(case, step, *, before=None, size="", once=False, rounds=None):
        """Time `step()` up to the end of its work on the device, and return its last result.

        `before()` runs untimed ahead of every call. One call compiles, a second sets the number of
        rounds unless it is given. With `once`, the first call is the only one, and it is the one timed.
        """

        def prepare():
            if before:
                before()
            library.sync()

        def run():
            result = step()
            library.sync()
            return result

        if once:
            rounds = 1
        else:
            prepare()
            run()
            rounds = rounds or affordable_rounds(timeit.timeit(lambda: (prepare(), run()), number=1))
        benchmark.group = case
        benchmark.extra_info.update(library=library.name, size=size, scale=scale, device=device)
        benchmark.extra_info["version"] = version_of(library.module)
        return benchmark.pedantic(run, setup=prepare, rounds=rounds)

    return measure


def affordable_rounds(seconds):
    if seconds > SLOW_SECONDS:
        return 1
    return min(MOST_ROUNDS, max(FEWEST_ROUNDS, int(SECONDS_A_CASE / seconds)))


def version_of(module):
    version = getattr(module, "__version__", "")
    return version if isinstance(version, str) else ".".join(map(str, version))
