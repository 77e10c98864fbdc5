"""Where tiles lie: in x and out, as `Params` for the load and store steps; and in a worker's memory."""

from collections.abc import Iterable
from functools import lru_cache
from math import prod

import numpy as np

from faltung._core.axis import packed_steps, round_up
from faltung._core.cache import cached_property
from faltung._core.dtypes import ITEMSIZE, is_complex
from faltung._cpu import jit, load_store
from faltung._cpu.builder import CACHE_LINE, WORD
from faltung._cpu.dims import UNIT_AXIS, TileDim, padded_pitch
from faltung._cpu.elements import part_count
from faltung._cpu.fft.masks import BYTE, MASK_SLACK
from faltung._cpu.fft.records import (
    BLOCK,
    RANK,
    DimSteps,
    FftParams,
    GuardMemory,
    Suspect,
    Variant,
)
from faltung._cpu.fft.reductions import LANES, Array
from faltung._cpu.fft.sums import CARRY_MARGIN
from faltung._cpu.fft.team import SLICE_UNIT
from faltung._cpu.fft.tiling import VALUES_PER_RUN, FftDim, Tiling, channels_of
from faltung._cpu.records import Params


class Layout:
    """The axes of one tap come first, along which a tile is one sample; then those that are transformed."""

    def __init__(self, tiling: Tiling) -> None:
        problem, fft_dims = tiling.problem, tiling.dims
        self.tiling, self._memory = tiling, load_store.Memory()
        self._channels = channels_of(problem)
        is_packed = fft_dims[-1].axis.out_step == self._channels.outputs == part_count(problem.acc_dtype) == 1
        self.variant = Variant(
            problem.acc_dtype,
            tiling.precision,
            self._channels.outputs,
            planes=1 + is_complex(problem.weight_dtype),
            exact_integer=problem.exact_integer,
            omits_nan=problem.omits_nan,
            weights_may_cancel=problem.weights_may_cancel,
            is_strided=fft_dims[-1].axis.stride > 1,
            fade_exception=problem.fade_exception and not problem.omits_nan,
            writes_in_place=problem.stores_sums and is_packed,
        )
        # The store step works on whole vectors, and so needs some room past a row's end.
        slack = 2 * jit.host().vector_bytes // ITEMSIZE[self.variant.real]
        self.staged_shape = tuple(_width(fft_dim, tiling.has_halo) for fft_dim in fft_dims)
        self.sums_shape = (*(fft_dim.sums for fft_dim in fft_dims[:-1]), fft_dims[-1].sums + slack)

        axes = list(problem.axes if self._channels is UNIT_AXIS else problem.axes[:-1])
        axes[:0] = [UNIT_AXIS] * (RANK - len(axes))
        # Tiles are numbered in the order of x's axes, so that interleaved channels follow each other.
        self._order = sorted(range(len(axes)), key=lambda index: axes[index].taps > 1)
        self._others = [axis for axis in axes if axis.taps == 1]
        loaded, stored = self._placed(map(_unstrided, fft_dims)), self._placed(map(_stored, fft_dims))
        self._dims = [stored[self._order.index(n)] for n in range(len(axes))]  # as tiles are numbered
        self.loader = load_store.with_load(self._params(loaded, self.staged_shape), problem)
        storer, steps = self._params(stored, self.sums_shape), self._steps(self.sums_shape)
        self.storer = load_store.with_store(storer, problem, stored, steps, self._memory)
        self.table_bytes = load_store.table_bytes(self.loader, loaded[-1])
        self.tiles_per_kernel = self.loader.tiles // problem.kernels
        self.params = self._fft_params()

    @property
    def can_guard(self) -> bool:
        return self.tiling.has_halo or not self.tiling.is_circular

    def _fft_params(self) -> FftParams[int]:
        tiling, problem, variant = self.tiling, self.tiling.problem, self.variant
        # A row that shares its padding reaches into the next, which begins with the same zeros.
        reach = sum(
            step * (dim.span - 1)
            for dim, step in zip(tiling.dims, packed_steps(self.staged_shape), strict=True)
        )
        samples = round_up(max(prod(self.staged_shape), (reach + 1) * self.can_guard), SLICE_UNIT)
        sums = round_up(prod(self.sums_shape), SLICE_UNIT)
        position = variant.channels * ITEMSIZE[variant.acc_dtype]
        slices, sliced = tiling.slices, _sliced_axis(tiling)
        row = self.staged_shape[-1] // (slices if sliced == len(tiling.dims) - 1 else 1) + SLICE_UNIT
        tables = padded_pitch(self.loader.borders + row * WORD)
        work = tiling.shape(variant.precision, variant.planes > 1).values * ITEMSIZE[variant.precision]
        sizes = {
            "storer_tables": self.storer.borders,
            "slice_tables": slices * tables,
            "samples": samples * position * variant.unpacks,
            "staged": samples * position,
            "spectrum": (CACHE_LINE + work) * (problem.kernels > 1),
            "planar": sums * position * (variant.parts > 1),
            "sums": sums * position * (not variant.writes_in_place),  # or only direct sums need it
            "work": max(work, sums * position * variant.writes_in_place),
            "suspects": slices * (tiling.most_suspects + LANES) * len(Suspect._fields) * WORD,
        }
        offsets, end = _placed_in_turn(sizes, padded_pitch(self.loader.borders))
        last = tiling.dims[-1].axis
        runs = problem.taps // last.taps * min(last.taps, (last.extent - 1) // VALUES_PER_RUN + 1)
        return FftParams(
            dim_steps=self._memory.hold(self._dim_steps(samples, sliced)),
            loss_spreads=problem.pool > 1
            or (variant.parts > variant.channels * variant.planes and not variant.omits_nan),
            slices=slices,
            **offsets,
            scratch_bytes=end,
            slice_table_bytes=tables,
            sample_count=samples,
            point_count=prod(tiling.points),
            sum_count=sums,
            most_suspects=tiling.most_suspects,
            most_terms=tiling.most_terms,
            most_listed=self.round_price(tiling.precision) // runs,
            run_count=runs,
        )

    def _dim_steps(self, samples: int, sliced: int) -> list[DimSteps[int]]:
        tiling = self.tiling
        steps = zip(tiling.dims, packed_steps(self.staged_shape), packed_steps(tiling.points), strict=True)
        return [DimSteps(1, samples, 0, 1, 1, 1, False, False, False)] * (RANK - len(tiling.dims)) + [
            DimSteps(
                dim.points,
                sample_step,
                work_step,
                dim.axis.stride,
                dim.axis.taps,
                dim.axis.dilation,
                is_sliced=index == sliced,
                is_circular=dim.is_circular and not tiling.has_halo,
                pads_with_zeros=dim.axis.boundary == "constant" and tiling.problem.zero_cval,
            )
            for index, (dim, sample_step, work_step) in enumerate(steps)
        ]

    def guard_memory(self, routine: int, direct_price: int) -> GuardMemory[int]:
        """With the offsets of its buffers, which follow it."""
        variant, samples = self.variant, self.params.sample_count
        mask_bytes = round_up(samples // BYTE + 1, CACHE_LINE)
        carry = (samples + 2 * CARRY_MARGIN) * variant.planes * WORD
        wide, spare = (
            self.tiling.shape("float64", each).values * WORD for each in (variant.planes > 1, False)
        )
        sizes = dict.fromkeys(
            ("pending", "marks", "hits", "other_hits", "candidates"), mask_bytes + MASK_SLACK
        ) | {
            "levels": (samples // BLOCK + 2) * WORD,
            "wide": wide * (variant.precision != "float64"),
            "spare": spare,
            "carry_lost": carry * (variant.real == "float64"),
            "carry": carry,
        }
        offsets, end = _placed_in_turn(sizes, padded_pitch(len(GuardMemory._fields) * WORD))
        prices = self.round_price(variant.precision), self.round_price("float64"), direct_price
        return GuardMemory(routine, end, mask_bytes, *prices, **offsets)

    def round_price(self, precision: str) -> int:
        return int(self.tiling.round_seconds(precision) / self.tiling.run_seconds)

    @cached_property
    def by_kernel(self) -> Array:
        """The tiles' numbers, with those that share a kernel together."""
        numbers = np.arange(self.loader.tiles)
        return np.argsort(self.kernels(numbers), kind="stable") if self.tiles_per_kernel > 1 else numbers

    def short_tiles(self, ledger: Array) -> Array:
        """Those in deficit, if the tiles of their line do not make up for it. Lines may be scaled apart."""
        norms = ledger.reshape(*(dim.cuts.tiles for dim in self._dims), *ledger.shape[1:])
        with np.errstate(all="ignore"):
            totals = norms
            for index in (index for index, dim in enumerate(self._dims) if dim.axis.taps > 1):
                totals = np.hypot.reduce(totals, index, keepdims=True)
        short = (norms[..., 0] < norms[..., 1]) & (totals[..., 0] < totals[..., 1])
        return np.flatnonzero(short.any(-1))

    def kernels(self, numbers: Array) -> Array:
        """The kernel that each of these tiles takes."""
        places = np.unravel_index(numbers, [dim.cuts.tiles for dim in self._dims])
        offsets: Array = np.dot([dim.axis.kernel_step for dim in self._dims], places)
        return offsets // self.tiling.problem.taps

    def _placed(self, transformed: Iterable[TileDim]) -> list[TileDim]:
        return [*(TileDim(axis, 1, 1, 1, 1, 1, 0) for axis in self._others), *transformed]

    def _steps(self, shape: tuple[int, ...]) -> list[int]:
        size = self.variant.channels * ITEMSIZE[self.variant.acc_dtype]
        return [0] * len(self._others) + [step * size for step in packed_steps(shape)]

    def _params(self, dims: list[TileDim], shape: tuple[int, ...]) -> Params[int]:
        return load_store.tiled(
            self.tiling.problem, dims, self._channels, self._steps(shape), self._memory, self._order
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


def _width(fft_dim: FftDim, has_halo: bool) -> int:
    """Staged samples."""
    return round_up(fft_dim.span, VALUES_PER_RUN) if has_halo and fft_dim.is_circular else fft_dim.points


def _sliced_axis(tiling: Tiling) -> int:
    """The outermost that is long enough to share out evenly; or else the longest."""
    lengths = [min(dim.points, dim.sums) for dim in tiling.dims]
    lengths[-1] //= SLICE_UNIT
    return max(range(len(lengths)), key=lambda index: min(lengths[index], tiling.slices))


def _stored(fft_dim: FftDim) -> TileDim:
    return TileDim(fft_dim.axis, fft_dim.sums, unit=1, least=1, components=1, spacing=1, halo=0)


def _unstrided(fft_dim: FftDim) -> TileDim:
    """A transform needs every sample under its windows, in order."""
    axis = fft_dim.axis
    every = axis._replace(outputs=axis.sums * axis.stride, stride=1, pool=1)
    return _stored(fft_dim)._replace(axis=every, sums=fft_dim.hop, halo=axis.extent - axis.stride)
