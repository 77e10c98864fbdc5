"""The tables that Python fills in and the generated routines read.

Each field is an int64: an `int` in Python and a `Value` in a routine. Steps and offsets count bytes.
"""

from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")
UNBOUND: Any = 0


class Params(NamedTuple, Generic[T]):
    """A bound problem. Its last axis runs `across` a plane, along the vectors; the one before runs `down`."""

    rank: T
    axes: T  # -> TileAxis for each
    tiles: T
    channels: T  # interleaved along the last axis
    channel_x_step: T
    channel_out_step: T
    borders: T  # an offset into a worker's scratch memory, which begins with a Span for each axis
    ahead: T  # from a sample of x to one that the load step will come to soon
    load: T = UNBOUND  # -> routine
    times_i_offset: T = UNBOUND  # from a staged sample to i times that sample, for complex weights
    store: T = UNBOUND  # -> routine
    window: T = UNBOUND  # -> the offset of each vector of a pooling window
    window_vectors: T = UNBOUND
    window_span: T = UNBOUND  # how many of them lie side by side; 1 unless the width is whole vectors
    window_ceiling: T = UNBOUND  # a power of two, no less than the sums in a window
    operand_steps: T = UNBOUND  # -> for each operand, its step along each axis, in elements
    # For direct summation:
    reads_in_place: T = UNBOUND  # where a tile needs no boundary
    writes_in_place: T = UNBOUND
    staged: T = UNBOUND  # offsets into scratch
    sums: T = UNBOUND
    scratch_bytes: T = UNBOUND
    sweep_count: T = UNBOUND
    # Given with the values:
    sweeps: T = UNBOUND  # -> SweepParams for each
    kernel_bytes: T = UNBOUND
    cval: T = UNBOUND  # -> a value of the sums' type
    overflow_bound: T = UNBOUND  # as a float64's bits: the largest sample that cannot overflow a sum, or -1
    operands: T = UNBOUND  # -> the address of each of the epilogue's
    # Given with the arrays:
    mask_origin: T = UNBOUND  # a sample's mask lies this far beyond its address over its size
    addresses: T = UNBOUND  # -> the address of out, and of each of a fused problem's inputs
    finish_row: T = UNBOUND  # -> a routine that masks or merges results once they are in out; or null
    finish_argument: T = UNBOUND


class TileAxis(NamedTuple, Generic[T]):
    """An axis of the problem, how it is cut into tiles, and how a tile's samples are staged along it."""

    length: T
    sums: T
    left: T
    stride: T
    extent: T
    boundary: T  # an index into BOUNDARIES
    pool: T
    x_step: T
    out_step: T
    kernel_step: T  # kernels
    first_cut: T  # see dims.Cuts
    cut_spacing: T
    last_cut: T
    tiles: T
    tile_step: T  # from the number of a tile to that of the next along this axis
    least: T  # sums that a register block covers, wanted or not
    components: T  # polyphase components: see dims.TileDim
    component_spacing: T  # samples
    halo: T  # positions in a component, beyond one for each sum
    step: T  # from one position to the next, in every buffer
    component_step: T


class Span(NamedTuple, Generic[T]):
    """The sums of the current tile along one axis."""

    first: T
    sums: T


class SweepParams(NamedTuple, Generic[T]):
    """One sweep of weights over a tile: the dense kernel, or a factor."""

    repair: T  # -> routine
    fold_bytes: T  # from one row of a folded block to the next; else 0
    strip_bytes: T  # of a plane's width, to sum at a time
    down: T  # the axis that a block's rows lie along
    halos: T  # -> for each axis, the further positions that later sweeps need
    target: T  # an offset into scratch
    # Given with the values:
    sum: T = UNBOUND  # -> routine
    weights: T = UNBOUND
    staged_columns: T = UNBOUND  # -> Column for each
    in_place_columns: T = UNBOUND
    column_count: T = UNBOUND
    columns_per_run: T = UNBOUND


class Column(NamedTuple, Generic[T]):
    """Taps whose samples lie one block row apart. Their weights are consecutive."""

    offset: T
    height: T


class Plane(NamedTuple, Generic[T]):
    """The arguments of the routines that sum and repair."""

    source: T
    source_step: T
    target: T
    target_step: T
    rows: T
    width: T
    weights: T
    columns: T
    column_count: T
    columns_per_run: T
    reads_x: T  # and not a buffer, which is in the cache
    writes_out: T
