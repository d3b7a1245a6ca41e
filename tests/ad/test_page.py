import re
import runpy
from pathlib import Path

import pytest


@pytest.mark.cpu_only
def test_the_code_in_the_manual_runs(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "gradients.md").read_text()
    script = tmp_path / "page.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    assert runpy.run_path(str(script))["x"].grad[0] > 0
