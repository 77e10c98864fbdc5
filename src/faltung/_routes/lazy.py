"""Dask arrays: a graph in which each chunk, with halos from Dask's overlap, gives one box of results.

A result belongs to the chunk that holds its anchor, the position that it lies over in mode "same". So a call
that keeps the shape keeps the chunks, and stride and pool need no chunk of any particular length.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from math import prod
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.array.overlap import overlap
from dask.array.utils import meta_from_array
from dask.delayed import delayed
from dask.system import CPU_COUNT

from faltung._arrays.numpy import numpy_dtype
from faltung._call.filter import Filter
from faltung._call.operands import to_host
from faltung._core.axis import Axis, cut
from faltung._execute import weight_sums
from faltung._routes import Dispatch, aliasing, slabs, stored
from faltung._routes.boxes import Box, Shape, boxes, subproblem


def apply(filter: Filter, x: Any, out: Any, dispatch: Dispatch) -> Any:
    result = _filtered(filter.snapshot(), x, dispatch)
    if out is None:
        return result
    if isinstance(out, da.Array):
        out[...] = result
        return out
    stored.check_out(out)
    if 0 in result.shape:
        return out
    if aliasing.graph_may_read(x.dask, out):
        slabs.by_way_of_a_file(partial(gather, result), out)
    elif workers_can_write(out):
        target: Any = _Target(out)
        da.store(aligned(result, out), target, lock=False)
    else:
        gather(result, out)
    return out


class _Chunking(NamedTuple):
    """How one axis is divided."""

    edges: Shape  # where the chunks of x start, and the last one ends
    result_edges: Shape
    depth: tuple[int, int] = 0, 0  # of the halos


@dataclass(frozen=True)
class _Job:
    """What every task needs. It is in the graph once, however long the kernel."""

    filter: Filter
    dispatch: Dispatch
    x_shape: Shape
    chunkings: tuple[_Chunking, ...]  # for each axis of the result


def _filtered(filter: Filter, x: Any, dispatch: Dispatch) -> Any:
    weight_sums.check_now(filter)
    spec = filter.spec
    meta = np.zeros_like(meta_from_array(x, len(spec.shape)), dtype=numpy_dtype(spec.dtype))
    if 0 in spec.shape:
        return da.from_array(np.empty_like(meta, shape=spec.shape), chunks=-1, asarray=False)
    added = len(spec.shape) - len(x.shape)
    windows, chunkings = list(spec.windows), []
    for axis, window in enumerate(spec.windows[added:]):
        anchor = min(max(window.left, 0), window.span(window.pool) - 1)
        x, windows[added + axis], edges = _unwrapped(x, axis, window)
        chunkings.append(_chunking(windows[added + axis], anchor, edges))
    x = x.rechunk(tuple(_lengths(chunking.edges) for chunking in chunkings))
    with_halos = overlap(
        x, {axis: chunking.depth for axis, chunking in enumerate(chunkings)}, "none", allow_rechunk=False
    )
    chunkings[:0] = [_Chunking((0, 1), (0, kernels)) for kernels in spec.shape[:added]]

    # Dask runs a task on each core. Threads within a task help only when there are too few tasks.
    workers = spec.workers or (1 if x.npartitions >= CPU_COUNT else None)
    job = _Job(filter.replace(windows=tuple(windows), workers=workers), dispatch, x.shape, tuple(chunkings))
    return da.map_blocks(
        _filter_chunk,
        with_halos,
        delayed(job, pure=True, traverse=False),
        chunks=tuple(_lengths(chunking.result_edges) for chunking in chunkings),
        new_axis=list(range(added)),
        dtype=meta.dtype,
        meta=meta,
        token=spec.op,
    )


def _filter_chunk(samples: Any, job: _Job, block_id: Shape) -> Any:
    places = list(zip(job.chunkings, block_id, strict=True))
    box = tuple(slice(*chunking.result_edges[index : index + 2]) for chunking, index in places)
    origins = [
        max(chunking.edges[index] - chunking.depth[0], 0)
        for chunking, index in places[len(box) - samples.ndim :]
    ]
    part = subproblem(job.filter, job.x_shape, box)
    within = tuple(
        tuple(slice(run.start - at, run.stop - at) for run in runs)
        for runs, at in zip(part.runs, origins, strict=True)
    )
    return job.dispatch(part.filter, part._replace(runs=within).read(samples), None)


def _unwrapped(x: Any, axis: int, window: Axis) -> tuple[Any, Axis, Shape]:
    """x with what wraps round joined to its ends, its window then, and the chunk edges that x came with."""
    edges = _edges(x.chunks[axis])
    left, right = window.beyond
    if window.boundary != "wrap" or left == right == 0:
        return x, window, edges
    if len(edges) == 2 or max(left, right) > window.length:
        return x, window, (0, window.length)
    ends = cut(x, axis, window.length - left, None), cut(x, axis, None, right)
    x = da.concatenate([ends[0], x, ends[1]], axis)
    inner = (edge + left for edge in edges[1:-1])
    return x, window.over(-left, window.length + right), (0, *inner, x.shape[axis])


def _chunking(window: Axis, anchor: int, edges: Shape) -> _Chunking:
    """Keeps the chunk edges that leave each chunk a result, and enough samples for its neighbour's halo."""
    depth = anchor // window.up, window.samples_among(window.span(window.pool) - 1 - anchor)
    reflected = max(window.beyond) + 1 if window.boundary in ("reflect", "mirror") else 1
    least = max(*depth, reflected, 1)
    kept, results = [0], [0]
    for edge in edges[1:-1]:
        before = -(-(edge * window.up + window.left - anchor) // window.hop)
        if kept[-1] + least <= edge <= edges[-1] - least and results[-1] < before < window.outputs:
            kept.append(edge)
            results.append(before)
    return _Chunking((*kept, edges[-1]), (*results, window.outputs), depth if len(kept) > 1 else (0, 0))


@dataclass(frozen=True)
class _Target:
    array: Any

    def __setitem__(self, box: Box, values: Any) -> None:
        stored.write(self.array, box, to_host("x", values))


def workers_can_write(out: Any) -> bool:
    """Whether a copy of `out` in another process is the same array, and may be written side by side."""
    url = stored.url(out) if stored.library(out) == "zarr" else None
    return url is not None and ("://" in url or os.path.isabs(url))


def aligned(array: Any, out: Any) -> Any:
    """`array`, in chunks of which no two share a block of `out`."""
    units = enumerate(zip(array.chunks, stored.write_unit(out) or (), strict=True))
    return array.rechunk(
        {
            axis: max(round(max(chunks) / unit), 1) * unit
            for axis, (chunks, unit) in units
            if any(edge % unit for edge in _edges(chunks)[:-1])
        }
    )


def gather(array: Any, out: Any) -> None:
    """Computes a slab of chunks at a time, and assigns it to `out` in this process."""
    edges = list(map(_edges, array.chunks))
    group = slabs.slab_of(array.numblocks, prod(array.chunksize) * array.dtype.itemsize)
    for blocks in boxes(array.numblocks, group):
        box: Box = tuple(slice(at[each.start], at[each.stop]) for at, each in zip(edges, blocks, strict=True))
        _Target(out)[box] = array.blocks[blocks].compute()
        stored.release_pages(out)


def _edges(chunks: Iterable[int]) -> Shape:
    return tuple(accumulate(chunks, initial=0))


def _lengths(edges: Shape) -> Shape:
    return tuple(end - start for start, end in pairwise(edges))
