"""From an emitter to the address of machine code, by way of the disk cache."""

import ctypes
import hashlib
import inspect
import os
import threading
from collections.abc import Callable, Hashable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import llvmlite.binding as llvm

from faltung._core import axis, disk_cache, dtypes, expression, guard, problem, stage
from faltung._core.threads import check_cancelled
from faltung._cpu.builder import Code

# Writes one routine into the `Code` it gets first. Its other arguments are the compile-time choices.
Emitter: TypeAlias = Callable[..., None]


class Processor(NamedTuple):
    triple: str
    name: str
    features: str

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0].replace("arm64", "aarch64")

    @property
    def vector_bytes(self) -> int:
        features = f"{self.features},"
        return 64 if "+avx512f," in features else 32 if "+avx," in features else 16

    @property
    def registers(self) -> int:
        return 16 if self.triple.startswith("x86") and self.vector_bytes < 64 else 32

    @property
    def register_class(self) -> str:
        """Inline assembly's letter for a vector register, where it is known."""
        return {"x86_64": "v", "aarch64": "w"}.get(self.architecture, "")

    def machine(self, level: int = 2) -> Any:
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.name, self.features, opt=level, jit=True)


# Held across `fork`, so that a child never inherits LLVM in the middle of a change.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

_addresses: dict[Hashable, int] = {}
_unoptimized: set[Emitter] = set()
_unlinked: dict[str, Callable[[], None]] = {}


@cache
def host() -> Processor:
    with _lock:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features().flatten()
        return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def unoptimized(emit: Emitter) -> Emitter:
    """Marks an emitter whose routine has no hot loop. It then compiles several times as fast."""
    _unoptimized.add(emit)
    return emit


def link_when_named(symbol: str, link: Callable[[], None]) -> None:
    """Has `link` called before the first routine that uses the symbol is loaded."""
    _unlinked[symbol] = link


def routine(emit: Emitter, *choices: Hashable) -> int:
    """The address of `emit(code, *choices)`, compiled for this machine. A choice's `repr` identifies it."""
    if (emit, choices) not in _addresses:
        with _lock:
            _addresses[emit, choices] = _addresses.get((emit, choices)) or _load(emit, choices)
    return _addresses[emit, choices]


def call(entry: int, *arguments: int) -> int:
    """Runs the routine at this address, without the GIL."""
    check_cancelled()
    return _callable(entry, len(arguments))(*arguments)


@cache
def _callable(entry: int, count: int) -> Callable[..., int]:
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * count)(entry)


def optimized(processor: Processor, name: str, emit: Emitter, *choices: Hashable) -> Any:
    """The routine as an LLVM module. Emitters vectorise and unroll for themselves, so few passes will do."""
    code = Code(name, processor.vector_bytes, processor.registers, processor.register_class)
    emit(code, *choices)
    machine = _machine(processor, 2)
    module = llvm.parse_assembly(str(code), llvm.create_context())
    module.triple, module.data_layout = processor.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    for function in code.cold:  # only now, since the passes would skip it too
        for attribute in "noinline", "optnone":
            module.get_function(function.name).add_function_attribute(attribute)
    return module


def _load(emit: Emitter, choices: tuple[Hashable, ...]) -> int:
    sources = _digest(Path(inspect.getfile(emit)).parent)
    key = repr((emit.__module__, emit.__name__, choices, sources, host(), llvm.llvm_version_info))
    name = f"{emit.__name__}_{hashlib.sha256(key.encode()).hexdigest()[:16]}"

    def build() -> bytes:
        machine = _machine(host(), 0 if emit in _unoptimized else 2)
        return machine.emit_object(optimized(host(), name, emit, *choices))

    code, engine = disk_cache.fetch("cpu", key, build), _engine()
    for symbol in [each for each in _unlinked if each.encode() in code]:
        _unlinked.pop(symbol)()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(name)


@cache
def _digest(folder: Path) -> str:
    """Stands for all the source that an emitter in `folder` may draw on."""
    home = Path(__file__).parent
    folders = {home, folder, *(each for each in folder.parents if each.is_relative_to(home))}
    files = {file for each in folders for file in each.glob("*.py")}
    files |= {Path(inspect.getfile(module)) for module in (axis, dtypes, expression, guard, problem, stage)}
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


@cache
def _machine(processor: Processor, level: int) -> Any:
    """Each new one spends some milliseconds on its tables."""
    return processor.machine(level)


@cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly("", llvm.create_context()), host().machine())
