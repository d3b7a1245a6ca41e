"""Random numbers that depend on the seed, the launch and the iteration, and never on the thread."""

from __future__ import annotations

import random as python_random
from typing import Any

from sparsefield.dtypes import DataType, i32, i64, u64
from sparsefield.tracing.program import active
from sparsefield.values.locals import Local, Variable
from sparsefield.values.parameters import next_word, sequence
from sparsefield.values.scalar import resolve, tracing, typed

# The increment and the multipliers of SplitMix64.
_STEP, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def _mix(x: Any) -> Any:
    x = (x ^ x >> 30) * _FIRST
    x = (x ^ x >> 27) * _SECOND
    return x ^ x >> 31


def _state() -> Local:
    program = active()
    iteration = program.iteration
    prepared = (iteration or program).prepared
    if "random" not in prepared:
        with program.inside(iteration.start if iteration else prepared["start"]):
            stream = _mix(typed(sequence(), u64) * _STEP + _seed())
            if iteration:
                stream = _mix(stream + (typed(iteration.position(), u64) + 1) * _STEP)
            prepared["random"] = Local(Variable(u64, 1), 0)
            prepared["random"].store(stream)
    return prepared["random"]  # type: ignore[no-any-return]


def _seed() -> Any:
    program = active()
    if "seed" not in program.prepared:
        program.has_seed = True
        program.prepared["seed"] = next_word(u64, captured=i64.convert(program.settings.random_seed))
    return program.prepared["seed"]


def _draw(dtype: DataType) -> Any:
    state = _state()
    state.store(state + _STEP)
    bits = _mix(state.read())
    if not dtype.is_float:
        return typed(bits >> 64 - dtype.bits, dtype)
    digits, integer = {16: (11, i32), 32: (24, i32), 64: (53, i64)}[dtype.bits]
    return typed(typed(bits >> 64 - digits, integer), dtype) * typed(2.0**-digits, dtype)


def random(dtype: Any) -> Any:
    """Uniform on [0, 1) for a float type, and over every value of an integer type."""
    dtype = resolve(dtype)
    if not tracing():
        return python_random.random() if dtype.is_float else python_random.randint(dtype.min, dtype.max)
    return _draw(dtype)
