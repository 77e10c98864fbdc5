"""The GPU back end's `Driver`, on the host: g++ compiles the real kernel source against hardware.h."""

import collections
import contextlib
import ctypes
import hashlib
import itertools
import os
import re
import subprocess
import tempfile
import threading
import time
from functools import cache, partial
from pathlib import Path

import numpy as np

from faltung._core import disk_cache
from faltung._gpu import source
from faltung._gpu.driver import Limits
from twin import memory

HERE = Path(__file__).parent
_FLAGS = [
    *("-std=c++20", "-march=native", "-w", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off"),
    *("-shared", "-fPIC", "-fno-gnu-unique", "-fno-semantic-interposition", "-Wl,-Bsymbolic"),
    "-U_FORTIFY_SOURCE",  # it forbids longjmp between stacks
]
# Most kernels run for milliseconds, so compiling is what takes the time. Libraries come with the scheduler.
_QUICK_BUILD = [
    *("-Og", "-nostdlib", "-pipe", "-fno-exceptions", "-fno-asynchronous-unwind-tables"),
    *("-fvisibility-inlines-hidden", "--param=ggc-min-heapsize=1000000", "-fno-use-linker-plugin"),
    *("-fno-dce", "-fno-dse", "-fno-cprop-registers", "-fno-forward-propagate", "-fno-shrink-wrap"),
    *("-fno-reorder-blocks", "-fno-guess-branch-probability", "-fno-ipa-pure-const"),
]
_CHECKS = ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
_KERNEL_NAME = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\s*\(", re.DOTALL)

# An H100's, so that the planner chooses as it would there.
H100 = Limits("host twin", 90, 132, 2048, 232448, 233472, 1.98e9, 3.35e12, 2)
T4 = Limits("T4", 75, 40, 1024, 65536, 65536, 1.59e9, 3.2e11, 32)
# One for each architecture from Turing to Hopper, from NVIDIA's data sheets.
CARDS = (
    T4,
    Limits("A100", 80, 108, 2048, 166912, 167936, 1.41e9, 1.555e12, 2),
    Limits("RTX 3090", 86, 82, 1536, 101376, 102400, 1.695e9, 9.36e11, 64),
    Limits("L4", 89, 58, 1536, 101376, 102400, 2.04e9, 3e11, 64),
    H100,
)
_ATTRIBUTES = {
    "MaxThreadsPerBlock": 1024,
    "MaxBlocksPerMultiprocessor": 32,
    "MaxSharedMemoryPerBlock": 49152,
    "TotalConstantMemory": 65536,
    "MemoryClockRate": 2619000,
    "GlobalMemoryBusWidth": 5120,
    "L2CacheSize": 65536,  # small, since timings overflow it before every launch
    **dict(zip(["MaxBlockDimX", "MaxBlockDimY", "MaxBlockDimZ"], [1024, 1024, 64], strict=True)),
    **dict(zip(["MaxGridDimX", "MaxGridDimY", "MaxGridDimZ"], [2**31 - 1, 65535, 65535], strict=True)),
}

_one_launch_at_a_time = threading.Lock()


class KernelFault(RuntimeError):
    pass


def _included(text, folders, seen):
    """The text of every file that `text` includes, directly or not."""
    found = ""
    for name in re.findall(r'#include "(.+)"', text):
        if name not in seen:
            seen.add(name)
            own = next(folder / name for folder in folders if (folder / name).exists()).read_text()
            found += own + _included(own, folders, seen)
    return found


def _build(text, flags, folders, mode=ctypes.RTLD_LOCAL):
    contents = _included(text, folders, set())
    library = disk_cache.folder() / "twin" / hashlib.sha256(f"{flags}{contents}{text}".encode()).hexdigest()
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(dir=library.parent)
        os.close(handle)
        command = ["g++", *flags, *(f"-I{folder}" for folder in folders), "-x", "c++", "-", "-o", draft]
        compiler = subprocess.run(command, input=text, text=True, capture_output=True)
        if compiler.returncode:
            raise SyntaxError(f"{text}\n{compiler.stderr[:6000]}")
        os.replace(draft, library)
    return ctypes.CDLL(str(library), mode)


@cache
def _scheduler():
    flags = [*_FLAGS, "-O2", "-Wl,--no-as-needed"]
    library = _build((HERE / "scheduler.cpp").read_text(), flags, [HERE], ctypes.RTLD_GLOBAL)
    library.launch.restype = ctypes.c_char_p
    return library


def _aligned_bytes(argument):
    raw = (np.int64(argument) if isinstance(argument, int) else argument).tobytes()
    copy = np.empty(len(raw), np.uint8)
    copy[:] = np.frombuffer(raw, np.uint8)
    return copy


def _dimensions(sizes):
    return (ctypes.c_uint * 3)(*sizes, *[1] * (3 - len(sizes)))


class _Recording(list):
    """In place of a stream, it keeps the work for later."""


def _submit(stream, work):
    stream.append(work) if isinstance(stream, _Recording) else work()


class Module:
    def __init__(self, library, limits, orders):
        """`library()` compiles it. Many kernels are never launched, and compiling is most of the time."""
        self._library, self._limits, self._orders = library, limits, orders

    def launcher(self, name, shared_bytes):
        assert shared_bytes <= self._limits.shared_per_block

        def launch(grid, block, arguments, stream):
            entry = getattr(self._library(), f"call_{name}")
            assert 0 < grid[0] < 2**31 and all(0 < n < 2**16 for n in grid[1:]) and np.prod(block) <= 1024
            values = [_aligned_bytes(argument) for argument in arguments]
            assert sum(value.size for value in values) <= 4096
            _submit(stream, partial(run, entry, grid, block, values))

        def run(entry, grid, block, values):
            pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            sizes = (ctypes.c_ulong * len(values))(*(value.size for value in values))
            with _one_launch_at_a_time:
                fault = _scheduler().launch(
                    entry, _dimensions(grid), _dimensions(block), ctypes.c_size_t(shared_bytes),
                    pointers, sizes, len(values), next(self._orders),
                )  # fmt: skip
            if fault:
                raise KernelFault(f"{name}: {fault.decode()}")

        return launch

    def prepared(self, name, shared_bytes, grid, block, arguments):
        launch = self.launcher(name, shared_bytes)

        def queue(stream, *values):
            assert len(values) == sum(argument is ... for argument in arguments)
            given = iter(values)
            launch(
                grid, block, [next(given) if argument is ... else argument for argument in arguments], stream
            )

        return queue

    def resident_blocks(self, name, threads, shared_bytes):
        return 1

    def symbol(self, name):
        return ctypes.addressof(ctypes.c_char.in_dll(self._library(), name))


class Driver:
    index = 0
    own_stream = 0

    def __init__(self, limits=H100, folder=source.FOLDER, orders=(False, True, True)):
        """Launches take `orders` in turn: whether the first block runs its threads backwards."""
        self._orders = itertools.cycle(orders)
        self.limits, self._folder = limits, folder
        self.attributes, self.versions, self.arrays = dict(_ATTRIBUTES), {}, memory.Adapter()
        self._streams, self._downloads = itertools.count(1), collections.defaultdict(list)

    def load(self, text):
        _scheduler()  # kernels link against it
        included = re.findall(r'#include "(.+)"', text)
        own_code = text + "".join((self._folder / name).read_text() for name in included)
        calls = "".join(
            f'extern "C" void call_{name}() {{ twin::call({name}); }}\n'
            for name in _KERNEL_NAME.findall(own_code)
        )
        # Static shared arrays have no guard page.
        flags = _FLAGS + _QUICK_BUILD + _CHECKS + ["-fsanitize=bounds"] * ("__shared__" in text)
        build = partial(_build, f'#include "hardware.h"\n{text}\n{calls}', flags, [HERE, self._folder])
        return Module(cache(build), self.limits, self._orders)

    def allocate(self, size):
        return memory.scratch(size)

    def write(self, address, values, stream):
        ctypes.memmove(address, values.ctypes.data, values.nbytes)

    def copy(self, target, source, size, stream):
        ctypes.memmove(target, source, size)

    def clear(self, address, size, stream):
        _submit(stream, partial(ctypes.memset, address, 0, size))

    def graph_of(self, queue):
        return self._recorded(queue)

    def _recorded(self, queue):
        queue(recording := _Recording())
        return lambda stream: [_submit(stream, work) for work in recording]

    def conditional(self, queue):
        def queue_or_record(stream, address):
            if isinstance(stream, _Recording):
                replay = self._recorded(queue)
                stream.append(lambda: ctypes.c_uint32.from_address(address).value and replay(0))
            else:
                queue(stream)

        return queue_or_record

    def read(self, address, values, stream):
        """The copy happens as late as it may."""
        self._downloads[stream].append((values, ctypes.string_at(address, values.nbytes)))

    def synchronize(self, stream=None):
        for values, raw in self._downloads.pop(stream, ()):
            ctypes.memmove(values.ctypes.data, raw, len(raw))

    def new_stream(self):
        return next(self._streams)

    def using(self, stream):
        return contextlib.nullcontext()

    def pinned(self, size):
        return memory.guarded(size)

    def record_event(self, stream):
        return time.perf_counter()

    def seconds_between(self, first, second):
        return second - first
