"""Decoding the text of a PTX module for `machine.c`. What it does not know is an error, never skipped.

Nothing that we emit recurses, so each function's registers, stack and parameters get fixed places in a
thread.
"""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np


def _enumerators():
    numbers = {}
    for body in re.findall(r"enum \w* ?\{(.*?)\}", Path(__file__).with_name("machine.h").read_text(), re.S):
        for position, item in enumerate(body.split(",")):
            name, _, value = item.partition("=")
            numbers[name.strip()] = int(value or position)
    return numbers


N = _enumerators()
_FIELDS = (
    "operation variant space kind bits source_kind source_bits rounding flags guard is_negated d a b c e"
)
FIELDS = [*_FIELDS.split(), "second", "line", "offset"]
INSTRUCTION = np.dtype([(name, "i8" if name == "offset" else "i4") for name in FIELDS])
# Of a kernel's parameters, before PTX 8.1.
PARAMETER_LIMIT = 4352

_KINDS = {"b": "UNSIGNED", "u": "UNSIGNED", "s": "SIGNED", "f": "REAL"}
_TYPES = {f"{k}{bits}": (N[kind], bits) for k, kind in _KINDS.items() for bits in (8, 16, 32, 64)}
_TYPES["pred"] = N["UNSIGNED"], 1
_SPECIAL = {f"%{name.lower()}.x": N[name] for name in ("TID", "NTID", "CTAID", "NCTAID")}
_SPECIAL |= {"%laneid": N["LANEID"], "%lanemask_lt": N["LANEMASK_LT"], "_": N["SINK"]}
_SPACES = {"global": "GLOBAL", "const": "GLOBAL", "local": "LOCAL", "shared": "SHARED", "param": "LOCAL"}
_FLAGS = {"ftz": "FTZ", "sat": "SAT", "NaN": "KEEPS_NAN", "clamp": "CLAMP", "cc": "CARRY_OUT"}
_TESTS = {"lt": 1, "eq": 2, "le": 3, "gt": 4, "ne": 5, "ge": 6, "num": 7, "nan": 8}
_TESTS |= {f"{name}u": _TESTS[name] + 8 for name in ("lt", "eq", "le", "gt", "ne", "ge")}
_TESTS |= {"lo": 1, "ls": 3, "hi": 4, "hs": 6}
_ALIASES = {"szext": "extend", "nanosleep": "sleep", "membar": "fence", "bar": "barrier"}
_ON_REALS = set("add sub mul div fma min max abs neg copysign rcp sqrt rsqrt ex2 lg2 sin cos tanh".split())
_ON_INTEGERS = set(
    "add sub div rem abs neg min max and or xor not shl shr bfe bfi brev popc clz prmt".split()
)
_ON_ANYTHING = {"mov", "selp", "extend", "activemask"}
_WITHOUT_RESULT = {"exit", "trap", "fence", "sleep", "barrier"}
# These change nothing in a memory that is sequentially consistent, or say what the operation does anyway.
_IGNORED = set("relaxed acquire release acq_rel sc gpu cta sys volatile nc uni sync aligned to".split())
_IGNORED |= {"approx", "full", "wrap", "noftz"}

_PIECE = re.compile(
    r"\s*(?:(?P<header>(?:\.\w+ +)*\.(?:entry|func)\b[^{;]*)(?P<opens>[{;])|(?P<label>[\w$]+):"
    r"|(?P<brace>[{}])|\.(?:version|target|address_size)[^\n]*|(?P<statement>[^;]+);)"
)
_VARIABLE = re.compile(
    r"\.(global|const|shared|local|param)\s.*?\.[busf](\d+)\s+(?:\.\w+\s+(?:\d+\s+)?)*([\w$]+)(?:\[(\d+)\])?"
    r"(?:\s*=\s*\{?([^}]*))?"
)
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|[^,\s]+")


class PtxError(RuntimeError):
    """What a driver would refuse to load, or a device would fault on or leave undefined."""


def _literal(text):
    return int(text[2:], 16) if text[:2] in ("0f", "0d") else int(text.rstrip("U"), 0)


def _items(group):
    return [item.strip() for item in group[1:-1].split(",") if item.strip()]


class Assembly:
    """`place` puts the bytes of a global variable on the device, and returns their address."""

    def __init__(self, text, place):
        self.lines, self._place = text.splitlines(), place
        self.functions, self._code, self._constants, self._fixes = {}, [], {}, []
        self._sizes = {"LOCAL": 0, "SHARED": 0, "PARAMETERS": 0}
        self.registers, self._scopes, self._line = N["FIRST_FREE"], [{}], 1
        text, seen = re.sub(r"//[^\n]*", "", text), 0
        for piece in _PIECE.finditer(text):
            self._line, seen = self._line + text.count("\n", seen, piece.end()), piece.end()
            try:
                self._read(piece)
            except (AttributeError, KeyError, ValueError) as error:
                raise PtxError(f"cannot decode `{piece[0].strip()}`: {error!r}") from error
        for fix in self._fixes:
            fix()
        self.code = np.array([tuple(row.get(name, 0) for name in FIELDS) for row in self._code], INSTRUCTION)
        self.constants = np.array([*reversed(self._constants), 0], np.uint64)
        self.local_bytes, self.shared_bytes = self._sizes["LOCAL"], self._sizes["SHARED"]

    def _read(self, piece):
        if piece["header"]:
            if piece["opens"] == "{":
                self._open_function(piece["header"])
        elif piece["label"]:
            self._function.labels[piece["label"]] = len(self._code)
        elif piece["brace"] == "{":
            self._scopes.append({})
        elif piece["brace"]:
            self._scopes.pop()
            if len(self._scopes) == 1:
                self._emit("TRAP")
        elif (statement := piece["statement"]) and statement.startswith(".reg"):
            names = statement.split(None, 2)[2].split(",")
            self._scopes[-1] |= {name.strip(): self._new_register() for name in names if "<" not in name}
        elif statement and statement.startswith(".branchtargets"):
            self._scopes[-1][next(reversed(self._function.labels))] = _OPERAND.findall(statement)[1:]
        elif statement and statement[0] == ".":
            if not statement.startswith(".pragma"):
                self._declare(statement)
        elif statement:
            self._instruction(statement)

    def _new_register(self):
        self.registers += 1
        return self.registers - 1

    def _declare(self, text, space=None):
        written, bits, name, count, values = _VARIABLE.search(text).groups()
        space, size = space or _SPACES[written], int(bits) // 8 * int(count or 1)
        if space == "GLOBAL":
            given = [_literal(x.strip()) % 2 ** int(bits) for x in values.split(",")] if values else []
            address = self._place(np.array(given, f"u{int(bits) // 8}").tobytes().ljust(size, b"\0"))
        else:
            alignment = int(found[1]) if (found := re.search(r"^\s*\.\w+ \.align (\d+)", text)) else 8
            address = -(-self._sizes[space] // alignment) * alignment
            self._sizes[space] = address + size
        self._scopes[-1][name] = variable = SimpleNamespace(space=space, address=address, size=size)
        return variable

    def _open_function(self, header):
        kind, result, name, given = re.search(
            r"\.(entry|func)\s*(?:\((.*?)\))?\s*([\w$]+)\s*(?:\((.*?)\))?", header, re.S
        ).groups()
        self._scopes.append({})
        self._sizes["PARAMETERS"], space = 0, "PARAMETERS" if kind == "entry" else "LOCAL"
        self._function = self.functions[name] = SimpleNamespace(
            start=len(self._code),
            is_kernel=kind == "entry",
            results=[self._declare(result)] if result else [],
            parameters=[self._declare(each, space) for each in (given or "").split(",") if each.strip()],
            caller=self._new_register(),
            labels={},
        )
        if self._sizes["PARAMETERS"] > PARAMETER_LIMIT:
            raise PtxError(
                f"{name} has {self._sizes['PARAMETERS']} bytes of parameters, over {PARAMETER_LIMIT}"
            )

    def _constant(self, number):
        return self._constants.setdefault(number % 2**64, -1 - len(self._constants))

    def _named(self, name):
        for scope in reversed(self._scopes):
            if name in scope:
                return scope[name]
        if name in _SPECIAL or not re.fullmatch(r"%(?:[a-z]+\d+|SPL?)", name):
            return _SPECIAL[name]
        return self._scopes[1].setdefault(name, self._new_register())

    def _operand(self, text):
        if text[0] in "-0123456789":
            return self._constant(_literal(text))
        found = self._named(text)
        return found if isinstance(found, int) else self._constant(found.address)

    def _emit(self, operation, **fields):
        self._code.append({"operation": N[operation], "line": self._line, **self._guard, **fields})
        return self._code[-1]

    def _instruction(self, statement):
        self._guard = {}
        if statement[0] == "@":
            guard, statement = statement.split(None, 1)
            self._guard = {"guard": self._operand(guard.lstrip("@!")), "is_negated": int(guard[1] == "!")}
        opcode, *rest = statement.split(None, 1)
        name, *words = opcode.split(".")
        types = [_TYPES[word] for word in words if word in _TYPES]
        fields = dict(zip(("kind", "bits", "source_kind", "source_bits"), sum(types, ()), strict=False))
        fields["flags"] = sum(N[_FLAGS[word]] for word in words if word in _FLAGS)
        if name in ("rcp", "rsqrt") and {"approx", "ftz", "f64"} <= set(words):
            fields["flags"] |= N["COARSE"]
        for word in [word for word in words if re.fullmatch("r[nzmp]i?", word)]:
            fields["rounding"] = N[word[:2].upper()]
            fields["flags"] |= N["WHOLE"] * (len(word) == 3)
            words.remove(word)
        known = _IGNORED - {"uni"} if name == "vote" else _IGNORED
        words = [word for word in words if word not in known and word not in _TYPES and word not in _FLAGS]
        name, operands = _ALIASES.get(name, name), _OPERAND.findall("".join(rest))
        getattr(self, f"_do_{name}", self._do_arithmetic)(name, words, operands, fields)
        self._guard = {}

    def _plain(self, operation, operands, fields, **more):
        numbers = dict(zip("dabce", map(self._operand, operands), strict=False))
        self._emit(operation, **(fields | numbers | more))

    def _do_arithmetic(self, name, words, operands, fields):
        is_real = fields.get("kind") == N["REAL"]
        if is_real and name in _ON_REALS and not words:
            return self._plain("FLOAT", operands, fields, variant=N[name.upper()])
        if name in _WITHOUT_RESULT and words in ([], ["gl"]):
            return self._emit(name.upper())
        if name in ("addc", "subc", "madc"):
            name, fields["flags"] = name[:3], fields["flags"] | N["CARRY_IN"]
        if name in ("mul", "mad", "shf") and len(words) == 1:
            name += "" if words == ["lo"] else "_" + words[0]
        elif words or not (name in _ON_ANYTHING or (name in _ON_INTEGERS and not is_real)):
            raise KeyError(name, *words)
        if fields["flags"] & (N["CARRY_IN"] | N["CARRY_OUT"]):
            return self._plain("CARRYING", operands, fields, variant=N[name.upper()])
        self._plain(name.upper(), operands, fields)

    def _do_barrier(self, name, words, operands, fields):
        if words == ["warp"]:
            self._emit("VOTE", variant=N["SYNC"], e=self._operand(operands[0]))
        elif words or operands != ["0"]:
            raise KeyError("only barrier 0, for a whole block")
        else:
            self._emit("BARRIER")

    def _do_bfind(self, name, words, operands, fields):
        self._plain("BFIND", operands, fields, variant=int(words == ["shiftamt"]))

    def _do_cvt(self, name, words, operands, fields):
        () = words
        self._plain("CVT", operands, fields)

    def _do_cvta(self, name, words, operands, fields):
        """Generic addresses differ from the others by a high bit pattern, so one `xor` goes either way."""
        (space,) = words
        window = N["PARAMETERS" if space == "param" else _SPACES[space]]
        mark = 0 if window == N["GLOBAL"] else window << N["SPACE_SHIFT"]
        self._plain("XOR", operands, fields, b=self._constant(mark))

    def _do_setp(self, name, words, operands, fields):
        (test,) = words
        self._plain("SETP", operands, fields, variant=_TESTS[test])

    def _do_mov(self, name, words, operands, fields):
        target, source = operands
        if source[0] == "{":
            parts = _items(source)
            self._plain("PACK", [target, *parts], fields, bits=fields["bits"] // len(parts))
        elif target[0] == "{":
            for position, part in enumerate(parts := _items(target)):
                self._plain("SHR", [part, source, str(position * fields["bits"] // len(parts))], fields)
        else:
            self._plain("MOV", operands, fields)

    def _address(self, text, words):
        base, _, offset = text[1:-1].partition("+")
        spaces = [_SPACES[word] for word in words if word in _SPACES]
        if "param" in words:
            spaces = [
                getattr(self._named(base), "space", "PARAMETERS" if self._function.is_kernel else "LOCAL")
            ]
        space = N[spaces[0] if spaces else "GENERIC"]
        return {"a": self._operand(base), "offset": int(offset or 0), "space": space}

    def _do_ld(self, name, words, operands, fields):
        if unknown := set(words) - set(_SPACES) - {"v2", "v4"}:
            raise KeyError(*unknown)
        values, place = operands if name == "ld" else operands[::-1]
        values, address = _items(values) if values[0] == "{" else [values], self._address(place, words)
        size = fields["bits"] // 8
        if len(values) > 1:
            self._emit("MOV", d=(base := self._new_register()), a=address["a"])
            address["a"] = base
        for position, value in enumerate(values):
            fields[{"ld": "d", "st": "b"}[name]] = self._operand(value)
            self._emit(name.upper(), **fields, **address, second=size * len(values) if position == 0 else 0)
            address["offset"] += size

    _do_st = _do_ld

    def _do_atom(self, name, words, operands, fields):
        (operator,) = [word for word in words if word not in _SPACES]
        target, place, *values = operands if name == "atom" else ["_", *operands]
        if fields["kind"] == N["REAL"] and fields["bits"] == 32 and "shared" not in words:
            fields["flags"] |= N["FTZ"]
        self._plain(
            "ATOM",
            [target, "_", *values],
            fields | {"variant": N[operator.upper()]},
            **self._address(place, words),
        )

    _do_red = _do_atom

    def _do_shfl(self, name, words, operands, fields):
        (mode,), (target, _, inside) = words, operands[0].partition("|")
        more = {"variant": N[mode.upper()], "second": self._operand(inside or "_")}
        self._plain(name.upper(), [target, *operands[1:-1]], fields, e=self._operand(operands[-1]), **more)

    _do_vote = _do_match = _do_shfl

    def _do_bra(self, name, words, operands, fields):
        row, labels = self._emit("BRA"), self._function.labels
        self._fixes.append(lambda: row.update(offset=labels[operands[0]]))

    def _do_brx(self, name, words, operands, fields):
        """As a chain of comparisons."""
        if self._guard:
            raise KeyError("a guard")
        matches, index = self._new_register(), self._operand(operands[0])
        for position, label in enumerate(self._named(operands[1])):
            self._emit("SETP", bits=32, variant=_TESTS["eq"], d=matches, a=index, b=self._constant(position))
            self._guard = {"guard": matches}
            self._do_bra(name, words, [label], fields)
            self._guard = {}
        self._emit("TRAP")

    def _do_ret(self, name, words, operands, fields):
        self._emit("EXIT" if self._function.is_kernel else "RET", a=self._function.caller)

    def _do_call(self, name, words, operands, fields):
        results = [self._named(item) for item in _items(operands.pop(0))] if operands[0][0] == "(" else []
        arguments = [self._named(item) for item in _items(operands[1])] if operands[1:] else []
        inward = [self._emit("COPY") for _ in arguments]
        call, outward = self._emit("CALL"), [self._emit("COPY") for _ in results]

        def link():
            if operands[0] not in self.functions:
                raise PtxError(f"{operands[0]} is called, and not defined in the module")
            callee = self.functions[operands[0]]
            call.update(d=callee.caller, offset=callee.start)
            ends = zip(callee.parameters + results, arguments + callee.results[: len(results)], strict=True)
            for row, (target, source) in zip(inward + outward, ends, strict=True):
                row.update(
                    a=self._constant(target.address), b=self._constant(source.address), offset=source.size
                )

        self._fixes.append(link)
