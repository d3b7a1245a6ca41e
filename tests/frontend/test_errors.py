"""What cannot be compiled is refused with the user's line and a remedy."""

import runpy
import subprocess
import sys
import textwrap
import traceback

import pytest

import sparsefield as sf

PRELUDE = """\
import math
import numpy as np
import sparsefield as sf
x = sf.field(sf.f32, shape=(4, 4))
count = 0
@sf.func
def endless(n):
    return endless(n - 1)
def undecorated(n):
    return 1 if n else 2
@sf.jit
def run(n: int):
"""

# The line at fault ends with `#`.
MISTAKES = {
    "y = missing + 1  #": "`missing` is not defined",
    "if n:\n    y = 1\nx[0, 0] = y  #": "assign it before",
    "y = 1\ny = sf.Vector([1, 2])  #": "keeps the type and shape",
    "x[0] = 1  #": "takes 2 indices",
    "x[0.5, n] = 1  #": r"int\(",
    "x[0, :] = 1  #": "cannot be sliced",
    "for i in x:  #\n    pass": "grouped",
    "for i in range(n):\n    break  #": "serialize=True",
    "for i in range(n):\n    return i  #": "serialize=True",
    "for i in sf.static(range(n)):  #\n    pass": "known at compile time",
    "if sf.static(n > 0):  #\n    pass": "sf.template",
    "for i in n:  #\n    pass": "range",
    "y = [i for i in range(n)]  #": "known at compile time",
    "if sf.Vector([n, n]) > 0:  #\n    pass": r"all\(",
    "y = sf.Vector([n, n]) + sf.Vector([1, 2, 3])  #": "3",
    "y = 1.5 * n & 1  #": "cast",
    "y = n + 2**40  #": "sf.i64",
    "y = n**-1  #": "float",
    "y = n[0]  #": "cannot be indexed",
    "a, b = n  #": "cannot unpack",
    "y = endless(n)  #": "recursion",
    "if n:\n    return\nreturn 1  #": "every path",
    "y = lambda: 1  #": "sf.func",
    "y = endless()  #": "endless.*missing.*'n'",
    "return 2**40  #": "sf.i64",
    "y = undecorated(n)  #": "sf.func",
    "global count\ncount = 1  #": "field",
    "math.pi = 3  #": "cannot be assigned",
    "y = []\nfor i in range(n):\n    y.append(i)  #": "compile time",
    "try:  #\n    pass\nfinally:\n    pass": "`try` is not part of the kernel language",
    "raise ValueError  #": "assert",
    "while n:  #\n    pass\nelse:\n    pass": "flag",
    "sf.static_assert(x.shape == (3,), 'wrong shape')  #": "wrong shape",
    "print(f'{n:q}')  #": "format",
    "return 'text'  #": "returns numbers",
    "y = x.to_numpy()  #": "Python",
    "y = sf.field(sf.f32, shape=3)  #": "kernel",
    "for i in sf.static(range(10**12)):  #\n    x[0, 0] += i": "remove static",
    "for i in sf.static(sf.ndrange(10**10, 10**10)):  #\n    pass": "remove static",
    "for i in sf.static(enumerate(range(10**12))):  #\n    x[0, 0] += 1": "remove static",
    "for a in sf.static(range(40)):\n for b in sf.static(range(40)):\n  for c in sf.static(range(40)):\n"
    "   for d in sf.static(range(40)):  #\n    x[0, 0] += 1": "remove static",
}


@pytest.fixture
def define(tmp_path):
    def kernel_of(body):
        path = tmp_path / "program.py"
        path.write_text(PRELUDE + textwrap.indent(body, "    ") + "\n")
        return runpy.run_path(str(path))["run"]

    return kernel_of


@pytest.mark.parametrize("body", MISTAKES, ids=lambda body: body[:40])
def test_a_mistake_shows_its_line_and_a_remedy(define, body):
    run = define(body)
    with pytest.raises(sf.CompileError) as caught:
        run(1)
    number, line = next((k, text) for k, text in enumerate(body.splitlines()) if text.endswith("#"))
    assert f'program.py", line {PRELUDE.count(chr(10)) + number + 1}, in run\n    {line.strip()}' in str(
        caught.value
    )
    assert pytest.RaisesExc(match=MISTAKES[body]).matches(Exception(str(caught.value).split("\n  File")[0]))
    shown = "".join(traceback.format_exception(caught.value))
    assert "frontend" not in shown.replace(__file__, "") and "numba" not in shown


def test_an_error_shows_the_calls_that_led_to_it(define):
    with pytest.raises(sf.CompileError, match=r"in undecorated\n +return 1 if n else 2\n.*in run\n +undec"):
        define("undecorated(n)")(1)


def test_an_annotation_that_does_not_exist():
    @sf.jit
    def typo(x: "Missing"):  # noqa: F821
        pass

    with pytest.raises(sf.CompileError, match=r"'Missing' is not defined\n.*\n +def typo"):
        typo(1)


def test_a_failed_compile_leaves_the_kernel_usable():
    @sf.jit
    def first(values: sf.template()) -> int:
        return values[0]

    with pytest.raises(sf.CompileError, match="out of range"):
        first(())
    assert first((4,)) == 4


def test_star_arguments_are_refused():
    @sf.jit
    def spread(*values):
        pass

    with pytest.raises(sf.CompileError, match="name each parameter"):
        spread(1)


def test_source_that_cannot_be_read():
    names = {"sf": sf}
    exec("@sf.jit\ndef hidden():\n    pass", names)
    with pytest.raises(sf.CompileError, match="source of hidden cannot be read.*in a file"):
        names["hidden"]()


def test_long_elif_chains_and_expressions(define):
    chain = "".join(f"elif n == {k}:\n    y = {k * k}\n" for k in range(1, 300))
    terms = " + ".join(f"n * {k}" for k in range(600))
    run = define(f"y = -1\nif n == 0:\n    y = 0\n{chain}return y, {terms}")
    assert (run(299), run(300)[0]) == ((299**2, 299 * sum(range(600))), -1)


def test_an_unknown_name_is_an_attribute_error():
    assert not hasattr(sf, "feild")
    with pytest.raises(AttributeError, match="no attribute 'feild'"):
        sf.feild  # noqa: B018


@pytest.mark.cpu_only
def test_notebook_cells(tmp_path):
    cells = [
        "import sparsefield as sf\n%env A=1\n@sf.func\ndef f(x):\n    return x + 1",
        "@sf.jit\ndef k(x: int) -> int:\n    return f(x)\nprint('first', k(1))",
        "@sf.func\ndef f(x):\n    return x + 2",
        "@sf.jit\ndef k(x: int) -> int:\n    return f(x) * 10\nprint('second', k(1))",
        "import asyncio\nawait asyncio.sleep(0)\n@sf.jit\ndef bad():\n    return nowhere\nbad()",
    ]
    script = (
        f"import IPython\nshell = IPython.InteractiveShell(ipython_dir={str(tmp_path)!r}, colors='nocolor')\n"
    )
    script += f"for cell in {cells!r}:\n    shell.run_cell(cell)"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "first 2" in out and "second 30" in out
    assert "`nowhere` is not defined" in out and "return nowhere" in out
