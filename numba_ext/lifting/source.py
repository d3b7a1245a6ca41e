"""A function after Numba's type inference, with what lifting needs to know of its control flow."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numba
from numba.core import analysis, config, ir, types
from numba.core.ir_utils import merge_adjacent_blocks
from numba.core.registry import CPUDispatcher

from sparsefield.numba_ext.types.frame import Unsupported

_FAST_FLAGS = {"reassoc", "contract", "nsz"}
_ITERATORS = types.RangeType, types.EnumerateType, types.ZipType
# In the metadata of a function that our pipeline compiled: its `Source` from before any nest was replaced.
SOURCE = "sparsefield_source"


class Source:
    """It has blocks of its own, but shares their statements. `context` holds the function's options."""

    def __init__(self, blocks: dict[int, ir.Block], typemap: Any, calltypes: Any, context: Any) -> None:
        self.blocks = {label: block.copy() for label, block in blocks.items()}
        for block in self.blocks.values():
            block.body = [statement for statement in block.body if type(statement) is not ir.Del]
        # A long loop's header comes as two blocks, because its jump takes two instructions.
        merge_adjacent_blocks(self.blocks)
        self.types, self.calltypes = typemap, calltypes
        flags = getattr(context.fastmath, "flags", set[str]())
        self.is_fast = "fast" in flags or _FAST_FLAGS <= flags
        self.is_partly_fast = bool(flags) and not self.is_fast
        self.error_model = context.error_model
        self.is_checked = context.enable_boundscheck if config.BOUNDSCHECK is None else config.BOUNDSCHECK
        self.is_parallel = bool(getattr(context.auto_parallel, "prange", False))

    @cached_property
    def flow(self) -> Any:
        return analysis.compute_cfg_from_blocks(self.blocks)

    @cached_property
    def loops(self) -> dict[int, Any]:
        return self.flow.loops()  # type: ignore[no-any-return]

    @cached_property
    def live(self) -> dict[int, set[str]]:
        uses = analysis.compute_use_defs(self.blocks)
        return analysis.compute_live_map(self.flow, self.blocks, uses.usemap, uses.defmap)  # type: ignore[no-any-return]

    @cached_property
    def merges(self) -> dict[int, list[int]]:
        """For each block, those with several ways in that it dominates at once."""
        merges: dict[int, list[int]] = {label: [] for label in self.blocks}
        for label in self.flow.topo_order():
            if len(self.ways_into(label)) > 1:
                merges[self.flow.immediate_dominators()[label]].append(label)
        return merges

    def ways_into(self, label: int) -> list[int]:
        """The blocks that jump to this one, other than to go round its loop again."""
        inside = self.loops[label].body if label in self.loops else ()
        return [source for source, _ in self.flow.predecessors(label) if source not in inside]

    def iterator(self, header: int) -> ir.Var | None:
        """What a `for` loop's header steps. A `while` loop has nothing."""
        block = self.blocks[header]
        variable = next((step.value for step in block.find_exprs("iternext")), None)
        copies = {
            copy.target: copy.value for copy in block.find_insts(ir.Assign) if type(copy.value) is ir.Var
        }
        while variable in copies:
            variable = copies.pop(variable)
        return variable

    def called(self, value: Any) -> Any:
        """The function that an expression calls, if it is a call of one that Numba implements."""
        is_call = isinstance(value, ir.Expr) and value.op == "call"
        return getattr(self.types[value.func.name], "typing_key", None) if is_call else None

    def is_threaded(self, header: int) -> bool:
        """Whether Numba is going to run the loop on its threads."""
        calls = [call for label in self.ways_into(header) for call in self.blocks[label].find_exprs("call")]
        return self.is_parallel and any(self.called(call) in (numba.prange, numba.pndindex) for call in calls)

    def opening(self, header: int) -> tuple[int, list[ir.Assign]]:
        """The block that enters a loop, and those of its statements that only make the loop's iterator."""
        label, *more = self.ways_into(header) or [header, header]
        if more or not isinstance(self.blocks[label].terminator, ir.Jump):
            raise Unsupported("several ways in")
        iterator, chain = self.iterator(header), list[ir.Assign]()
        wanted, later = {iterator.name} if iterator else set(), set[str]()
        for statement in reversed(list(self.blocks[label].find_insts(ir.Assign))):
            if statement.target.name not in wanted:
                later.add(statement.target.name)
                continue
            value = statement.value
            operands = [value] if isinstance(value, ir.Var) else getattr(value, "list_vars", list)()
            if any(operand.name in later for operand in operands):
                break
            chain.insert(0, statement)
            wanted.remove(statement.target.name)
            wanted |= {v.name for v in operands if v is value or self.is_fresh_iterable(v)}
        made, own = {statement.target.name for statement in chain}, set(map(id, chain))
        others = [statement for statement in self.blocks[label].body if id(statement) not in own]
        if wanted or any(variable.name in made for statement in others for variable in statement.list_vars()):
            raise Unsupported("an iterator that is made or used elsewhere")
        return label, chain

    def is_fresh_iterable(self, variable: ir.Var) -> bool:
        return variable.is_temp and isinstance(self.types[variable.name], _ITERATORS)


def operator_of(binary: ir.Expr) -> Any:
    """`add` for both `+` and `+=`."""
    return binary.immutable_fn if binary.op == "inplace_binop" else binary.fn


def takes_the_gil(compiled: Any) -> bool:
    """Whether it, or anything that it calls, may. Its wrapper for C always does, to report exceptions."""
    functions = compiled.library._get_module_for_linking().functions
    own = [function for function in functions if not function.is_declaration]
    return any("@numba_gil_ensure" in str(f) for f in own if not f.name.startswith("cfunc."))


def source_of(dispatcher: Any, signature: Any) -> Source:
    """Of a compiled function, with its globals as they were frozen. Numba's cache does not keep that."""
    if not isinstance(dispatcher, CPUDispatcher):
        raise Unsupported("object mode")
    compiled = dispatcher.get_compile_result(signature)
    if not hasattr(compiled.type_annotation, "blocks"):
        compiled = dispatcher._compiler.compile(signature.args, signature.return_type)
    return source_in(compiled)


def source_in(compiled: Any) -> Source:
    if compiled.objectmode or compiled.type_annotation.func_id.is_generator:
        raise Unsupported("a call of a generator or of object mode")
    if compiled.target_context.auto_parallel and compiled.target_context.auto_parallel.enabled:
        raise Unsupported("parallel=True")
    typed = compiled.type_annotation
    if SOURCE not in compiled.metadata:
        compiled.metadata[SOURCE] = Source(
            typed.blocks, typed.typemap, typed.calltypes, compiled.target_context
        )
    return compiled.metadata[SOURCE]  # type: ignore[no-any-return]
