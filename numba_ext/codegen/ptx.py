"""The CUDA target: PTX with one kernel for each serial part and each parallel loop.

A kernel takes the frame's address in device memory, and the launch's words by value. A parallel loop
strides by the size of the grid, so any grid gives the same result. Nothing here needs a device.
"""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from sparsefield.dtypes import DataType, i64
from sparsefield.errors import CompileError
from sparsefield.numba_ext.codegen import memory, scalars
from sparsefield.numba_ext.codegen.cpu import optimised
from sparsefield.numba_ext.codegen.module import Text, type_of
from sparsefield.numba_ext.codegen.tasks import Plan, TaskLowering
from sparsefield.numba_ext.ir.statements import Statement

# The oldest architecture that schedules a warp's threads independently and that CUDA 13 still supports.
# The driver compiles the PTX for whichever device it has.
ARCHITECTURE = "sm_75"


@cache
def _machine() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(ARCHITECTURE, "+ptx73", opt=3)


@cache
def _libdevice() -> bytes:
    from cuda.pathfinder import find_bitcode_lib

    return Path(find_bitcode_lib("device")).read_bytes()


def _link_libdevice(module: Any) -> None:
    if any(function.name.startswith("__nv_") for function in module.functions):
        library = llvm.parse_bitcode(_libdevice())
        library.triple, library.data_layout = module.triple, module.data_layout
        module.link_in(library)
        for function in module.functions:
            if not function.is_declaration and not function.name.startswith("stage"):
                function.linkage = "internal"


def _register(text: Text, name: str) -> str:
    return text.put(f"zext i32 {text.call(f'llvm.nvvm.read.ptx.sreg.{name}', 'i32')} to i64")


def _shuffle(text: Text, direction: str, mask: str, dtype: DataType, value: str, lane: str) -> str:
    """Another lane's value, moved 32 bits at a time."""
    kind, halves = type_of(dtype), f"<{dtype.bits // 32} x i32>"
    moved = text.put(f"bitcast {kind} {value} to {halves}")
    for half in range(dtype.bits // 32):
        part = text.put(f"extractelement {halves} {moved}, i32 {half}")
        part = text.call(
            f"llvm.nvvm.shfl.sync.{direction}.i32", "i32", *[("i32", x) for x in (mask, part, lane, "31")]
        )
        moved = text.put(f"insertelement {halves} {moved}, i32 {part}, i32 {half}")
    return text.put(f"bitcast {halves} {moved} to {kind}")


class PtxTarget:
    arch, pointer, scope = "cuda", "ptr addrspace(1)", 'syncscope("device")'

    def __init__(self, words: int) -> None:
        self.words = f"[{words} x i64]"

    def parameter(self, text: TaskLowering, word: int, dtype: DataType) -> str:
        value = text.put(f"extractvalue {self.words} %words, {word}")
        bits = value if dtype.bits == 64 else text.put(f"trunc i64 {value} to i{dtype.bits}")
        return text.put(f"bitcast i{dtype.bits} {bits} to {type_of(dtype)}")

    def thread(self, text: Text) -> tuple[str, str]:
        """This thread's number in the grid, and how many threads the grid has."""
        width = _register(text, "ntid.x")
        first = text.put(f"mul i64 {_register(text, 'ctaid.x')}, {width}")
        return text.put(f"add i64 {first}, {_register(text, 'tid.x')}"), text.put(
            f"mul i64 {_register(text, 'nctaid.x')}, {width}"
        )

    def close(self, text: TaskLowering, name: str) -> None:
        text.finish(f"ptx_kernel void @{name}(ptr %frame, {self.words} %words) nounwind")

    def entry_point(self, plan: Plan, name: str, body: list[Statement]) -> None:
        text = TaskLowering(plan, name)
        if body[0].code == "parallel":
            (begin, end), (thread, threads) = map(text.use, body[0].args), self.thread(text)
            text.share = {
                "begin": text.put(f"add i64 {begin}, {thread}"),
                "end": end,
                "step": threads,
                "worker": "0",
            }
            body = body[0].bodies[0]
        text.body(body)
        text.do("ret void")
        self.close(text, name)

    def math(self, text: Text, name: str, dtype: DataType, arguments: list[tuple[str, str]]) -> str:
        return text.call(f"__nv_{name}{'f' * (dtype.bits == 32)}", type_of(dtype), *arguments)

    def zero(self, text: Any, statement: Statement, address: str, size: str) -> None:
        """In the widest aligned steps. LLVM's own expansion of memset stores single bytes."""
        joined, after = text.put(f"or i64 {address}, {size}"), text.name("b")
        for width, kind in ((16, "<2 x i64>"), (4, "i32"), (1, "i8")):
            test, loop, narrower, done = text.name("b"), text.name("b"), text.name("b"), text.name()
            is_aligned = text.put(f"icmp eq i64 {text.put(f'and i64 {joined}, {width - 1}')}, 0")
            text.do(f"br i1 {is_aligned}, label %{test}, label %{narrower}")
            before = text.block
            text.begin(test)
            text.do(f"{done} = phi i64 [0, %{before}], [{done}.next, %{loop}]")
            text.do(f"br i1 {text.put(f'icmp ult i64 {done}, {size}')}, label %{loop}, label %{after}")
            text.begin(loop)
            place = text.put(f"inttoptr i64 {text.put(f'add i64 {address}, {done}')} to {self.pointer}")
            text.do(f"store volatile {kind} zeroinitializer, {self.pointer} {place}, align {width}")
            text.do(f"{done}.next = add i64 {done}, {width}")
            text.do(f"br label %{test}")
            text.begin(narrower)
        text.fall_into(after)

    def pause(self, text: Text, statement: Statement) -> None:
        text.call("llvm.nvvm.nanosleep", "void", ("i32", "100"))

    def claim(self, text: Any, statement: Statement, address: str) -> str:
        """The lowest of the lanes that claim from one counter adds for them all."""
        active = text.call("llvm.nvvm.activemask", "i32")
        peers = text.call("llvm.nvvm.match.any.sync.i64", "i32", ("i32", active), ("i64", address))
        below = text.put(f"and i32 {peers}, {text.call('llvm.nvvm.read.ptx.sreg.lanemask.lt', 'i32')}")
        rank, count = (
            text.put(f"zext i32 {text.call('llvm.ctpop.i32', 'i32', ('i32', x))} to i64")
            for x in (below, peers)
        )
        place = f"{self.pointer} " + text.put(f"inttoptr i64 {address} to {self.pointer}")
        first = text.guarded(
            text.put(f"icmp eq i32 {below}, 0"), "i64", lambda: memory.update(text, "add", i64, place, count)
        )
        leader = text.call("llvm.cttz.i32", "i32", ("i32", peers), ("i1", "true"))
        return text.put(f"add i64 {_shuffle(text, 'idx', peers, i64, first, leader)}, {rank}")  # type: ignore[no-any-return]

    def across_warp(self, text: Text, statement: Statement, value: str, neutral: str) -> str:
        """The warp's total in lane 0, and the neutral element in the others. Every lane arrives here."""
        dtype = statement.result.dtype
        for distance in (16, 8, 4, 2, 1):
            other = _shuffle(text, "down", "-1", dtype, value, str(distance))
            value = scalars.arithmetic(text, statement.attribute, dtype, [value, other])
        is_first = text.put(f"icmp eq i64 {_register(text, 'laneid')}, 0")
        return text.put(f"select i1 {is_first}, {type_of(dtype)} {value}, {type_of(dtype)} {neutral}")

    def optimise(self, text: str) -> Any:
        try:
            return optimised(text, _machine(), _link_libdevice)
        except ImportError as error:
            raise CompileError(
                "CUDA's math functions need libdevice; install the cuda12 or cuda13 extra"
            ) from error

    def assembly(self, module: Any) -> str:
        return str(_machine().emit_assembly(module))

    def emit(self, module: Any) -> bytes:
        return self.assembly(module).encode()
