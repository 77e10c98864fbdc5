"""What the compiler is given: a generated struct of named constants, then a real kernel file."""

import hashlib
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

from faltung._core.expression import Expression

FOLDER = Path(__file__).parent / "cuda"
# CuPy adds the architecture and `--device-as-default-execution-space`. Before 12.9, NVRTC refuses a repeat.
OPTIONS = ("--std=c++17",)


class Function(NamedTuple):
    """An expression of one value and of operands, in terms of the functions of `cuda/elementwise.cuh`."""

    value: str
    operands: tuple[str, ...]
    body: Expression | None  # None gives the value as it is

    def __str__(self) -> str:
        names = "".join(
            f"const auto {name} = operands[{index}]; " for index, name in enumerate(self.operands)
        )
        return f"(T {self.value}, const Operands& operands) {{ {names}return {self._text(self.body)}; }}"

    def _text(self, node: Expression | None) -> str:
        if node is None or not node.arguments:
            return node.name if node else self.value
        return f"elementwise::{node.name}({', '.join(map(self._text, node.arguments))})"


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
        return f"template <class T, class Operands> DEVICE static auto {name}{value}"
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
