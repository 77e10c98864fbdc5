"""The routines compile for other processors than this one, and are right at their vector widths."""

import re

import llvmlite.binding as llvm
import numpy as np
import places
import pytest

import faltung
from faltung._core.expression import Expression, applied
from faltung._cpu import bank, helpers, jit
from faltung._cpu.dot_products import emit_dot_products
from faltung._cpu.driver import emit_driver
from faltung._cpu.fft.butterflies import emit_inner_pass, emit_pass
from faltung._cpu.fft.fast_path import emit_fast_path
from faltung._cpu.fft.guard import emit_guard
from faltung._cpu.fft.records import Variant
from faltung._cpu.load import Load, emit_load
from faltung._cpu.polyphase import sums as polyphase
from faltung._cpu.repair import emit_repair
from faltung._cpu.store import Store, emit_store
from faltung._cpu.sums import Panel, emit_sums

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
PROCESSORS = {
    "avx2": (jit.Processor(X86, "haswell", "+avx,+avx2,+fma"), r"vfmadd\d+ps\s.*%ymm"),
    "avx512": (jit.Processor(X86, "skylake-avx512", "+avx,+avx512f"), r"vfmadd\d+ps\s.*%zmm"),
    "neon": (jit.Processor(ARM, "neoverse-n1", "+neon"), r"fmla\s+v\d+\.4s"),
}


def assembly(processor, emit, *choices):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = processor.machine(0 if emit in jit._unoptimized else 2)
    return machine.emit_assembly(jit.optimized(processor, "routine", emit, *choices))


@pytest.mark.parametrize(("fold", "panel"), [(0, None), (1, None), (3, None), (0, Panel(5, 4, 12))])
@pytest.mark.parametrize("name", PROCESSORS)
def test_the_hot_loop_uses_whole_vectors_and_keeps_its_sums_in_registers(name, fold, panel):
    processor, multiply_add = PROCESSORS[name]
    blocks = re.split(r"\n\.?LBB\w+:", assembly(processor, emit_sums, "float32", fold, panel))
    hot = [block for block in blocks if len(re.findall(multiply_add, block)) >= 12]
    assert hot
    for block in hot:
        spill = r"%[yz]mm\d+, -?\d*\(%r[sb]p\)|st[rp]\s+q.*\[sp"
        assert not re.search(spill, block[: list(re.finditer(multiply_add, block))[-1].end()])


@pytest.mark.parametrize("name", PROCESSORS)
def test_every_routine_compiles_without_calling_a_support_library(name):
    operands = [Expression(name, "complex128") for name in ("scale", "sum", "bias")]
    for routine in [
        (emit_driver,),
        (bank.emit_product, "float32"),
        (helpers.emit_caller, PROCESSORS[name][0].architecture),
        (helpers.emit_helper, PROCESSORS[name][0].architecture),
        (helpers.emit_next_task,),
        (emit_dot_products, "complex64", "complex64"),
        (emit_repair, "float32"),
        (polyphase.emit_polyphase, polyphase.Variant("float32", 2, 2, True)),
        (emit_sums, "int64", 0, None),
        (emit_pass, "float32", 5, True),
        (emit_inner_pass, "float64"),
        (emit_fast_path, Variant("int64", "float64", 3, 1, True, False, False, False, False, False)),
        (emit_fast_path, Variant("complex64", "float32", 1, 2, False, False, False, True, True, False)),
        (emit_guard, Variant("float64", "float64", 1, 1, False, False, False, False, True, True)),
        (emit_load, Load("float16", "complex64", applied("mask_nan", Expression("x", "float32")), (), False)),
        (emit_load, Load("uint64", "complex128", None, (), True)),
        (
            emit_store,
            Store(
                "complex128", "float16", applied("abs", applied("multiply_add", *operands)), "max", "saturate"
            ),
        ),
        (
            emit_store,
            Store("float32", "uint64", applied("relu", Expression("sum", "float32")), "mean", "wrap"),
        ),
    ]:
        assert not re.search(r"\b__([a-z]+\d\b|aarch64|atomic)", assembly(PROCESSORS[name][0], *routine))


def test_each_width_gives_right_answers(each_width, rng):
    cpu, x = places.cpu(), rng.standard_normal((21, 310, 3), np.float32)
    x[10, 100, 0] = np.inf
    cpu.check(x.ravel(), rng.standard_normal(90), method="direct")
    cpu.check(x[..., 0], rng.standard_normal((5, 4)), pool=(3, 32), method="direct")
    cpu.check(x[..., 0], rng.standard_normal((5, 4)), pool=(2, 6), stride=2, method="direct")
    smooth = faltung.Separable(rng.random(5), rng.random(41))
    cpu.check(x, smooth, axes=(0, 1), boundary="reflect", method="separable")
