"""The manual's code runs, and its reference matches the package."""

import importlib
import inspect
import re
import runpy
from pathlib import Path

import pytest

import sparsefield as sf

DOCS = Path(__file__).parent.parent / "docs"


@pytest.mark.parametrize("page", ["tutorial.md", "kernels.md"])
def test_the_code_on_a_page_runs(page, tmp_path, arch):
    code = "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))
    assert "assert " in code
    script = tmp_path / "page.py"
    script.write_text(code.replace("arch=sf.gpu", "arch=sf.cpu") if arch == "cpu" else code)
    runpy.run_path(str(script))


def test_every_option_of_init_is_described():
    options = (DOCS / "kernels.md").read_text().split("## Options")[1]
    assert [name for name in inspect.signature(sf.init).parameters if f"`{name}`" not in options] == ["others"]
