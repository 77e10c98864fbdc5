// What the weight gradient's kernels share. They take the problem that they are the gradient of: g lies where
// its result would, and the weight gradient where its weights would.
//
// A block has one target, and one slice of the sums. It writes its partial sums to a place of its own, and
// `weight_gradient_total` adds them up in a fixed order: no atomics, so the bits repeat.

#pragma once

#include "load.cuh"

using Wide = WideOf<Accumulator>;

// How the work is shared out. A target is a kernel on the batch axes, and a first tap on the filtered ones.
struct alignas(16) Slicing {
  Tiling targets;
  uint32 slices;

  DEVICE uint32 slice() const { return blockIdx.x / targets.tiles; }
  DEVICE Position target() const { return targets.origin(blockIdx.x % targets.tiles); }

  DEVICE Wide& partial(Wide* partials, const Problem& problem, const Position& weight) const {
    const int64 index =
        offset_of<&Axis::kernel_step>(problem, weight) + offset_of<&Axis::tap_step>(problem, weight);
    return partials[index * slices + slice()];
  }
};
