"""What the compiler is given: a generated struct of named constants, then a real kernel file."""

import hashlib
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from faltung._core.expression import CONVERSIONS, Expression, nodes
from faltung._core.stage import word

FOLDER = Path(__file__).parent / "cuda"
# CuPy adds the architecture and `--device-as-default-execution-space`. Before 12.9, NVRTC refuses a repeat.
OPTIONS = ("--std=c++17",)


class Function(NamedTuple):
    """Expressions, in terms of the functions of `cuda/elementwise.cuh`."""

    parameters: str  # they may use the types `T` and `U`
    inputs: tuple[tuple[str, str], ...]  # the code that gives each, by name
    results: tuple[Expression, ...]
    delivery: str = "return {value};"  # of each result, which also has an `index`

    def __str__(self) -> str:
        names = {node: f"v{index}" for index, node in enumerate(nodes(self.results))}
        steps = [f"const auto {name} = {self._code(node, names)};" for node, name in names.items()]
        ends = [self.delivery.format(index=i, value=names[each]) for i, each in enumerate(self.results)]
        return "\n    ".join([f"({self.parameters}) {{", *steps, *ends]) + "\n  }"

    def _code(self, node: Expression, names: Mapping[Expression, str]) -> str:
        if node.literal is not None:
            bits = word(np.float64(node.literal))  # C++ has no literal for NaN
            return f"convert<{node.dtype}>(elementwise::from_bits<float64>({bits}ull))"
        if not node.arguments:
            return dict(self.inputs)[node.name]
        function = f"{node.name}<{node.dtype}>" if node.name in CONVERSIONS else node.name
        return f"elementwise::{function}({', '.join(names[each] for each in node.arguments)})"


def from_words(array: str, dtypes: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """`Function.inputs` for values whose bits lie in an array, in this order."""
    return tuple(
        (name, f"elementwise::from_bits<{dtype}>({array}[{index}])")
        for index, (name, dtype) in enumerate(dtypes.items())
    )


# A str names a type, and a tuple becomes a function of an index.
Member: TypeAlias = bool | int | float | str | Function | tuple[float, ...]
Config: TypeAlias = Mapping[str, Member]


class Kernel(NamedTuple):
    """A kernel to compile: the function `name` in `cuda/name.cuh`."""

    name: str
    config: Config
    block: tuple[int, ...]
    shared_bytes: int = 0

    @property
    def text(self) -> str:
        members = "".join(f"  {_member(name, value)}\n" for name, value in self.config.items())
        check = f"static_assert(sizeof(Shared) == {self.shared_bytes});\n" if self.shared_bytes else ""
        return (
            f'#include "elementwise.cuh"\nstruct Config {{\n{members}}};\n#include "{self.name}.cuh"\n{check}'
        )


def _member(name: str, value: Member) -> str:
    if isinstance(value, Function):
        return f"template <class T, class U> DEVICE static auto {name}{value}"
    if isinstance(value, tuple):
        kind = "double" if any(isinstance(each, float) for each in value) else "int"
        table = f"constexpr {kind} all[] = {{{', '.join(map(repr, value or [0]))}}};"
        return f"DEVICE static constexpr {kind} {name}(int n) {{ {table} return all[n]; }}"
    if isinstance(value, str):
        return f"using {name} = {value};"
    if isinstance(value, bool):
        return f"static constexpr bool {name} = {str(value).lower()};"
    if isinstance(value, float):
        return f"static constexpr double {name} = {value!r};"
    return f"static constexpr {'int' if value < 2**31 else 'int64'} {name} = {value};"


def digest(text: str) -> str:
    """Changes whenever `text` does, or a kernel file that it includes."""
    included = map(_file_digest, re.findall(r'#include "(.+)"', text))
    return hashlib.sha256("".join([text, *included]).encode()).hexdigest()


@cache
def _file_digest(name: str) -> str:
    return digest((FOLDER / name).read_text("utf-8"))
