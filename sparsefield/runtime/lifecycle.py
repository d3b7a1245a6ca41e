"""`init`, `reset` and `sync`."""

from __future__ import annotations

import operator
import os
from typing import Any

from sparsefield.callers import warn
from sparsefield.dtypes import DataType, as_dtype, f32, f64, i32, i64
from sparsefield.platform import INSTRUCTION_SETS, available_cores, missing_features
from sparsefield.routines.threads import THREAD_LIMIT
from sparsefield.runtime import profiler
from sparsefield.runtime.backend import backend_for, backends, is_on_another_device, launching, living
from sparsefield.runtime.environment import option
from sparsefield.runtime.kernel import kernels
from sparsefield.runtime.repeats import repeats
from sparsefield.settings import SWITCHES, Settings, install

_MODES = ("raise", "zero", "unchecked")
_OTHER_GPUS = ("vulkan", "metal", "opengl", "gles", "dx11", "dx12", "amdgpu")
_MEANINGS = {"cuda": "cuda", "gpu": "gpu"} | dict.fromkeys(("cpu", "x64", "x86_64", "arm64"), "cpu")
_MEANINGS |= dict.fromkeys(_OTHER_GPUS, "gpu")
_IGNORED = frozenset(
    """
    ad_stack_size allow_nv_shader_extension auto_mesh_local_default_occupacy cache_loop_invariant_global_vars
    cfg_optimization check_out_of_bound cpu_block_dim_adaptive cuda_stack_limit default_cpu_block_dim
    default_gpu_block_dim default_up demote_dense_struct_fors demote_no_access_mesh_fors detect_read_only
    experimental_auto_mesh_local flatten_if force_scalarize_matrix gdb_trigger gpu_max_reg half2_vectorization
    log_level lower_access make_block_local make_cpu_multithreading_loop make_mesh_block_local
    make_thread_local max_block_dim mesh_localize_all_attr_mappings mesh_localize_from_end_mapping
    mesh_localize_to_end_mapping move_loop_invariant_outside_if num_compile_threads
    offline_cache_cleaning_factor offline_cache_cleaning_policy offline_cache_max_size_of_files opt_level
    optimize_mesh_reordered_mapping print_accessor_ir print_full_traceback print_ir print_ir_dbg_info
    print_kernel_amdgcn print_kernel_asm print_kernel_llvm_ir print_kernel_llvm_ir_optimized
    print_preprocessed_ir print_struct_llvm_ir quant_opt_atomic_demotion quant_opt_store_fusion
    real_matrix_scalarize require_version saturating_grid_dim short_circuit_operators
    simplify_after_lower_access simplify_before_lower_access timeline unrolling_limit use_llvm verbose
    verbose_kernel_launches vk_api_version
    """.split()
)


def _choose_arch(arch: Any, enable_fallback: bool) -> str:
    """The first of the wanted targets that works here."""
    wanted = ["cpu"] if arch is None else list(arch) if isinstance(arch, list | tuple) else [arch]
    if not wanted or not all(isinstance(name, str) and name in _MEANINGS for name in wanted):
        raise ValueError(f"arch (or SPARSEFIELD_ARCH) must be sf.cpu, sf.cuda or sf.gpu, not {arch!r}")
    if wanted[0] in _OTHER_GPUS:
        notice = f"there is no {wanted[0]} back end; it means sf.gpu: CUDA if there is a device, else the CPU"
        warn(notice, UserWarning)
    wanted = [_MEANINGS[name] for name in wanted]
    if wanted[0] == "cpu":
        return "cpu"
    if is_on_another_device():
        try:
            reset()
        finally:
            del backends["cuda"]
    try:
        backend_for("cuda")
    except RuntimeError as problem:
        if not enable_fallback and "cpu" not in wanted:
            raise
        if set(wanted) == {"cuda"}:
            warn(f"{problem}; running on the CPU", RuntimeWarning)
        return "cpu"
    return "cuda"


def _default_threads() -> int:
    return min(available_cores(), THREAD_LIMIT)


def _default_type(given: Any, usual: DataType, spelling: type) -> DataType:
    return usual if given is None or given is spelling else as_dtype(given)


def _check_instruction_set(name: str) -> None:
    if name == "native":
        return
    subject = "instruction_set (or SPARSEFIELD_INSTRUCTION_SET)"
    if name not in INSTRUCTION_SETS:
        raise ValueError(f"{subject} must be one of {('native', *INSTRUCTION_SETS)}, not {name!r}")
    if missing := missing_features(name):
        usable = ("native", *(other for other in INSTRUCTION_SETS if not missing_features(other)))
        raise ValueError(
            f"{subject} is {name!r}, but this processor lacks {', '.join(missing)}; use one of {usable}"
        )


def _validate(settings: Settings, others: dict[str, Any]) -> None:
    if unknown := sorted(set(others) - _IGNORED):
        raise TypeError(f"init() got unknown options {unknown}")
    if settings.default_fp not in (f32, f64) or settings.default_ip not in (i32, i64):
        raise ValueError("default_fp must be f32 or f64, and default_ip i32 or i64")
    if settings.out_of_bounds not in _MODES:
        raise ValueError(f"out_of_bounds must be one of {_MODES}, not {settings.out_of_bounds!r}")
    if not 1 <= settings.threads <= THREAD_LIMIT:
        raise ValueError(f"cpu_max_num_threads must be 1 to {THREAD_LIMIT}, not {settings.threads}")
    if unknown := sorted(set(settings.disabled_passes) - set(SWITCHES)):
        raise ValueError(f"there are no passes {unknown}; there are {', '.join(SWITCHES)}")
    if settings.device_memory_GB <= 0 or not 0 <= settings.device_memory_fraction <= 1:
        raise ValueError("device_memory_GB must be positive, and device_memory_fraction between 0 and 1")
    _check_instruction_set(settings.instruction_set)
    if others:
        warn(f"init() ignores Taichi's options {sorted(others)}", UserWarning)


def init(
    arch: Any = None,
    default_fp: Any = None,
    default_ip: Any = None,
    *,
    debug: bool | None = None,
    trap_nan: bool | None = None,
    fast_math: bool | None = None,
    cpu_max_num_threads: int | None = None,
    offline_cache: bool | None = None,
    offline_cache_file_path: str | os.PathLike[str] | None = None,
    advanced_optimization: bool | None = None,
    disabled_passes: Any = (),
    instruction_set: str | None = None,
    out_of_bounds: str | None = None,
    kernel_profiler: bool | None = None,
    random_seed: int | None = None,
    device_memory_GB: float | None = None,
    device_memory_fraction: float | None = None,
    enable_fallback: bool = True,
    **others: Any,
) -> None:
    """Choose the target and the options. Fields made before are destroyed, and kernels compile afresh.

    An option that is left out is taken from `SPARSEFIELD_` and its name in capitals, if that variable is
    set. `SPARSEFIELD_ARCH` wins even over an `arch` that is given.
    """
    passes, usual = [disabled_passes] if isinstance(disabled_passes, str) else disabled_passes, Settings()
    folder = option("offline_cache_file_path", offline_cache_file_path)

    def chosen(convert: Any, **given: Any) -> dict[str, Any]:
        return {name: convert(option(name, value, getattr(usual, name))) for name, value in given.items()}

    settings = Settings(
        default_fp=_default_type(option("default_fp", default_fp), f32, float),
        default_ip=_default_type(option("default_ip", default_ip), i32, int),
        threads=operator.index(option("cpu_max_num_threads", cpu_max_num_threads, _default_threads())),
        cache_path=os.path.abspath(os.path.expanduser(folder)) if folder else None,
        disabled_passes=tuple(sorted(passes)),
        **chosen(bool, debug=debug, trap_nan=trap_nan, fast_math=fast_math, offline_cache=offline_cache),
        **chosen(bool, advanced_optimization=advanced_optimization, kernel_profiler=kernel_profiler),
        **chosen(str, instruction_set=instruction_set, out_of_bounds=out_of_bounds),
        **chosen(operator.index, random_seed=random_seed),
        **chosen(float, device_memory_GB=device_memory_GB, device_memory_fraction=device_memory_fraction),
    )
    _validate(settings, others)
    _restart(settings._replace(arch=_choose_arch(option("arch", None, arch), enable_fallback)))


def _restart(settings: Settings) -> None:
    with launching:
        try:
            sync()
        finally:
            for tree in list(living):
                tree.destroy()
            for kernel in list(kernels):
                kernel.forget()
            repeats.forget()
            for backend in backends.values():
                backend.restart()
            profiler.clear_kernel_profiler_info()
            install(settings)


def reset() -> None:
    """Destroy every field, and go back to the default options."""
    _restart(Settings(threads=_default_threads()))


def sync() -> None:
    """Wait for the device, print its lines and raise its fault. Kernels on the CPU have finished already."""
    if "cuda" in backends:
        backends["cuda"].wait()
