"""A kernel compiles from the code that was imported, whatever has happened to its text."""

import importlib.util
import subprocess
import sys

import pytest

import sparsefield as sf

FACTORY = """\
import sparsefield as sf

def make():
    @sf.kernel
    def answer() -> int:
        return 1
    return answer
"""


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "model.py"
    path.write_text(FACTORY)
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("model", path))
    module.__spec__.loader.exec_module(module)
    module.path = path
    return module


EDITS = [FACTORY.replace("1", "2"), FACTORY.replace("1", "1.0"), FACTORY + "def (", ""]


@pytest.mark.parametrize("text", EDITS, ids=["value", "type", "syntax", "emptied"])
def test_an_edit_before_the_text_was_read_is_refused(model, text):
    model.path.write_text(text)
    with pytest.raises(sf.CompileError, match="has changed since answer was imported"):
        model.make()()


def test_an_edit_after_the_text_was_read_changes_nothing(model):
    early = model.make()
    model.path.write_text(FACTORY.replace("1", "200"))
    assert (early(), model.make()()) == (1, 1)
    model.path.unlink()
    assert model.make()() == 1


def test_a_function_that_only_moved_is_found(model):
    model.path.write_text("# A new heading\n\n" + FACTORY)
    assert model.make()() == 1


def test_files_as_editors_save_them(tmp_path):
    text = "# café\n\x0c\n" + FACTORY
    for name, data in {
        "marked": b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        "latin": ("# coding: latin-1\n" + text.rstrip()).encode("latin-1"),
    }.items():
        (path := tmp_path / f"{name}.py").write_bytes(data)
        module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, path))
        module.__spec__.loader.exec_module(module)
        assert module.make()() == 1


SESSION = """
import os, pathlib, sys
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
path, edits = pathlib.Path("model.py"), [0]
sys.path.insert(0, os.getcwd())

def cell(text):
    shell.run_cell(text, store_history=True).raise_error()

def save(rate=1, step=1, helper=1, method=1, extra=""):
    path.write_text(f'''import sparsefield as sf
{extra}
def helper():
    return {helper}
@sf.func
def rate():
    return {rate}
@sf.kernel
def step():
    return rate(), {step}, helper()
@sf.data_oriented
class Model:
    @sf.kernel
    def method(self) -> int:
        return {method}
''')
    edits[0] += 5
    os.utime(path, (path.stat().st_mtime + edits[0],) * 2)

cell("%%time\\nimport sparsefield as sf\\n%env A=1\\n@sf.jit\\ndef k() -> int:\\n    return 1\\nk()")
cell("%%time\\ndef make():\\n    @sf.jit\\n    def k() -> int:\\n        return 2\\n    return k")
cell("assert (k(), make()()) == (1, 2)")
save()
cell("from model import Model, rate, step; m = Model(); assert step() == (1, 1, 1) and m.method() == 1")
cell("%load_ext autoreload\\n%autoreload 2")
now = {}
for change in ({"rate": 2}, {"helper": 3}, {"step": 4}, {"method": 5}, {"rate": 6, "extra": "print(end='')"}):
    save(**(now := now | change))
    r, s, h, m = (now.get(name, 1) for name in ("rate", "step", "helper", "method"))
    cell(f"got = step(), m.method(), rate(); assert got == (({r}, {s}, {h}), {m}, {r}), got")
"""


@pytest.mark.cpu_only
def test_timed_cells_and_autoreload(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", SESSION], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.cpu_only
@pytest.mark.skipif(sys.version_info < (3, 13), reason="the prompt keeps its text from Python 3.13 on")
def test_the_prompt():
    typed = "import sparsefield as sf\n@sf.jit\ndef k(n: int) -> int:\n    return 2 * n\n\nprint(k(21))\n"
    done = subprocess.run([sys.executable, "-i"], input=typed, capture_output=True, text=True)
    assert done.stdout == "42\n", done.stderr
