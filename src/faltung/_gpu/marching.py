"""What the kernels that march through a volume share: the host's half of `cuda/marching.cuh`."""

from faltung._core.axis import round_up
from faltung._gpu import cost
from faltung._gpu.card import Card
from faltung._gpu.frame import Frame
from faltung._gpu.launch import LaunchConfig, best
from faltung._gpu.source import Config, Kernel
from faltung._gpu.tile import OpCounts, Shape, Tile, chunk_of, threads_for

BUFFERS = 3
# Vectors of pending sums that a thread can hold, at four registers each.
MOST_PENDING = 36


def can_march(frame: Frame) -> bool:
    depth = frame.depth
    return not depth.is_batch and depth.stride == depth.dilation == 1 and depth.taps <= MOST_PENDING


def _is_ragged(frame: Frame) -> bool:
    """Whether rows of the result start anywhere, so that tiles side by side write parts of one sector."""
    return frame.rows.out_step % chunk_of(frame.problem) > 0


def fitted(frame: Frame, rows_per_thread: int, most_across: int, threads: int) -> Shape:
    rows, columns, chunk = frame.rows, frame.columns, chunk_of(frame.problem)
    overhead = columns.extent / 4 + (8 if _is_ragged(frame) else 2) * chunk
    across = threads_for(frame.width, chunk, overhead, frame.window, most_across)
    down = threads_for(rows.sums, rows_per_thread, rows.extent / 4, rows.pool, max(threads // across, 1))
    return Shape(across, max(down, cost.WARP // across), rows_per_thread, chunk)


def launch(
    name: str, tile: Tile, config: Config, own_bytes: int, step: OpCounts, card: Card
) -> LaunchConfig | None:
    """The march whose runs are as long as still fills the card. `step` is the kernel's work on a plane."""
    frame, shape, depth = tile.frame, tile.shape, tile.frame.depth
    taps = {"depth_taps": depth.taps, "row_taps": frame.rows.taps, "column_taps": frame.columns.taps}
    shared_bytes = BUFFERS * tile.patch_bytes + tile.store_buffer_bytes + own_bytes
    config = {**config, **taps, "buffers": BUFFERS, "has_wary_run": not frame.problem.is_extremum}
    kernel = Kernel(name, config, (shape.threads,), shared_bytes)
    per_plane = OpCounts.total((1, tile.staging()), (1, step))
    finishing = tile.finishing()

    def in_runs_of(planes: int) -> LaunchConfig:
        return LaunchConfig(
            frame,
            kernel,
            frame.tiling(planes, tile.rows, tile.columns),
            OpCounts.total((planes + depth.taps - 1, per_plane), (planes, finishing)),
            registers=min(56 + 4 * shape.rows_per_thread * (depth.taps + 1), 255),
            waits=2,
            summary=f"tiles of {tile.rows}x{tile.columns}, marching {planes} planes each",
        )

    runs = {round_up(-(-depth.sums // count), depth.pool) for count in (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)}
    runs |= {round_up(planes, depth.pool) for planes in (64, 256) if planes < depth.sums}
    if _is_ragged(frame):
        # On a long march neighbours drift apart, and a shared sector is evicted before both have written it.
        runs = {min(planes, round_up(max(8 * (depth.taps - 1), 16), depth.pool)) for planes in runs}
    return best([in_runs_of(planes) for planes in sorted(runs) if planes < 2**30], card)
