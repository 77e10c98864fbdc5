"""Where tiles lie: in x and out, as `Params` for the load and store steps; and in a worker's memory."""

from collections.abc import Iterable
from functools import lru_cache
from math import prod

import numpy as np

from faltung._core.axis import packed_steps
from faltung._core.cache import cached_property
from faltung._core.dtypes import ITEMSIZE, is_complex
from faltung._cpu import jit, load_store
from faltung._cpu.builder import WORD
from faltung._cpu.dims import UNIT_AXIS, TileDim, padded_pitch
from faltung._cpu.fft.masks import MASK_SLACK, WORD_BITS
from faltung._cpu.fft.records import BLOCK, MOST_SEGMENTS, RANK, DimSteps, GuardMemory, Suspect, Variant
from faltung._cpu.fft.reductions import Array
from faltung._cpu.fft.sums import CARRY_MARGIN
from faltung._cpu.fft.tiling import FftDim, Tiling, channels_of
from faltung._cpu.records import Params


class Layout:
    """The axes of one tap come first, along which a tile is one sample; then those that are transformed."""

    def __init__(self, tiling: Tiling) -> None:
        problem, fft_dims = tiling.problem, tiling.dims
        self._tiling, self._memory = tiling, load_store.Memory()
        self._channels = channels_of(problem)
        self.variant = Variant(
            problem.acc_dtype,
            tiling.precision,
            self._channels.outputs,
            planes=1 + is_complex(problem.weight_dtype),
            exact_integer=problem.exact_integer,
            omits_nan=problem.omits_nan,
            is_strided=fft_dims[-1].axis.stride > 1,
        )
        # The store step works on whole vectors, and so needs some room past a row's end.
        slack = 2 * jit.host().vector_bytes // ITEMSIZE[self.variant.real]
        self.staged_shape = tuple(fft_dim.width for fft_dim in fft_dims)
        self.sums_shape = (*(fft_dim.sums for fft_dim in fft_dims[:-1]), fft_dims[-1].sums + slack)

        axes = list(problem.axes if self._channels is UNIT_AXIS else problem.axes[:-1])
        axes[:0] = [UNIT_AXIS] * (RANK - len(axes))
        # Tiles are numbered in the order of x's axes, so that interleaved channels follow each other.
        self._order = sorted(range(len(axes)), key=lambda index: axes[index].taps > 1)
        self._others = [axis for axis in axes if axis.taps == 1]
        loaded, stored = self._placed(map(_unstrided, fft_dims)), self._placed(map(_stored, fft_dims))
        self._dims = [stored[index] for index in np.argsort(self._order)]  # as tiles are numbered
        self.loader = load_store.with_load(self._params(loaded, self.staged_shape), problem)
        storer = self._params(stored, self.sums_shape)
        self.storer = load_store.with_store(
            storer, problem, stored, self._steps(self.sums_shape), self._memory
        )
        self.table_bytes = load_store.table_bytes(self.loader, loaded[-1])

    @property
    def writes_in_place(self) -> bool:
        problem = self._tiling.problem
        is_packed = self._tiling.dims[-1].axis.out_step == 1
        return problem.stores_sums and is_packed and self.variant.parts == 1

    @property
    def dim_steps(self) -> list[DimSteps[int]]:
        fft_dims = self._tiling.dims
        steps = zip(fft_dims, packed_steps(self.staged_shape), packed_steps(self._tiling.points), strict=True)
        return [DimSteps(1, prod(self.staged_shape), 0, 1)] * (RANK - len(fft_dims)) + [
            DimSteps(fft_dim.points, sample, point, fft_dim.axis.stride) for fft_dim, sample, point in steps
        ]

    @cached_property
    def buffers(self) -> tuple[dict[str, int], int]:
        """The offsets that an `FftParams` names, and the bytes that they all take."""
        variant, position = self.variant, self.variant.channels * ITEMSIZE[self.variant.acc_dtype]
        staged, sums = prod(self.staged_shape) * position, prod(self.sums_shape) * position
        sizes = {
            "storer_tables": self.storer.borders,
            "samples": staged * variant.unpacks,
            "staged": staged,
            "work": prod(self._tiling.points) * variant.planes * ITEMSIZE[variant.precision],
            "planar": sums * (variant.parts > 1),
            "sums": sums,
            "suspects": (self._tiling.most_suspects + 1) * len(Suspect._fields) * WORD,
        }
        return _placed_in_turn(sizes, padded_pitch(self.table_bytes))

    @cached_property
    def guard_buffers(self) -> tuple[GuardMemory[int], int]:
        """The same for a `GuardMemory`, which comes first itself."""
        variant, samples, points = self.variant, prod(self.staged_shape), prod(self._tiling.points)
        mask_bytes = (samples // WORD_BITS + 1) * WORD
        carry = (samples + 2 * CARRY_MARGIN) * variant.planes * WORD
        sizes = dict.fromkeys(("pending", "marks", "hits", "other_hits"), mask_bytes + MASK_SLACK) | {
            "levels": (samples // BLOCK + 2) * WORD,
            "ranges": 2 * MOST_SEGMENTS * WORD,
            "wide": points * variant.planes * WORD * (variant.precision != "float64"),
            "spare": points * WORD,
            "carry_lost": carry * (variant.real == "float64"),
            "carry": carry,
        }
        offsets, end = _placed_in_turn(sizes, padded_pitch(len(GuardMemory._fields) * WORD))
        return GuardMemory(0, mask_bytes, **offsets), end

    @cached_property
    def round_prices(self) -> list[int]:
        """In the first precision, and in float64."""
        tiling = self._tiling
        return [
            int(tiling.round_seconds(real) / tiling.run_seconds) for real in (tiling.precision, "float64")
        ]

    def short_tiles(self, ledger: Array) -> Array:
        """Those in deficit, if the tiles of their line do not make up for it. Lines may be scaled apart."""
        norms = ledger.reshape(*(dim.cuts.tiles for dim in self._dims), *ledger.shape[1:])
        with np.errstate(all="ignore"):
            totals = norms
            for index in (index for index, dim in enumerate(self._dims) if dim.axis.taps > 1):
                totals = np.hypot.reduce(totals, index, keepdims=True)
        short: Array = (norms[..., 0] < norms[..., 1]) & (totals[..., 0] < totals[..., 1])
        return short.any(-1).ravel()

    def kernels(self, numbers: Array) -> Array:
        """The kernel that each of these tiles takes."""
        places = np.unravel_index(numbers, [dim.cuts.tiles for dim in self._dims])
        offsets: Array = np.dot([dim.axis.kernel_step for dim in self._dims], places)
        return offsets // self._tiling.problem.taps

    def _placed(self, transformed: Iterable[TileDim]) -> list[TileDim]:
        return [*(TileDim(axis, 1, 1, 1, 1, 1, 0) for axis in self._others), *transformed]

    def _steps(self, shape: tuple[int, ...]) -> list[int]:
        size = self.variant.channels * ITEMSIZE[self.variant.acc_dtype]
        return [0] * len(self._others) + [step * size for step in packed_steps(shape)]

    def _params(self, dims: list[TileDim], shape: tuple[int, ...]) -> Params[int]:
        return load_store.tiled(
            self._tiling.problem, dims, self._channels, self._steps(shape), self._memory, self._order
        )


# New weights bind everything again, and laying a small problem out takes longer than solving it.
layout_of = lru_cache(maxsize=64)(Layout)


def _placed_in_turn(sizes: dict[str, int], end: int) -> tuple[dict[str, int], int]:
    """A buffer of no size is the next one."""
    offsets = {}
    for name, size in sizes.items():
        offsets[name] = end
        end += size and padded_pitch(size)
    return offsets, end


def _stored(fft_dim: FftDim) -> TileDim:
    return TileDim(fft_dim.axis, fft_dim.sums, unit=1, least=1, components=1, spacing=1, halo=0)


def _unstrided(fft_dim: FftDim) -> TileDim:
    """A transform needs every sample under its windows, in order."""
    axis = fft_dim.axis
    every = axis._replace(outputs=axis.sums * axis.stride, stride=1, pool=1)
    return _stored(fft_dim)._replace(axis=every, sums=fft_dim.hop, halo=axis.extent - axis.stride)
