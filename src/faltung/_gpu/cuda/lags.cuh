// What the kernels for the gradient in the weights share. They take the problem that they are the gradient
// of: g lies where its result would, and the lags where its weights would.
//
// A block has one target, and one slice of the sums. It writes its share of the target's lags to a place of
// its own, and `lags_total` adds the shares up in a fixed order: no atomics, so the bits repeat.

#pragma once

#include "load.cuh"

using Wide = WideOf<Sum>;

// How the work is shared out. A target is a kernel on the batch axes, and a first tap on the filtered ones.
struct alignas(16) Slicing {
  Tiling targets;
  uint32 slices;

  DEVICE uint32 slice() const { return blockIdx.x / targets.tiles; }
  DEVICE Position target() const { return targets.origin(blockIdx.x % targets.tiles); }

  DEVICE Wide& share(Wide* shares, const Problem& problem, const Position& lag) const {
    const int64 index =
        offset_of<&Axis::kernel_step>(problem, lag) + offset_of<&Axis::tap_step>(problem, lag);
    return shares[index * slices + slice()];
  }
};

template <class T = Sum>
DEVICE T as_factor(Output gradient) {
  if constexpr (is_complex<T>) {
    return conjugate(convert<T>(gradient));
  } else {
    return convert<T>(gradient);
  }
}
