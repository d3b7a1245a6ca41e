"""Source text for kernels that grow in three ways: by statements, by unrolling and by nested calls.

Each defines `kernel(x, y)` over two `ROWS` x `COLUMNS` arrays. Spelt as plain Python, the same text
gives the expected output. The arithmetic contracts, so rounding errors do not build up.
"""

import random
from dataclasses import dataclass

ROWS, COLUMNS, VARIABLES = 8, 18, 8


@dataclass(frozen=True)
class Spelling:
    """What differs between dialects. `kernel` opens a body, indented twice, for row `i`."""

    prelude: str
    kernel: str
    func: str
    matrix: str
    unrolled: str


PYTHON = Spelling(
    prelude="import numpy as np",
    kernel="def kernel(x, y):\n    for i in range(len(x)):",
    func="def {name}(A, B):",
    matrix="np.array([[{}, {}, {}], [{}, {}, {}], [{}, {}, {}]], dtype=np.float64)",
    unrolled="range({})",
)


def module(spelling: Spelling, body: list[str], funcs: tuple[str, ...] = ()) -> str:
    return "\n".join([spelling.prelude, *funcs, spelling.kernel, *(" " * 8 + line for line in body), ""])


def text(spelling: Spelling, statements: int) -> str:
    """Straight-line arithmetic with a load or store in about three statements of ten, and a few branches."""
    rng = random.Random(statements)
    forms = {
        "{a} = {p} * {b} - {q} * {c} + {q}": 68,
        "{a} = {p} * {output} + {input}": 14,
        "{output} = {p} * {a} + {b}": 14,
        "if {a} > {b}:\n    {output} = {p} * {output} + {c}": 4,
    }
    body = [f"r{n} = x[i, {n}]" for n in range(VARIABLES)]
    for form in rng.choices(list(forms), list(forms.values()), k=statements):
        a, b, c = (f"r{n}" for n in rng.sample(range(VARIABLES), 3))
        p, q = (f"{rng.uniform(0.1, 0.45):.4f}" for _ in range(2))
        source, target = f"x[i, {rng.randrange(COLUMNS)}]", f"y[i, {rng.randrange(COLUMNS)}]"
        body += form.format(a=a, b=b, c=c, p=p, q=q, input=source, output=target).splitlines()
    return module(spelling, body + [f"y[i, {n}] += r{n}" for n in range(VARIABLES)])


def unrolling(spelling: Spelling, iterations: int) -> str:
    """A loop of two statements that is unrolled at compile time. Every iteration shows in the output."""
    body = [
        "r = x[i, 0]",
        f"for k in {spelling.unrolled.format(iterations)}:",
        f"    r = 0.5 * r + x[i, k % {COLUMNS}]",
        f"    y[i, 5 * k % {COLUMNS}] += r",
    ]
    return module(spelling, body)


def nesting(spelling: Spelling, products: int) -> str:
    """A tree of calls on 3 x 3 matrices with `products` leaves, as in the derivatives of a contact energy."""
    funcs: dict[int, str] = {}

    def define(leaves: int) -> str:
        if leaves not in funcs:
            half = leaves // 2
            value = f"{define(leaves - half)}({define(half)}(A, B), B)" if half else "0.3 * (A @ B) + 0.5 * B"
            funcs[leaves] = spelling.func.format(name=f"f{leaves}") + f"\n    return {value}"
        return f"f{leaves}"

    A, B = (spelling.matrix.format(*(f"x[i, {first + n}]" for n in range(9))) for first in (0, 9))
    body = [f"H = {define(products)}({A}, {B})", *(f"y[i, {n}] = H[{n // 3}, {n % 3}]" for n in range(9))]
    return module(spelling, body, tuple(funcs.values()))
