"""The tables that the FFT's routines read. Each field is a word. Steps and offsets count values."""

from typing import Generic, NamedTuple, TypeVar

from faltung._core.dtypes import is_integer, real_of
from faltung._cpu.elements import part_count
from faltung._cpu.records import UNBOUND

T = TypeVar("T")

RANK = 3  # a tile has this many axes, the outer ones perhaps one sample long
WITNESSES = 4
BLOCK = 32  # adjacent windows that may be summed together
MOST_SEGMENTS = 1024

# What a routine may ask Python for. The tables have a record for each kernel, and are made on demand.
SUPPORTS = ("nonzero", "positive", "negative")
TABLES = (
    "float32",  # Spectrum of the weights
    "float64",
    "sizes",  # of their absolute values
    *SUPPORTS,  # of ones where they are such
    *(f"{support} shifts" for support in SUPPORTS),  # Shifts
    "witnesses",  # Witnesses
    "segments",  # Segments
    "runs",  # Runs
    "guard",  # GuardMemory, one for all kernels
)
REQUESTS = (*TABLES, "direct sums", "memory", "help", "leave to go on")


class Variant(NamedTuple):
    """What a routine is compiled for."""

    acc_dtype: str
    precision: str
    channels: int
    planes: int  # of one transform: 2 for complex weights. Real ones take complex samples part by part.
    exact_integer: bool
    omits_nan: bool
    weights_may_cancel: bool
    is_strided: bool  # along the last axis
    fade_exception: bool
    writes_in_place: bool  # the sums are the results, and a row of them is packed

    @property
    def real(self) -> str:
        return real_of(self.acc_dtype)

    @property
    def parts(self) -> int:
        """The real values at each position of a tile."""
        return self.channels * part_count(self.acc_dtype)

    @property
    def unpacks(self) -> bool:
        return self.parts > 1 or self.sample_dtype != self.acc_dtype

    @property
    def sample_dtype(self) -> str:
        return self.precision if is_integer(self.acc_dtype) else self.real


class Call(NamedTuple, Generic[T]):
    """What the threads of one job share, beside x and out."""

    params: T  # -> FftParams
    loader: T  # -> Params
    storer: T
    numbers: T  # -> those of the tiles, each to be replaced by -1 once it is done
    length: T
    tiles_per_task: T
    is_strict: T
    is_final: T  # or else a tile that the fast path cannot finish is left to another job
    report: T  # -> Report
    ledger: T
    callback: T  # for the caller's requests
    helper_callback: T


class FftParams(NamedTuple, Generic[T]):
    dim_steps: T  # -> DimSteps for each axis of a tile
    loss_spreads: T  # a sum that is not finite hides others in its tile: by pooling, or as one of two parts
    slices: T
    # Bytes into scratch memory, which begins with the loader's spans. Some are the same buffer.
    storer_tables: T
    slice_tables: T
    staged: T
    samples: T
    work: T
    spectrum: T  # of the last kernel, where they are not kept
    planar: T
    sums: T
    suspects: T
    scratch_bytes: T
    slice_table_bytes: T
    # Values in each plane of the buffers:
    sample_count: T
    point_count: T
    sum_count: T
    most_suspects: T  # that the fast path lists in each slice
    most_terms: T  # that it adds up for them
    most_listed: T  # samples, whose products cost as much as a round
    run_count: T
    # Given with the values:
    largest_sample: T = UNBOUND  # -> a float64
    weights: T = UNBOUND  # -> by kernel and tap, of `Variant.sample_dtype`
    slots: T = UNBOUND  # -> for each kernel, its place in the weights and the tables
    tables: T = UNBOUND  # -> the address of each of TABLES, or null
    recipe: T = UNBOUND  # -> Recipe, for spectra that are not kept
    direct_sums: T = UNBOUND  # -> for each slot, -> DirectSums; or null, or -1 if limbs cost less


class GuardMemory(NamedTuple, Generic[T]):
    """A worker's further buffers. A mask has a bit for each sample, or window's start.

    Python's copy has their offsets, and a worker's own their addresses.
    """

    routine: T  # -> the guard itself
    size: T
    mask_bytes: T
    # Prices, in runs of a window that is summed on its own:
    round_price: T
    wide_round_price: T  # in float64
    direct_price: T  # of the whole tile, for each part
    # The buffers:
    pending: T  # windows whose sums do not stand yet
    marks: T  # samples
    hits: T  # windows
    other_hits: T
    candidates: T  # for hits
    levels: T  # float64: for each segment of samples
    wide: T  # float64: a tile's transform
    spare: T  # and that of its sizes or marks
    carry: T  # the products of the listed samples, by window
    carry_lost: T  # what adding those rounded away


class DimSteps(NamedTuple, Generic[T]):
    points: T
    sample_step: T
    work_step: T
    stride: T
    taps: T
    dilation: T
    is_sliced: T
    is_circular: T  # windows wrap around the samples, which have no halo
    pads_with_zeros: T


class Extent(NamedTuple, Generic[T]):
    """Along an axis of a tile, the samples that are not known to be zero."""

    begin: T
    end: T


class Recipe(NamedTuple, Generic[T]):
    """For making spectra."""

    routine: T  # -> `emit_spectra`
    dim_steps: T
    plan: T  # -> a transform's
    slices: T
    values: T  # in a spectrum
    gain: T


class DirectSums(NamedTuple, Generic[T]):
    """For a tile under one kernel."""

    routine: T  # -> `emit_direct_tile`
    driver: T  # -> routine
    params: T  # -> Params, from `staged` to `sums`


class Runs(NamedTuple, Generic[T]):
    """The taps as runs of adjacent values, in which zeros fill the gaps."""

    offsets: T  # -> that of each in a window
    weights: T  # -> by plane and run


class Spectrum(NamedTuple, Generic[T]):
    plan: T  # -> a transform's
    planes: T
    energy: T  # a float64: the kernel's, as the noise sees it
    exponent: T  # of the power of two that both leave out


class Shifts(NamedTuple, Generic[T]):
    """A dilation by a kernel's support."""

    box_start: T  # the offset of its first tap
    box: T  # -> the bits of each doubling that makes up its bounding box
    box_length: T
    is_box: T  # or else:
    table: T  # -> Shift for each
    length: T  # or -1, if they would be too many


class Shift(NamedTuple, Generic[T]):
    """The marks, moved down by so many bits, are ORed into the result or into themselves."""

    into_result: T
    bits: T


class Witnesses(NamedTuple, Generic[T]):
    """The largest taps."""

    offsets: T
    sizes: T  # -> as shares of WITNESSES times the largest, so that no sum overflows
    largest: T  # a float64, in the spectrum's units
    middle: T  # -> Extent for each axis: a box of taps that is at most half as long as a tile's sums
    total: T  # the sum of its sizes, likewise a float64
    is_non_negative: T  # every weight


class Segments(NamedTuple, Generic[T]):
    shift: T  # a segment is 2 to the power of this long, and no shorter than a block
    table: T  # -> Segment for each that has taps
    gains: T  # -> a float64 for each: the sum of its weights' sizes
    length: T


class Segment(NamedTuple, Generic[T]):
    number: T
    first: T  # run
    end: T


class Suspect(NamedTuple, Generic[T]):
    target: T
    window: T
