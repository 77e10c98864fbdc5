"""`--scheduler`: the same job as a Dask graph, on a dask.distributed cluster."""

from dataclasses import replace
from math import prod
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, as_completed, futures_of
from numpy.typing import NDArray

from faltung._call.filter import Filter
from faltung._files import limits
from faltung._files.sink import Sink, Tally
from faltung._routes import lazy, stored
from faltung._routes.dispatch import dispatch

_SECONDS_TO_CONNECT = 10


def fill(address: str, filter: Filter, x: Any, sink: Sink) -> None:
    """Workers read and write Zarr themselves. Other formats pass through this process."""
    if isinstance(x, np.ndarray):
        limits.check_at_once("with --scheduler, an input other than Zarr", x.shape, x.dtype)
        x = np.asarray(x)
    chunked = da.from_array(x, name=False, meta=np.empty((0,) * x.ndim, x.dtype))
    result = dispatch(filter, chunked)
    with Client(address, timeout=_SECONDS_TO_CONNECT) as client:
        if stored.library(sink.array) != "zarr":
            lazy.gather(result, sink)
            return
        blocks = lazy.aligned(result, sink.array)
        counts = blocks.map_blocks(
            _write,
            sink=replace(sink, tally=Tally()),
            chunks=(1,) * blocks.ndim,
            dtype=int,
            meta=np.empty(0, int),
        )
        for _, clipped in as_completed(futures_of(client.persist(counts)), with_results=True):
            sink.tally.clipped += clipped.item()
            sink.tally.advance(prod(sink.shape) // counts.npartitions)


def _write(results: NDArray[Any], sink: Sink, block_info: Any) -> NDArray[Any]:
    """Returns how many results were clipped."""
    sink = replace(sink, tally=Tally())
    sink[tuple(slice(*ends) for ends in block_info[0]["array-location"])] = results
    return np.full((1,) * results.ndim, sink.tally.clipped)
