"""The CUDA target: PTX with one kernel for each serial part and each parallel loop.

A kernel takes the frame's address in device memory, and the launch's words by value as far as they fit.
A parallel loop strides by the size of the grid, so any number of blocks gives the same result. Nothing here
needs a device.
"""

from __future__ import annotations

import re
from functools import cache, reduce

import llvmlite.binding as llvm

from sparsefield import libdevice
from sparsefield.dtypes import DataType, i64
from sparsefield.errors import CompileError
from sparsefield.numba_ext.codegen import memory, scalars
from sparsefield.numba_ext.codegen.cpu import optimised
from sparsefield.numba_ext.codegen.module import Text, type_of
from sparsefield.numba_ext.codegen.tasks import Plan, TaskLowering
from sparsefield.numba_ext.ir.statements import Statement
from sparsefield.routines import faults
from sparsefield.routines.device_limits import BLOCK, MOST_WORDS, STRIDE_SHIFT, WARP
from sparsefield.tracing.program import LAUNCH, SITE_BASE

# The oldest architecture that schedules a warp's threads independently and that CUDA 13 still supports.
# The driver compiles the PTX for whichever device it has.
ARCHITECTURE = "sm_75"
# Lines of LLVM in one kernel. The eight activations of a 3-D scatter fit.
_MOST_INLINED = 16_000
_SHARED = "ptr addrspace(3)"
_ORDERED_UPDATE = re.compile(
    r'^.* atomicrmw .* (syncscope\("device"\)) (acquire|release|acq_rel|seq_cst)\b.*$', re.M
)


@cache
def _machine() -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(ARCHITECTURE, "+ptx73", opt=3)


@cache
def _libdevice() -> bytes:
    try:
        return libdevice.find().read_bytes()
    except RuntimeError as error:
        raise CompileError(str(error)) from None


def _link_libdevice(module: llvm.ModuleRef) -> None:
    if any(function.name.startswith("__nv_") for function in module.functions):
        library = llvm.parse_bitcode(_libdevice())
        library.triple, library.data_layout = module.triple, module.data_layout
        module.link_in(library)
        for function in module.functions:
            if not function.is_declaration and not function.name.startswith("stage"):
                function.linkage = "internal"


def _fenced(update: re.Match[str]) -> str:
    """LLVM's PTX back end drops the ordering of an atomic update, so fences have to supply it."""
    scope, ordering = update.groups()
    before = [f"fence {scope} {ordering}"] * (ordering != "acquire")
    after = [f"fence {scope} acquire"] * (ordering != "release")
    return "\n".join([*before, update[0].replace(f"{scope} {ordering}", f"{scope} monotonic"), *after])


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


def _barrier(text: Text) -> None:
    # LLVM 20's name for it, which later versions translate as they parse.
    text.call("llvm.nvvm.barrier0", "void")


def _without_calls(text: str) -> str:
    """Inline the runtime's cold routines too, if that leaves the module small.

    `ptxas` gives a kernel with any call in its module about twice the registers for what is live across
    calls, those in its own divisions included.
    """
    bodies = dict(re.findall(r"^define [^@]*(@[\w.]+)(.*?)^\}", text, re.M | re.S))

    @cache
    def lines(name: str) -> int:
        callees = re.findall(r" call [^@\n]*(@[\w.]+)", bodies[name])
        return bodies[name].count("\n") + sum(lines(callee) for callee in callees if callee in bodies)

    is_small = all(lines(name) <= _MOST_INLINED for name in bodies)
    return text.replace(f"nounwind {faults.record.manner}", "nounwind alwaysinline") if is_small else text


class _DeviceLowering(TaskLowering):
    def site(self, subject: int) -> str:
        return str(self.target.sum_in_place(self, self.word(SITE_BASE), subject))


class PtxTarget:
    arch, pointer, scope = "cuda", "ptr addrspace(1)", 'syncscope("device")'
    keeping_registers = ""

    def __init__(self, words: int) -> None:
        self.words = f"[{min(words, MOST_WORDS)} x i64]"

    def vector_bits(self) -> int:
        return 0

    def marks_nan(self) -> bool:
        return False

    def has_fma(self) -> bool:
        return True

    def parameter(self, text: TaskLowering, word: int, dtype: DataType) -> str:
        if word >= MOST_WORDS:
            return memory.read(text, dtype, text.frame_word(word))
        value = text.put(f"extractvalue {self.words} %words, {word}")
        if word == LAUNCH:
            # Zero, except where a graph is replayed. See `runtime.graphs`.
            value = text.put(f"add i64 {value}, {memory.read(text, i64, text.frame_word(word))}")
        bits = value if dtype.bits == 64 else text.put(f"trunc i64 {value} to i{dtype.bits}")
        return text.put(f"bitcast i{dtype.bits} {bits} to {type_of(dtype)}")

    def sum_in_place(self, text: Text, word: str, number: int) -> str:
        """LLVM would hoist a plain sum out of its loop, into two registers for each check."""
        return text.put(f'call i64 asm sideeffect "add.s64 $0, $1, {number};", "=l,l"(i64 {word})')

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
        text = _DeviceLowering(plan, name)
        if body[0].code == "parallel":
            (begin, end), (thread, threads) = map(text.use, body[0].args[:2]), self.thread(text)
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

    def zero(self, text: TaskLowering, statement: Statement, address: str, size: str) -> None:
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

    def in_warp(self, text: TaskLowering, statement: Statement, lanes: str = "", *given: str) -> str:
        """See `routines.warps`."""
        match statement.word:
            case "arrived":
                return text.call("llvm.nvvm.activemask", "i32")
            case "lane":
                return text.call("llvm.nvvm.read.ptx.sreg.laneid", "i32")
            case "alike":
                return text.call("llvm.nvvm.match.any.sync.i64", "i32", ("i32", lanes), ("i64", given[0]))
            case "any":
                return text.call("llvm.nvvm.vote.any.sync", "i1", ("i32", lanes), ("i1", given[0]))
            case "shuffle":
                return _shuffle(text, "idx", lanes, statement.result.dtype, given[1], given[0])
        text.call("llvm.nvvm.bar.warp.sync", "void", ("i32", lanes))
        return lanes

    def claim(self, text: TaskLowering, statement: Statement, address: str) -> str:
        """The lowest of the lanes that claim from one counter adds for them all.

        With a count as its attribute, each lane gets that many places, interleaved with the other lanes'.
        The result then has the stride between them in its top bits.
        """
        active = text.call("llvm.nvvm.activemask", "i32")
        peers = text.call("llvm.nvvm.match.any.sync.i64", "i32", ("i32", active), ("i64", address))
        below = text.put(f"and i32 {peers}, {text.call('llvm.nvvm.read.ptx.sreg.lanemask.lt', 'i32')}")
        rank, count = (
            text.put(f"zext i32 {text.call('llvm.ctpop.i32', 'i32', ('i32', x))} to i64")
            for x in (below, peers)
        )
        total = text.put(f"mul i64 {count}, {statement.number or 1}")
        place = f"{self.pointer} " + text.put(f"inttoptr i64 {address} to {self.pointer}")
        first = text.guarded(
            text.put(f"icmp eq i32 {below}, 0"), "i64", lambda: memory.update(text, "add", i64, place, total)
        )
        leader = text.call("llvm.cttz.i32", "i32", ("i32", peers), ("i1", "true"))
        own = text.put(f"add i64 {_shuffle(text, 'idx', peers, i64, first, leader)}, {rank}")
        stride = text.put(f"shl i64 {count}, {STRIDE_SHIFT}") if statement.number else "0"
        return str(text.put(f"or i64 {own}, {stride}"))

    def across_block(self, text: TaskLowering, statement: Statement, value: str, neutral: str) -> str:
        """The block's total in its first thread, and the neutral element in the others. All arrive here."""
        dtype, kind = statement.result.dtype, type_of(statement.result.dtype)

        def combined(a: str, b: str) -> str:
            return scalars.arithmetic(text, statement.word, dtype, [a, b])

        def total_of(warp: int | str) -> str:
            return f"{_SHARED} " + str(text.put(f"getelementptr i64, {_SHARED} @totals, i64 {warp}"))

        declaration = f"@totals = internal addrspace(3) global [{BLOCK // WARP} x i64] undef, align 8"
        text.module.declarations["totals"] = declaration
        for distance in (16, 8, 4, 2, 1):
            value = combined(value, _shuffle(text, "down", "-1", dtype, value, str(distance)))
        thread = _register(text, "tid.x")
        own = total_of(text.put(f"udiv i64 {thread}, {WARP}"))
        leads_warp = text.put(f"icmp eq i64 {_register(text, 'laneid')}, 0")
        text.guarded(leads_warp, "", lambda: memory.write(text, dtype, own, value))
        _barrier(text)
        total = reduce(combined, [memory.read(text, dtype, total_of(warp)) for warp in range(BLOCK // WARP)])
        # The next reduction reuses the shared memory.
        _barrier(text)
        is_first = text.put(f"icmp eq i64 {thread}, 0")
        return str(text.put(f"select i1 {is_first}, {kind} {total}, {kind} {neutral}"))

    def optimise(self, text: str, is_routine: bool = True) -> llvm.ModuleRef:
        text = _without_calls(_ORDERED_UPDATE.sub(_fenced, text))
        return optimised(text, _machine(), is_routine, _link_libdevice)

    def assembly(self, module: llvm.ModuleRef) -> str:
        return str(_machine().emit_assembly(module))

    def emit(self, module: llvm.ModuleRef) -> bytes:
        return self.assembly(module).encode()
