import re
from pathlib import Path

import pytest
from displays import require_driver, run_script


@pytest.mark.cpu_only
def test_the_code_on_the_page_runs(tmp_path, monkeypatch):
    require_driver()
    for name in ("imageio_ffmpeg", "OpenImageIO"):
        pytest.importorskip(name)
    page = (Path(__file__).parents[2] / "docs" / "pictures.md").read_text()
    monkeypatch.chdir(tmp_path)
    run_script(
        "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), tmp_path, SPARSEFIELD_GUI_SHOW="0"
    )
    assert {"video.mp4", "cloud_000007.ply", "density.vtu"} <= {path.name for path in tmp_path.rglob("*")}
