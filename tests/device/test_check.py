"""`python -m sparsefield --check`, and what `init` checks."""

import os
import subprocess
import sys
import time

import pytest
from ptxas import PTXAS, assert_assembles

import sparsefield as sf
from sparsefield import check, libdevice, self_tests
from sparsefield.runtime.backend import backends


@pytest.mark.gpu
@pytest.mark.parametrize("self_test", self_tests.ANYWHERE + self_tests.ON_A_DEVICE, ids=lambda t: t.__name__)
def test_self_test(self_test, monkeypatch, tmp_path):
    """`ptxas` must also accept all that the test has loaded."""
    backend, modules = backends["cuda"], []
    load = backend.driver.load
    monkeypatch.setattr(backend.driver, "load", lambda code, names: modules.append(code) or load(code, names))
    self_test()
    for code in modules if PTXAS else ():
        assert_assembles(code.decode(), tmp_path)


@pytest.mark.ptx_only
def test_the_report_describes_the_device_and_times_a_build(monkeypatch, capsys):
    monkeypatch.setattr(self_tests, "ANYWHERE", [])
    monkeypatch.setattr(self_tests, "ON_A_DEVICE", [self_tests.cupy_arrays_and_streams])
    monkeypatch.setattr(check, "BUILDS", [(300, (20, 9)), (10**12, (9, 9))])
    assert check.main() == 0
    report = capsys.readouterr().out
    for part in ("sm_", "libdevice", "on a repeated pattern", "left out", "4 of 4 passed on the GPU"):
        assert part in report


@pytest.mark.ptx_only
def test_the_report_survives_a_spoiled_device_a_hang_and_a_crash(device, monkeypatch, capsys):
    def strays():
        def refuse():
            raise RuntimeError("cudaErrorIllegalAddress")

        device.wait = refuse
        self_tests.a_lock()

    def hangs():
        time.sleep(99)

    tests = [strays, hangs, lambda: os._exit(9), self_tests.sorts_and_sums]
    monkeypatch.setattr(self_tests, "ANYWHERE", tests)
    monkeypatch.setattr(self_tests, "ON_A_DEVICE", [])
    monkeypatch.setattr(check, "BUILDS", [])
    monkeypatch.setattr(check, "PATIENCE", 10)
    assert check.main() == 1
    report = capsys.readouterr().out
    for part in (
        "cudaErrorIllegalAddress",
        "had not ended",
        "died with status 9",
        "2 of 5 passed on the GPU",
    ):
        assert part in report


@pytest.mark.cpu_only
def test_the_report_goes_on_after_a_failure_and_says_that_no_gpu_was_tested(monkeypatch, capsys):
    def broken():
        raise ValueError("as planned")

    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.delitem(backends, "cuda", raising=False)
    monkeypatch.setattr(self_tests, "ANYWHERE", [broken, self_tests.reductions])
    assert check.main() == 1
    report = capsys.readouterr().out
    assert "needs CuPy" in report and "ValueError: as planned" in report
    assert report.endswith("1 of 2 passed on the CPU; no GPU was tested\n")


@pytest.mark.cpu_only
def test_asking_for_a_device_that_is_missing_fails_and_does_not_skip():
    test = f"{__file__}::test_init_names_the_extra_when_libdevice_is_missing"
    command = [sys.executable, "-m", "pytest", "-q", "--arch=cuda", "-p", "no:cacheprovider", test]
    done = subprocess.run(
        command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True
    )
    assert done.returncode == 1 and "1 error" in done.stdout and "CuPy" in done.stdout


@pytest.fixture
def no_libdevice(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    monkeypatch.setattr(libdevice, "USUAL_TOOLKITS", ())
    for name in ("CUDA_HOME", "CUDA_PATH", "PATH"):
        monkeypatch.setenv(name, "")


@pytest.mark.parametrize("way", ["CUDA_HOME", "CUDA_PATH", "usual"])
def test_libdevice_is_found_in_a_toolkit(no_libdevice, monkeypatch, tmp_path, way):
    path = tmp_path / "nvvm" / "libdevice" / "libdevice.10.bc"
    path.parent.mkdir(parents=True)
    path.touch()
    if way == "usual":
        monkeypatch.setattr(libdevice, "USUAL_TOOLKITS", (tmp_path / "absent", tmp_path))
    else:
        monkeypatch.setenv(way, str(tmp_path))
    assert libdevice.find() == path


@pytest.mark.gpu
def test_init_names_the_extra_when_libdevice_is_missing(no_libdevice, monkeypatch):
    monkeypatch.delitem(backends, "cuda")
    with pytest.warns(RuntimeWarning, match="libdevice.*cuda13 extra.*running on the CPU"):
        sf.init(arch=sf.cuda)
