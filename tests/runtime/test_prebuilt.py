"""A table of compiled routines is used only with the source and on the processors that it suits."""

import pytest

from sparsefield import platform
from sparsefield.runtime import prebuilt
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
