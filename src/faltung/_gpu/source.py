"""What the compiler is given: a generated struct of named constants, then a real kernel file."""

import hashlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

FOLDER = Path(__file__).parent / "cuda"
# CuPy adds the architecture and `--device-as-default-execution-space`. Before 12.9, NVRTC refuses a repeat.
OPTIONS = ("--std=c++17",)

# A str names a type.
Config: TypeAlias = Mapping[str, bool | int | float | str]


class Kernel(NamedTuple):
    """A kernel to compile: the function `name` in `cuda/name.cuh`."""

    name: str
    config: Config
    block: tuple[int, ...]
    shared_bytes: int = 0

    @property
    def text(self) -> str:
        members = "".join(f"  {_member(name, value)};\n" for name, value in self.config.items())
        check = f"static_assert(sizeof(Shared) == {self.shared_bytes});\n" if self.shared_bytes else ""
        return f'#include "numbers.cuh"\nstruct Config {{\n{members}}};\n#include "{self.name}.cuh"\n{check}'


def _member(name: str, value: bool | int | float | str) -> str:
    if isinstance(value, str):
        return f"using {name} = {value}"
    if isinstance(value, bool):
        return f"static constexpr bool {name} = {str(value).lower()}"
    if isinstance(value, float):
        return f"static constexpr double {name} = {value!r}"
    return f"static constexpr {'int' if value < 2**31 else 'int64'} {name} = {value}"


@cache
def digest() -> str:
    """Changes whenever any kernel file does."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(FOLDER.glob("*.cuh")))).hexdigest()
