"""Every test starts from a fresh `init` on the target that `--arch` names.

`cuda` fails without a device. The other two run the device's code and runtime on the host: `emulated`
quickly, compiled for the CPU (see `emulation.py`), and `ptx` faithfully, as PTX (see `ptx_device`).
"""

import faulthandler
import os
import signal
import sys
import traceback
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import sparsefield as sf
from sparsefield.numba_ext.ir.verifier import verify
from sparsefield.numba_ext.passes.pipeline import AFTER_EACH_PASS
from sparsefield.platform import INSTRUCTION_SETS

sys.path.insert(0, str(Path(__file__).parent / "support"))
AFTER_EACH_PASS.append(verify)

_ALWAYS = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=20, **_ALWAYS)
settings.register_profile("long", max_examples=500, **_ALWAYS)
settings.load_profile("quick")

_TOO_LONG_TO_INTERPRET = {"test_a_range_past_32_bits"}
_DEVICE_SECONDS = 120


def pytest_addoption(parser):
    targets = "cpu", "cuda", "emulated", "ptx"
    parser.addoption("--arch", default="cpu", choices=targets, help="where kernels run")
    parser.addoption("--instruction-set", choices=("native", *INSTRUCTION_SETS), help="for the CPU's code")
    parser.addoption("--thread-seed", type=int, default=0, help="draws the order of threads under --arch=ptx")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a CUDA device, or the one that executes PTX")
    config.addinivalue_line("markers", "cpu_only: tests something that only the CPU target does")
    config.addinivalue_line("markers", "ptx_only: looks inside the device that executes PTX")
    # A job that a shell starts in the background ignores Ctrl-C, and so would the tests of it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.setdefault("SPARSEFIELD_CACHE_DIR", str(config.rootpath / ".pytest_cache" / "kernels"))
    if instruction_set := config.getoption("--instruction-set"):
        os.environ["SPARSEFIELD_INSTRUCTION_SET"] = instruction_set


@pytest.fixture
def arch(request):
    return request.config.getoption("--arch")


@pytest.fixture
def init(request, arch):
    """`sf.init` on the target under test."""

    def start(**options):
        if arch == "emulated":
            import emulation

            emulation.install()
        elif arch == "ptx":
            import ptx_device

            ptx_device.install(request.config.getoption("--thread-seed"))
        sf.init(**{"arch": sf.cpu if arch == "cpu" else sf.cuda, "enable_fallback": False, **options})

    return start


@pytest.fixture(autouse=True)
def fresh(request, arch, init):
    if request.node.get_closest_marker("cpu_only") and arch != "cpu":
        pytest.skip("only the CPU target does this")
    if request.node.get_closest_marker("gpu") and arch not in ("cuda", "ptx"):
        pytest.skip("needs --arch=cuda and a device, or --arch=ptx")
    if request.node.get_closest_marker("ptx_only") and arch != "ptx":
        pytest.skip("needs --arch=ptx")
    if arch == "ptx" and request.node.originalname in _TOO_LONG_TO_INTERPRET:
        pytest.skip("too many instructions to interpret")
    with _on_a_device(request.config) if arch == "cuda" else nullcontext():
        init()
        yield
        sf.reset()


@contextmanager
def _on_a_device(config):
    """Only its end frees a process from a kernel that hangs or has strayed. xdist then starts another."""
    faulthandler.dump_traceback_later(_DEVICE_SECONDS, exit=True, file=sys.__stderr__)
    try:
        yield
    except RuntimeError as error:
        if hasattr(config, "workerinput") and type(error).__module__.startswith("cupy"):
            traceback.print_exc(file=sys.__stderr__)
            os._exit(1)
        raise
    finally:
        faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def device(fresh):
    """The device that executes PTX, with its counts."""
    import ptx_device

    return ptx_device.device
