"""Compiles every kind of kernel through CuPy, for each architecture from Turing to Hopper. Needs no GPU.

`make compile` installs CuPy and several releases of NVRTC, and runs this under each.
"""

import argparse
import ctypes
import random
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import ml_dtypes  # noqa: F401  (gives NumPy bfloat16)
from cupy.cuda import compiler, nvrtc
from gpu.every_kernel import sources
from twin.driver import CARDS

from faltung._gpu.cupy_driver import compile_for


def set_up(folder):
    """CuPy takes the NVRTC that the process has loaded, if there is one."""
    if folder:
        for name in ("libnvrtc-builtins.so.*", "libnvrtc.so.*"):
            ctypes.CDLL(str(max(folder.rglob(name))))
    # CuPy remembers this option for each GPU, and there may be none to ask for.
    options = compiler._get_arch_for_options_for_nvrtc
    compiler._get_arch_for_options_for_nvrtc = getattr(options, "__wrapped__", options)


def failure(job):
    name, architecture, text = job
    try:
        compile_for(architecture, text)
    except compiler.CompileException as error:
        return f"{name} does not compile for sm_{architecture}:\n{text}\n{error}"
    return None


def jobs(architectures, sample):
    by_name = defaultdict(list)
    for card in CARDS:
        if card.architecture in architectures:
            for text, name in sources(card).items():
                by_name[name].append((name, card.architecture, text))
    draw = random.Random(0).sample
    return [job for group in by_name.values() for job in draw(group, min(sample, len(group)))]


def main():
    known = [card.architecture for card in CARDS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nvrtc", type=Path, help="a folder that holds NVRTC; default: the one CuPy finds")
    parser.add_argument("--architectures", type=int, nargs="+", choices=known, default=known)
    parser.add_argument("--sample", type=int, default=sys.maxsize, help="at most so many of each kernel")
    arguments = parser.parse_args()

    set_up(arguments.nvrtc)
    wanted = jobs(arguments.architectures, arguments.sample)
    with ProcessPoolExecutor(initializer=set_up, initargs=[arguments.nvrtc]) as pool:
        failures = list(filter(None, pool.map(failure, wanted)))
    major, minor = nvrtc.getVersion()
    print(*failures, f"NVRTC {major}.{minor}: {len(failures)} of {len(wanted)} kernels failed", sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
