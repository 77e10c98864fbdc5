"""What each worker runs: claim a tile, then load, sum and store it, plane by plane.

    x --load--> staged --sum--> ... --sum--> sums --store--> out

A tile that needs no conversion or boundary is read where it lies, and plain sums go straight to out.
"""

from collections.abc import Iterator, Sequence

from faltung._cpu import parallel
from faltung._cpu.builder import CACHE_LINE, WORD, Code, Value
from faltung._cpu.records import Params, Plane, Span, SweepParams, TileAxis
from faltung._cpu.tile import Tile

DONE, OUT_OF_MEMORY = range(2)


def no_room(scratch_bytes: int) -> MemoryError:
    """What to raise for a routine that has given `OUT_OF_MEMORY`."""
    return MemoryError(f"there is no room for a tile's buffers, of {scratch_bytes:,} bytes")


def emit_driver(code: Code) -> None:
    """Works through a worker's share of the tiles; or through all, if the worker is null."""
    params_address, x, out, worker = code.arguments(4)
    params = params_address.record(Params)
    memory = code.c_call("malloc", params.scratch_bytes + CACHE_LINE)
    with code.when(memory != 0):
        for number in parallel.tasks(worker, params.tiles):
            _DirectTile(Tile(params_address, (memory + CACHE_LINE) & -CACHE_LINE, x, out, number)).run()
        code.c_call("free", memory)
    code.finish((memory == 0).select(OUT_OF_MEMORY, DONE))


def _strips(width: Value, strip: Value) -> Iterator[tuple[Value, Value]]:
    """The start and width of each. The last takes in what is left over, which may be less than a block."""
    last = (width // strip - 1).max(0) * strip
    for start in width.code.range(0, last + 1, strip):
        yield start, (start == last).select(width - start, strip)


class _DirectTile:
    def __init__(self, tile: Tile) -> None:
        code, params = tile.code, tile.params
        self._tile, self._code, self._params, self._scratch = tile, code, params, tile.scratch
        is_inside, holds_a_block = code.variable(params.reads_in_place != 0), code.flag(True)
        for _, axis, span in tile.axes(params.rank):
            start = span.first * axis.stride - axis.left
            end = start + (span.sums - 1) * axis.stride + axis.extent
            is_inside.value &= (start >= 0) & (end <= axis.length)
            holds_a_block.value &= span.sums >= axis.least  # blocks overrun a smaller tile
        self._reads_in_place = is_inside.value & holds_a_block.value
        self._writes_in_place = (params.writes_in_place != 0) & holds_a_block.value

    def run(self) -> None:
        """Sums the tile in place if it can, and from the buffer otherwise.

        Sums that are not finite are right as they stand, unless a sample exceeds the overflow bound. Only
        the load step checks that, so a tile that was read in place is then loaded and summed again.
        """
        code = self._code
        in_place, has_sums, may_overflow = code.variable(self._reads_in_place), code.flag(), code.flag()
        is_due = code.flag(True)
        with code.loop(lambda: is_due.value):
            is_due.value = False
            with code.when(~in_place.value):
                may_overflow.value = self._tile.load(self._scratch + self._params.staged)
            with code.when(may_overflow.value | ~has_sums.value):
                is_due.value = self._sum(in_place.value, repairs=may_overflow.value) & in_place.value
            in_place.value, has_sums.value = False, True
        with code.when(~self._writes_in_place):
            self._tile.store(self._scratch + self._params.sums)
        self._tile.finish_results()

    def _sum(self, reads_in_place: Value, repairs: Value) -> Value:
        """Runs every sweep, and tells whether some sum may not be finite."""
        code, params = self._code, self._params
        source = code.variable(reads_in_place.select(self._tile.corner, self._scratch + params.staged))
        any_non_finite = code.variable(0)
        for number in code.range(0, params.sweep_count):
            sweep = params.sweeps.record(SweepParams, number)
            from_x = reads_in_place & (number == 0)
            to_out = self._writes_in_place & (number == params.sweep_count - 1)
            target = to_out.select(self._tile.out, self._scratch + sweep.target)
            for plane in self._sweep_planes(sweep, source.value, from_x, target, to_out):
                non_finite = sweep.sum.call(*plane)
                with code.when((non_finite != 0) & repairs):
                    tap_step = (sweep.fold_bytes > 0).select(sweep.fold_bytes, plane.source_step)
                    sweep.repair.call(tap_step, *plane)
                any_non_finite.value |= non_finite
            source.value = target
        return any_non_finite.value != 0

    def _sweep_planes(
        self, sweep: SweepParams[Value], source: Value, from_x: Value, target: Value, to_out: Value
    ) -> Iterator[Plane[Value]]:
        params = self._params

        def positions(index: Value) -> Value:
            return self._scratch.record(Span, index).sums + (sweep.halos + index * WORD).load()

        def steps(axis: TileAxis[Value]) -> tuple[Value, Value]:
            source_step = from_x.select(axis.x_step * axis.stride, axis.step)
            return source_step, to_out.select(axis.out_step, axis.step)

        def walk(index: Value, axis: TileAxis[Value], _: Span[Value]) -> tuple[Value, Sequence[Value]]:
            planes = (index == sweep.down).select(1, positions(index))
            return planes, (*steps(axis), axis.kernel_step * params.kernel_bytes)

        source_step, target_step = steps(params.axes.record(TileAxis, sweep.down))
        rows, across = positions(sweep.down), params.rank - 1
        width = positions(across) * params.axes.record(TileAxis, across).step
        columns = from_x.select(sweep.in_place_columns, sweep.staged_columns)
        kernel = sweep.weights + self._tile.kernel * params.kernel_bytes
        for samples, sums, weights in self._tile.planes(across, walk, source, target, kernel):
            table = weights, columns, sweep.column_count, sweep.columns_per_run
            uncached = from_x.to("int64"), to_out.to("int64")
            for start, strip in _strips(width, sweep.strip_bytes):
                yield Plane(
                    samples + start, source_step, sums + start, target_step, rows, strip, *table, *uncached
                )
