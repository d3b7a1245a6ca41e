"""The manual's code runs, and its reference matches the package."""

import inspect
import re
import runpy
from pathlib import Path

import pytest

import sparsefield as sf

DOCS = Path(__file__).parent.parent / "docs"
ONLY_ON_THE_CPU = "fields.md", "numba.md", "debugging.md", "level_sets.md"


@pytest.mark.parametrize("page", ["tutorial.md", "kernels.md", "restarts.md", *ONLY_ON_THE_CPU])
def test_the_code_on_a_page_runs(page, tmp_path, arch):
    if page in ONLY_ON_THE_CPU and arch != "cpu":
        pytest.skip("the page is about the CPU, or too slow to emulate")
    code = "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))
    assert "assert " in code
    script = tmp_path / "page.py"
    script.write_text(code.replace("arch=sf.gpu", "arch=sf.cpu") if arch == "cpu" else code)
    runpy.run_path(str(script))


def test_the_readme_prints_what_it_says(tmp_path, capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS.parent / "README.md").read_text(), re.DOTALL)
    script = tmp_path / "readme.py"
    script.write_text(code)
    runpy.run_path(str(script))
    assert capsys.readouterr().out.strip() == code.split("# ")[-1].strip()


def test_every_option_of_init_is_described():
    options = (DOCS / "kernels.md").read_text().split("## Options")[1]
    assert [name for name in inspect.signature(sf.init).parameters if f"`{name}`" not in options] == [
        "others"
    ]


def test_the_reference_is_current():
    page = runpy.run_path(str(DOCS / "make_api.py"))["page"]()
    assert (DOCS / "api.md").read_text() == page, "run `python docs/make_api.py`"


@pytest.mark.parametrize("title", runpy.run_path(str(DOCS / "make_api.py"))["MODULES"])
def test_the_public_names_are_the_documented_ones(title):
    module = eval(title)
    section = (DOCS / "api.md").read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]
    first_cells = re.findall(r"^\| (.*?) \|", section.split("\n### ")[0], re.MULTILINE)
    names = re.findall(r"`(\w+)[^`]*`", " ".join(first_cells)) + re.findall(r"\n### `(\w+)", section)
    assert sorted(names) == sorted(module.__all__)


@pytest.mark.parametrize("module", [sf, sf.types], ids=["sf", "sf.types"])
def test_nothing_else_looks_public(module):
    names = {name for name, thing in vars(module).items() if name[0] != "_" and not inspect.ismodule(thing)}
    assert names <= set(module.__all__)


def test_links_between_pages_lead_somewhere():
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
