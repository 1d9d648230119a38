"""Compile LLVM IR for this machine with llvmlite, and load the result."""

from __future__ import annotations

import ctypes
import hashlib
import itertools
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from archfit._util.cache import CacheEntry, source_digest
from archfit.errors import NotSimulatedError
from archfit.executor.runtime import host

ENTRY = "archfit_entry"
KERNEL = "archfit_kernel"

_FOLDER = Path(__file__).parent
_LIBRARY = "runtime"
_numbers = itertools.count()
# LLVM's context and JIT are shared, and are used by one thread at a time.
lock = threading.RLock()


class Signature(NamedTuple):
    result: str
    parameters: tuple[str, ...]


class Library(NamedTuple):
    """The entry points of the runtime."""

    worker_size: Any
    run_worker: Any
    keep_alive: object


@cache
def identity() -> tuple[str, ...]:
    """Return a cache key for everything besides a kernel that decides its machine code."""
    bitcode = b"".join(_bitcode(name) for name in ("library", "inline"))
    processor = (llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    own = (source_digest("executor"), hashlib.sha256(bitcode).hexdigest())
    return (*own, llvmlite.__version__, *processor)


@cache
def signatures() -> dict[str, Signature]:
    """Return the type of each of the runtime's functions, so that calls need not repeat them."""
    found = {}
    for name in ("library", "inline"):
        module = llvm.parse_bitcode(_bitcode(name))
        for function in module.functions:
            result = next(iter(function.global_value_type.elements))
            parameters = tuple(str(argument.type) for argument in function.arguments)
            found[function.name] = Signature(str(result), parameters)
    return found


def compile_kernel(ir: str, *, is_large: bool) -> bytes:
    """Return the object code of a translated kernel.

    A large one is hardly optimised, since that would take longer than most launches.
    """
    context = llvm.create_context()
    with _refusing():
        module = _for_this_machine(llvm.parse_assembly(ir, context))
        module.link_in(_for_this_machine(llvm.parse_bitcode(_bitcode("inline"), context)))
        module.verify()
    for function in module.functions:
        if not function.is_declaration and function.name != ENTRY:
            function.linkage = llvm.Linkage.internal
    if not is_large:
        return _optimised(module, 2)
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    machine = _machine(0)
    passes.run(module, _pass_builder(machine, 1))
    return bytes(machine.emit_object(module))


def inlined(module: Any) -> str:
    """Return a module as text, with its alwaysinline functions inlined and every value named."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_instruction_namer_pass()
    passes.run(module, _pass_builder(_machine(0), 1))
    return str(module)


def target_data() -> Any:
    return _machine(0).target_data


def load(code: bytes, symbols: Iterable[str]) -> Mapping[str, int]:
    """Load object code, and return its symbols. It is unloaded when the result is dropped."""
    library()
    builder = llvm.JITLibraryBuilder().add_object_img(code)
    builder.add_jit_library(_LIBRARY).add_current_process()
    for symbol in symbols:
        builder.export_symbol(symbol)
    with _refusing():
        loaded: Mapping[str, int] = builder.link(_engine(), f"kernel{next(_numbers)}")
    return loaded


@cache
def library() -> Library:
    """Load the runtime, compiling it for this machine the first time."""
    entry = CacheEntry("launches", _LIBRARY, identity())
    code = entry.load()
    if code is None:
        module = _for_this_machine(llvm.parse_bitcode(_bitcode("library")))
        module.link_in(_for_this_machine(llvm.parse_assembly(host.stack_switching())))
        entry.save(code := _optimised(module, 2))
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    loaded = (
        builder.export_symbol("worker_size").export_symbol("run_worker").link(_engine(), _LIBRARY)
    )
    word = ctypes.c_uint64
    return Library(
        ctypes.CFUNCTYPE(word, word)(loaded["worker_size"]),
        ctypes.CFUNCTYPE(word, word, word, word, word)(loaded["run_worker"]),
        loaded,
    )


def _pass_builder(machine: Any, level: int) -> Any:
    options = llvm.create_pipeline_tuning_options(speed_level=level)
    options.loop_vectorization = True
    return llvm.create_pass_builder(machine, options)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        reason = " ".join(str(error).split())[:300]
        raise NotSimulatedError(
            f"This kernel could not be translated: {reason}", "Please report it."
        ) from error


def _bitcode(name: str) -> bytes:
    return (_FOLDER / f"{name}.bc").read_bytes()


@cache
def _machine(level: int) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        opt=level,
        reloc="pic",
        codemodel="small",
    )


@cache
def _engine() -> Any:
    _machine(0)
    for name in host.LIBRARIES:
        llvm.load_library_permanently(name)
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def _for_this_machine(module: Any) -> Any:
    machine = _machine(0)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return module


def _optimised(module: Any, level: int) -> bytes:
    machine = _machine(level)
    builder = _pass_builder(machine, level)
    builder.getModulePassManager().run(module, builder)
    return bytes(machine.emit_object(module))
