"""Long chains of conditions are written flat, and mean what they would nested."""

import runpy

import pytest

import sparsefield as sf


@pytest.fixture
def define(tmp_path):
    def run_of(*lines):
        path = tmp_path / "chain.py"
        path.write_text("\n".join(["import sparsefield as sf", *lines, ""]))
        return runpy.run_path(str(path))["run"]

    return run_of


def depth(operations):
    inner = [part for o in operations if o[0] in ("if", "block") for part in o[3] if isinstance(part, list)]
    return 1 + max(map(depth, inner), default=0)


def test_arms_that_jump_return_and_are_settled_early(define):
    actions = ["total += {}", "continue", "total *= 2", "break", "return -{}", "pass"]
    lines = [
        "@sf.func",
        "def body(n):",
        " total = 0",
        " sf.loop_config(serialize=True)",
        " for i in range(n, n + 3):",
    ]
    for k in range(40):
        test = (
            "False"
            if k == 7
            else "sf.static(1 > 2)"
            if k == 20
            else "True"
            if k == 38
            else f"(j := i) <= {k}"
        )
        lines += [f"  {'elif' if k else 'if'} {test}:", "   " + actions[k % 6].format(k)]
    lines += ["  else:", "   total = 999", "  total += 1", " return total"]
    run = define(*lines, "@sf.jit", "def run(n: int) -> int:", " return body(n)")
    body = run.__wrapped__.__globals__["body"]
    assert [run(n) for n in range(-1, 42)] == [body(n) for n in range(-1, 42)]


def test_a_chain_of_returns_and_one_of_expressions_stay_shallow(define):
    arms = [f" {'elif' if k else 'if'} n == {k}:\n  return {k * k}" for k in range(60)]
    choices = "".join(f"{k / 2} if n == {-k} else " for k in range(1, 60))
    run = define("@sf.jit", "def run(n: int) -> float:", *arms, f" else:\n  return {choices} -1")
    assert [run(n) for n in (0, 59, 60, -1, -59, -60)] == [0, 59**2, -1, 0.5, 29.5, -1]
    assert depth(run._last()[0].top.operations) < 8


def test_nesting_beyond_reason_is_a_compile_error(define):
    ifs = [" " * k + "if n:" for k in range(1, 80)]
    deepest = " " * 80 + "if sf.static(d): inner(n, d - 1)"
    run = define(
        "@sf.func",
        "def inner(n, d: sf.template()):",
        *ifs,
        deepest,
        "@sf.jit",
        "def run(n: int): inner(n, 9)",
    )
    with pytest.raises(sf.CompileError, match="nests over 300 branches"):
        run(1)
