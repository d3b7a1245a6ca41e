import meshio
import numpy as np
import pytest


def test_the_liquid_spreads_and_keeps_its_volume(example):
    liquid = example.Liquid(24)
    volume = liquid.volume_within(*liquid.surface())
    # Spray is too thin to have a surface, so the volume is measured once it has fallen back.
    for _ in range(80):
        liquid.advance()
        assert liquid.largest_divergence() < 1e-3 * liquid.top_speed()
    assert liquid.position.to_numpy()[:, 0].max() > 20
    assert volume == pytest.approx(1, abs=0.08)
    assert liquid.volume_within(*liquid.surface()) == pytest.approx(1, abs=0.05)


@pytest.mark.cpu_only
def test_a_restart_goes_on_where_it_stopped(example, picture, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSEFIELD_CPU_MAX_NUM_THREADS", "1")
    for folder, frames in [("whole", 4), ("parts", 2), ("parts", 4)]:
        example.main(tmp_path / folder, frames, size=24)
    whole, parts = (meshio.read(tmp_path / folder / "surface_0004.vtu") for folder in ("whole", "parts"))
    np.testing.assert_array_equal(whole.points, parts.points)
    assert (tmp_path / "parts" / "liquid.pvd").read_text().count("<DataSet") == 4
    (tmp_path / "parts" / "liquid.png").rename(picture)
