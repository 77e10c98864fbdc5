"""What a stage is asked to compute."""

from math import prod
from typing import Any, NamedTuple

from faltung._call.options import integer

# Ladder -> the dimensions of x and of the weights.
LADDERS = {"1d": 1, "pool": 1, "2d": 2, "3d": 3}
_THREADS, _MOST_THREADS = 256, 1024
# The kernels index with 32 bits, and reach a little past the end of x.
_MOST_ELEMENTS = 2_000_000_000


class Job(NamedTuple):
    ladder: str
    shape: tuple[int, ...]
    taps: tuple[int, ...]
    pool: int
    normalize: bool
    threads: int

    @property
    def mode(self) -> str:
        return "valid" if self.ladder == "1d" else "same"

    @property
    def sums_shape(self) -> tuple[int, ...]:
        """Before pooling."""
        return (self.shape[0] - self.taps[0] + 1,) if self.mode == "valid" else self.shape

    @property
    def result_shape(self) -> tuple[int, ...]:
        return tuple(length // self.pool for length in self.sums_shape)

    @property
    def scale(self) -> float:
        return 1 / prod(self.taps) if self.normalize else 1

    @property
    def keywords(self) -> dict[str, Any]:
        """For `faltung.correlate`."""
        return {"mode": self.mode, "scale": self.scale, "pool": self.pool if self.pool > 1 else None}

    def __str__(self) -> str:
        words = [f"{times(self.shape)} * {times(self.taps)}"]
        words.append("valid" if self.mode == "valid" else "zero-padded")
        words += [f"max-pooled by {self.pool}"] * (self.ladder == "pool")
        words += ["divided by the number of taps"] * self.normalize
        words += [f"{self.threads} threads a block"] * (len(self.shape) == 1)
        return ", ".join(words)


def times(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def checked(
    ladder: str,
    shape: tuple[int, ...],
    taps: tuple[int, ...],
    *,
    pool: int | None = None,
    normalize: bool = False,
    threads: int | None = None,
) -> Job:
    """The job, if it is one of that ladder."""
    ndim = LADDERS[ladder]
    for name, sizes in (("x", shape), ("weights", taps)):
        if len(sizes) != ndim or min(sizes) < 1:
            raise ValueError(
                f"{name} has shape {sizes}; the {ladder} ladder takes {ndim}-D arrays, not empty"
            )
    if prod(shape) > _MOST_ELEMENTS:
        raise ValueError(f"x has {prod(shape):,} elements; the ladder takes at most {_MOST_ELEMENTS:,}")
    if ladder == "1d" and taps > shape:
        raise ValueError(f"weights has {taps[0]} taps; a valid correlation takes at most x's {shape[0]}")

    if (pool is None) == (ladder == "pool"):
        raise ValueError(f"pool is {pool!r}; the pool ladder takes a window size, and the others take none")
    pool = 1 if pool is None else integer("pool", pool, 1)
    if pool > shape[0]:
        raise ValueError(f"pool is {pool}; it takes at most x's length, {shape[0]}")
    if normalize and ladder != "3d":
        raise ValueError(f"normalize is set for the {ladder} ladder; only the 3d ladder takes it")
    if threads is not None and ndim > 1:
        raise ValueError(f"threads is {threads!r}; the {ladder} ladder takes none, since its tiles are fixed")
    threads = _THREADS if threads is None else integer("threads", threads, 1)
    if threads > _MOST_THREADS:
        raise ValueError(f"threads is {threads}; a block takes at most {_MOST_THREADS}")
    return Job(ladder, shape, taps, pool, bool(normalize), threads)
