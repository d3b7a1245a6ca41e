import re
import runpy
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.mark.cpu_only
def test_the_code_in_the_manual_runs(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "gradients.md").read_text()
    script = tmp_path / "page.py"
    # Blocks marked `py` need PyTorch.
    has_torch = find_spec("torch") is not None
    blocks = re.findall(rf"```(?:python{'|py' * has_torch})\n(.*?)```", page, re.DOTALL)
    script.write_text("\n".join(blocks))
    assert runpy.run_path(str(script))["x"].grad[0] > 0
