"""A table of compiled routines is used only with the source and on the processors that it suits."""

from unittest import mock

import numpy as np
import pytest
import scipy.sparse

from sparsefield import platform
from sparsefield.linalg.csr.host_algebra import _diagonal
from sparsefield.runtime import prebuilt
from sparsefield.runtime.routine import Routine
from sparsefield.settings import Settings

pytestmark = pytest.mark.cpu_only


@pytest.fixture
def found(tmp_path, monkeypatch):
    """Says which table answers."""
    monkeypatch.setattr(prebuilt, "FOLDER", tmp_path)
    monkeypatch.setattr(prebuilt, "_table", prebuilt._table.__wrapped__)
    for target in ("native", *prebuilt.LEVELS):
        with monkeypatch.context() as building:
            building.setattr(prebuilt, "making", {})
            prebuilt.note(b"key", "name", {"code": target})
            prebuilt.write(target, prebuilt.making)
    monkeypatch.setattr(prebuilt, "current", lambda: Settings())
    return lambda: (prebuilt.find(b"key") or {}).get("code")


@pytest.mark.parametrize("levels, best", [(["avx512", "avx2"], "avx512"), (["avx2"], "avx2"), ([], None)])
def test_another_processor_gets_the_best_level_that_it_can_run(found, monkeypatch, levels, best):
    assert found() == "native" and prebuilt.find(b"another key") is None
    monkeypatch.setattr(platform, "processor", lambda: "another")
    monkeypatch.setattr(platform, "can_run", levels.__contains__)
    assert found() == best


@pytest.mark.parametrize("change", ["source", "system", "damage"])
def test_nothing_stale_is_used(found, monkeypatch, tmp_path, change):
    if change == "source":
        monkeypatch.setattr(prebuilt, "source_digest", lambda: b"edited")
    elif change == "system":
        monkeypatch.setattr(platform, "system", lambda: "another")
    else:
        for path in tmp_path.iterdir():
            path.write_bytes(path.read_bytes()[:-1])
    assert found() is None


@pytest.mark.parametrize("level", platform.INSTRUCTION_SETS)
def test_the_system_and_llvm_agree_on_the_processor(level):
    assert platform.can_run(level) == (not platform.missing_features(level))


def test_a_routine_in_the_table_is_traced_only_for_other_kinds_of_arguments(found, monkeypatch):
    def diagonal(dtype):
        matrix, out = scipy.sparse.csr_array(np.arange(9, dtype=dtype).reshape(3, 3)), np.zeros(3, dtype)
        Routine(_diagonal.source.function)(matrix.indptr, matrix.indices, matrix.data, out)
        return out.tolist()

    with monkeypatch.context() as building:
        building.setattr(prebuilt, "making", {})
        assert diagonal("f8") == [0, 4, 8]
        prebuilt.write("native", prebuilt.making)
    with mock.patch.object(Routine, "_trace", autospec=True, side_effect=Routine._trace) as trace:
        assert diagonal("f8") == [0, 4, 8] and trace.call_count == 0
        assert diagonal("f4") == [0, 4, 8] and trace.call_count == 1
