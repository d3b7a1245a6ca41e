"""The jobs. Each gives its data, the result that NumPy computes, and its kernel's body."""

import numpy as np
from scipy.spatial import KDTree

from benchmarks.respellings.spelling import Spelling

JOBS = {}


def job(function):
    JOBS[function.__name__] = function
    return function


def uniform(*shape: int, seed: int = 0) -> np.ndarray:
    """Numbers in [0, 1) that every floating type holds exactly."""
    return np.random.default_rng(seed).integers(0, 2048, shape) / 2048


def grid(s: Spelling) -> tuple[int, int]:
    n, m = map(int, s.pick("size", "768x768 751x787").split("x"))
    s.work = n * m
    return s.number("n", n), s.number("m", m)


def items(s: Spelling, count: int) -> int:
    s.work = count
    return s.number("n", count)


@job
def stencil(s: Spelling) -> None:
    s.precision("f32 f64 f16")
    given = uniform(*grid(s))
    expected = np.zeros_like(given)
    expected[1:-1, 1:-1] = 0.25 * (given[:-2, 1:-1] + given[2:, 1:-1] + given[1:-1, :-2] + given[1:-1, 2:])
    u, v = s.array("u", given, "n m"), s.result("v", expected, "n m")
    with s.cells(u, margin=1):
        if s.pick("terms", "written looped") == "written":
            s.write(f"total = {u['i - 1', 'j']} + {u['i + 1', 'j']} + {u['i', 'j - 1']} + {u['i', 'j + 1']}")
        else:
            s.write("total = 0.0")
            with s.inner("k", 0, 2):
                s.write(f"total += {u['i + 2 * k - 1', 'j']} + {u['i', 'j + 2 * k - 1']}")
        s.unreached("total")
        s.add(v["i", "j"], "0.25 * total")


@job
def planes(s: Spelling) -> None:
    """A wave's next time plane from its last."""
    s.precision()
    given = uniform(items(s, 500_000))
    expected = np.r_[0, given[:-2] + given[2:], 0]
    form = s.pick("planes", "two_fields one_field alternating")
    if form == "two_fields":
        old, new = s.array("old", given), s.result("new", expected)
        left, right, target = old["i - 1"], old["i + 1"], new["i"]
    else:
        u = s.array("u", np.stack([given, 0 * given]), "depth n")
        s.expected.append((u, np.stack([given, expected])))
        s.write(f"t = {s.array('clock', np.zeros(1), dtype='i32')['0']}")
        now, then = ("t", "t + 1") if form == "one_field" else ("t % 2", "(t + 1) % 2")
        left, right, target = u[now, "i - 1"], u[now, "i + 1"], u[then, "i"]
    margin = s.pick("margin", "range guard")
    with s.loop("for i in range(1, n - 1)" if margin == "range" else "for i in range(n)"):
        with s.guard(margin == "guard" and "0 < i < n - 1"):
            s.unreached(left)
            s.add(target, f"{left} + {right}")


@job
def periodic(s: Spelling) -> None:
    s.precision()
    given, reach = uniform(*grid(s)), int(s.pick("reach", "1 3 40"))
    expected = sum(np.roll(given, shift, axis) for shift in (reach, -reach) for axis in (0, 1))
    u, v = s.array("u", given, "n m"), s.result("v", expected, "n m")
    wrap = {
        "modulo": "{0} = ({1}) % {2}",
        "positive": "{0} = ({1} + {2}) % {2}",
        "if": "{0} = {1}\nif {0} < 0:\n    {0} += {2}\nif {0} >= {2}:\n    {0} -= {2}",
        "conditional": "{0} = {1} + {2} if {1} < 0 else ({1} - {2} if {1} >= {2} else {1})",
    }[s.pick("wrap", "modulo positive if conditional")]
    with s.cells(u):
        s.write(wrap.format("up", f"i - {reach}", "n"), wrap.format("down", f"i + {reach}", "n"))
        s.write(wrap.format("left", f"j - {reach}", "m"), wrap.format("right", f"j + {reach}", "m"))
        s.write(f"{v['i', 'j']} = {u['up', 'j']} + {u['down', 'j']} + {u['i', 'left']} + {u['i', 'right']}")


@job
def blur(s: Spelling) -> None:
    """A 3 x 3 sum over a colour picture whose edge is repeated."""
    s.precision()
    n, m = s.number("n", 400), s.number("m", 400)
    given = uniform(n, m, 3)
    padded = np.pad(given, [(1, 1), (1, 1), (0, 0)], "edge")
    expected = sum(padded[a : a + n, b : b + m] for a, b in np.ndindex(3, 3))
    u, v = s.array("u", given, "n m", vectors=True), s.result("v", expected, "n m", vectors=True)
    clamp = {
        "min_max": "{0} = sf.max(0, sf.min({2} - 1, {1}))",
        "clamp": "{0} = int(sf.math.clamp({1}, 0, {2} - 1))",
        "if": "{0} = {1}\nif {0} < 0:\n    {0} = 0\nelif {0} >= {2}:\n    {0} = {2} - 1",
    }[s.pick("edge", "min_max clamp if")]
    with s.cells(u):
        s.write("total = sf.Vector([0.0, 0.0, 0.0])")
        with s.inner("a", -1, 2), s.inner("b", -1, 2):
            s.write(clamp.format("row", "i + a", "n"), clamp.format("column", "j + b", "m"))
            s.write(f"total += {u['row', 'column']}")
        s.update(v, ("i", "j"), "=", "total")


@job
def histogram(s: Spelling) -> None:
    s.precision("i32 u32 f32 i64 i16")
    given, bins = uniform(items(s, 400_000)), s.number("bins", int(s.pick("bins", "256 1000")))
    x = s.array("x", given, dtype="f32")
    counts = s.result("counts", np.bincount((given * bins).astype(int), minlength=bins), "bins")
    with s.each(x):
        rounding = s.pick("rounding", "int floor")
        s.write(
            f"k = int({x['i']} * bins)" if rounding == "int" else f"k = sf.floor({x['i']} * bins, sf.i32)"
        )
        s.unreached("k")
        limit = s.pick("limit", "none clamp guard")
        with s.guard(limit == "guard" and "0 <= k < bins"):
            s.add(counts["sf.min(k, bins - 1)" if limit == "clamp" else "k"], "1", shared=True)


def corners(s: Spelling, points: np.ndarray):
    """For bilinear weights on an `m` x `m` grid: each corner's cells and weights, as NumPy indexes them."""
    scaled = points * (s.number("m", 129) - 1)
    base = scaled.astype(int)
    for corner in np.ndindex(2, 2):
        yield tuple((base + corner).T), np.abs(1 - np.array(corner) - (scaled - base)).prod(1)[:, None]


WEIGHT = "weight = abs(1 - a - part[0]) * abs(1 - b - part[1])"
CORNER = ("base[0] + a", "base[1] + b")


@job
def scatter(s: Spelling) -> None:
    """Particles add a vector to the four nodes round them."""
    s.precision()
    points, expected = uniform(items(s, 100_000), 2), np.zeros((129, 129, 2))
    for cells, weights in corners(s, points):
        np.add.at(expected, cells, weights * points)
    x, nodes = s.array("x", points, vectors=True), s.result("nodes", expected, "m m", vectors=True)
    with s.each(x):
        s.write(f"p = {x['i']}", "base = int(p * (m - 1))", "part = p * (m - 1) - base")
        with s.inner("a", 0, 2), s.inner("b", 0, 2):
            s.write(WEIGHT, "share = weight * p")
            s.unreached("weight")
            with s.guard(s.pick("limit", "none guard") == "guard" and "{} < m and {} < m".format(*CORNER)):
                s.update(nodes, CORNER, "+=", "share")


@job
def gather(s: Spelling) -> None:
    """Particles interpolate a vector from the four nodes round them."""
    s.precision()
    points, given = uniform(items(s, 100_000), 2), uniform(129, 129, 2, seed=1)
    expected = sum(weights * given[cells] for cells, weights in corners(s, points))
    x, nodes = s.array("x", points, vectors=True), s.array("nodes", given, "m m", vectors=True)
    v = s.result("v", expected, vectors=True)
    with s.each(x):
        s.write(f"p = {x['i']}", "base = int(p * (m - 1))", "part = p * (m - 1) - base", "total = 0 * p")
        with s.inner("a", 0, 2), s.inner("b", 0, 2):
            s.write(WEIGHT)
            s.unreached("weight")
            with s.guard(s.pick("limit", "none guard") == "guard" and "{} < m and {} < m".format(*CORNER)):
                s.write(f"total += weight * {nodes[CORNER]}")
        s.update(v, "i", "=", "total")


@job
def reduction(s: Spelling) -> None:
    """The sum of the squares of the cells above a level."""
    s.precision()
    given = uniform(*grid(s))
    u, total = s.array("u", given, "n m"), s.result("total", [(given[given > 0.25] ** 2).sum()])
    local = s.pick("into", "field local") == "local"
    s.write("partial = 0.0", when=local)
    with s.cells(u):
        s.unreached(u["i", "j"])
        with s.guard(f"{u['i', 'j']} > 0.25"):
            s.add("partial" if local else total["0"], f"{u['i', 'j']} ** 2", shared=True)
    s.write(f"{total['0']} = partial", when=local)


@job
def extremes(s: Spelling) -> None:
    """The least and the greatest of some values."""
    s.precision("f32 f64 i32")
    given = np.random.default_rng(0).integers(1, 10**6, items(s, 500_000))
    x, into = s.array("x", given), s.pick("into", "two_fields one_field local")
    if into == "one_field":
        both = s.array("both", np.array([1e7, 0]))
        s.expected.append((both, np.array([given.min(), given.max()])))
        cells = both["0"], both["1"]
    else:
        cells = s.result("low", [given.min()], start=1e7)["0"], s.result("high", [given.max()])["0"]
    low, high = ("least", "most") if into == "local" else cells
    s.write(f"least, most = {', '.join(cells)}", when=into == "local")
    with s.each(x):
        s.unreached(x["i"])
        if s.pick("test", "none first") == "first":
            s.write(f"if {x['i']} < {low}:\n    sf.atomic_min({low}, {x['i']})")
            s.write(f"if {x['i']} > {high}:\n    sf.atomic_max({high}, {x['i']})")
        else:
            s.write(f"sf.atomic_min({low}, {x['i']})", f"sf.atomic_max({high}, {x['i']})")
    s.write(f"{', '.join(cells)} = least, most", when=into == "local")


@job
def bodies(s: Spelling) -> None:
    """Softened gravity between all pairs."""
    s.precision()
    points = uniform(items(s, 800), 3)
    gaps = points - points[:, None]
    x = s.array("x", points, vectors=True)
    force = s.result("force", (gaps * ((gaps**2).sum(2, keepdims=True) + 0.01) ** -1.5).sum(1), vectors=True)
    cube = {
        "product": "sf.sqrt(square) * square",
        "cube": "sf.sqrt(square) ** 3",
        "power": "square**1.5",
    }[s.pick("power", "product cube power")]
    gap, early = f"gap = {x['j']} - {x['i']}", s.pick("load", "after before") == "before"
    into = s.pick("into", "local field pairs")
    with s.loop("for i, j in sf.ndrange(n, n)") if into == "pairs" else s.each(x):
        s.write("total = sf.Vector([0.0, 0.0, 0.0])", when=into == "local")
        with s.guard("") if into == "pairs" else s.inner("j", 0, "n"):
            s.write(gap, when=early)
            with s.guard("i != j"):
                s.write(gap, when=not early)
                s.write("square = gap.norm_sqr() + 0.01", f"pull = gap / ({cube})")
                s.unreached("square")
                if into == "local":
                    s.add("total", "pull")
                else:
                    s.update(force, "i", "+=", "pull")
        if into == "local":
            s.update(force, "i", "=", "total")


@job
def heavy(s: Spelling) -> None:
    """Four rounds of transcendental functions in each cell."""
    s.precision("f32 f64 f16")
    given = expected = uniform(s.number("n", 200), s.number("m", 300))
    for _ in range(4):
        expected = np.sin(expected) * np.exp(-expected) + 0.5
    u, v = s.array("u", given, "n m"), s.result("v", expected, "n m")
    rounds = 4 if s.pick("rounds", "literal number") == "literal" else "rounds"
    s.number("rounds", 4)
    with s.cells(u):
        in_place = s.pick("into", "local field") == "field"
        x = v["i", "j"] if in_place else "x"
        s.write(f"{x} = float({u['i', 'j']})")
        with s.inner("k", 0, rounds):
            s.write(f"{x} = sf.sin({x}) * sf.exp(-{x}) + 0.5")
            s.unreached(x)
        s.write(f"{v['i', 'j']} = x", when=not in_place)


@job
def neighbours(s: Spelling) -> None:
    """A smoothed density, from the lists of the nine cells round each particle."""
    s.precision()
    points, m = uniform(items(s, 12_000), 2), s.number("m", 32)
    points = points[np.argsort((points * m).astype(int) @ [m, 1], kind="stable")]
    counts = np.bincount((points * m).astype(int) @ [m, 1], minlength=m * m).reshape(m, m)
    starts = counts.cumsum().reshape(m, m) - counts
    pairs = KDTree(points).query_pairs(1 / m, output_type="ndarray")
    weights = (1 - m * m * ((points[pairs[:, 0]] - points[pairs[:, 1]]) ** 2).sum(1)) ** 3
    x = s.array("x", points, vectors=True)
    density = s.result("density", np.bincount(pairs.ravel(), weights.repeat(2), len(points)))
    count, start = s.array("count", counts, "m m", "i32"), s.array("start", starts, "m m", "i32")
    order, cell = s.array("order", np.arange(len(points)), dtype="i32"), ("row", "column")
    total = "total" if s.pick("into", "local field") == "local" else density["i"]
    gap, early = (
        f"square = m * m * ({x['j']} - {x['i']}).norm_sqr()",
        s.pick("load", "after before") == "before",
    )
    from_zero = s.pick("slots", "range count") == "count"
    slots = (0, count[cell]) if from_zero else (start[cell], f"{start[cell]} + {count[cell]}")
    with s.each(x):
        s.write(f"home = int({x['i']} * m)", f"{total} = 0.0")
        with s.inner("a", -1, 2), s.inner("b", -1, 2):
            s.write("row, column = home[0] + a, home[1] + b")
            with s.guard("0 <= row < m and 0 <= column < m"), s.inner("k", *slots):
                s.write(f"j = {order[f'{start[cell]} + k' if from_zero else 'k']}")
                s.write(gap, when=early)
                with s.guard("i != j"):
                    s.write(gap, when=not early)
                    s.unreached("square")
                    with s.guard("square < 1"):
                        s.add(total, "(1 - square) ** 3")
        s.write(f"{density['i']} = total", when=total == "total")


@job
def march(s: Spelling) -> None:
    """Each particle takes steps until it has gone its own distance."""
    s.precision()
    given = uniform(items(s, 30_000))
    expected = np.zeros_like(given)
    for t in np.arange(64) / 64:
        expected = np.where(t < given, 0.9 * expected + np.sqrt(t + expected), expected)
    x, y = s.array("x", given), s.result("y", expected)
    form = s.pick("until", "while break for_break for_if flag")
    total = "total" if s.pick("into", "local field") == "local" else y["i"]
    with s.each(x):
        s.write("t = 0.0", f"{total} = 0.0")
        s.write(f"going = t < {x['i']}", when=form == "flag")
        headers = {"while": f"while t < {x['i']}", "break": "while True", "flag": "while going"}
        with s.loop(headers.get(form, "for _ in range(64)")):
            s.write(f"if t >= {x['i']}:\n    break", when=form.endswith("break"))
            with s.guard(form == "for_if" and f"t < {x['i']}"):
                s.write(f"{total} = 0.9 * {total} + sf.sqrt(t + {total})", "t += 1 / 64")
                s.unreached(total)
                s.write(f"going = t < {x['i']}", when=form == "flag")
        s.write(f"{y['i']} = total", when=total == "total")
