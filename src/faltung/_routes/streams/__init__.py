"""A signal that arrives in blocks. Its state is always its last samples, and how many there have been.

`Blocks` takes any block: it joins it to those samples, and makes an ordinary call. An `Engine` is made for
blocks of one kind, and has all its memory and kernels beforehand. The state passes between them.
"""

from typing import Any

import numpy as np

from faltung._arrays import adapter_of, numpy
from faltung._call.filter import Filter
from faltung._execute import precision
from faltung._routes import memory
from faltung._routes.streams.buffered import Buffered
from faltung._routes.streams.engine import Engine, is_addressable

# Direct sums are quicker under fewer taps than this times `up` times the stride.
_LEAST_PARTITIONED_TAPS = 1024
# A prepared engine takes blocks of up to so many samples too, since a sound card may vary their length.
_LEAST_ROOM = 1 << 14
# An ordinary call costs about as much for a short block as for one of the kernel's length, and it needs no
# tables. So without `prepare`, only a longer kernel is partitioned, and only for blocks far shorter than it.
_LEAST_UNPREPARED_TAPS, _LEAST_BLOCKS_PER_KERNEL = 4096, 32


def prepared_engine(filter: Filter, axis: int, block: Any) -> Engine | None:
    """An engine for such blocks. None if their library must see each call, or does the allocating."""
    if not is_addressable(block):
        return None
    filter = filter.replace(fade_exception=True)
    if not memory.runs_where_it_lies(filter, block):
        from faltung._routes.streams.through_gpu import ThroughGpu  # which imports the GPU's back end

        return ThroughGpu(filter, axis, block) if adapter_of(block) is numpy.ADAPTER else None
    if memory.device_of(block) != "cpu":
        return Buffered(filter, axis, block)
    if _is_long(filter, _LEAST_PARTITIONED_TAPS):
        return _partitioned(filter, axis, block, max(block.shape[axis], _LEAST_ROOM))
    # The planner's FFT makes its guard's code and tables when data first needs them.
    return Buffered(filter.replace(method="direct"), axis, block)


def unprepared_engine(filter: Filter, axis: int, block: Any) -> Engine | None:
    """An engine for a signal that starts with this block, if one is worth making."""
    if not (type(block) is np.ndarray and is_addressable(block) and memory.runs_where_it_lies(filter, block)):
        return None
    window = filter.spec.windows[filter.spec.axes[0]]
    longest = window.samples_among(window.taps) // _LEAST_BLOCKS_PER_KERNEL
    is_worth_it = block.shape[axis] <= longest and _is_long(filter, _LEAST_UNPREPARED_TAPS)
    return _partitioned(filter, axis, block, longest) if is_worth_it else None


def _is_long(filter: Filter, least_taps: int) -> bool:
    window = filter.spec.windows[filter.spec.axes[0]]
    has_channels = 0 not in filter.spec.shape
    is_long = window.taps >= least_taps * window.up * window.stride
    return is_long and has_channels and precision.is_finite(filter.weights)


def _partitioned(filter: Filter, axis: int, block: Any, longest: int) -> Engine:
    from faltung._routes.streams.partitioned import Partitioned  # which imports the CPU's back end

    return Partitioned(filter, axis, block, longest)
