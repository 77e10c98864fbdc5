// What the guard's kernels leave for each other in one call. It starts clear, and the host never reads it.

#pragma once

#include "numbers.cuh"

// On a tile of the direct kernel. Finite weights let it pass over zeros unseen.
enum Mark : uint8 { unmarked, marked, marked_with_finite_weights };

constexpr uint32 not_rejected = ~0u;

// Many warps may raise the same flag, and their writes to one line would take turns. A look first is cheap.
DEVICE void raise(bool& flag) {
  if (!flag) flag = true;
}

DEVICE void raise(int& bound, int own) {
  if (own > bound) atomicMax(&bound, own);
}

struct alignas(16) Notes {
  // Under the fade exception, from `fft_survey`. Samples in this range belong to one group of sizes.
  double least_loud, most_loud;
  bool seems_nonnegative;
  bool any_hopeless;      // a transform could not be trusted at all
  uint32 rejected_count;  // of transforms that wait for `fft_levels`
  uint32 taken_count;     // of those, beyond the first that each of its blocks takes
  // For transforms through memory, from `fft_begin`. The passes over weights on the device may add the last.
  int64 x, out, weights;
  bool any_negative_weight;
  bool any_marked;
  uint32 turns_taken;  // by the direct kernel's blocks, beyond the first of each

  // Then comes a mark for each tile of the direct kernel. `Guard` tells where the rest lies.
  DEVICE Mark* marks() { return reinterpret_cast<Mark*>(this + 1); }

  DEVICE void mark(uint32 tile, Mark kind = marked_with_finite_weights) {
    marks()[tile] = kind;
    raise(any_marked);
  }

  template <class T>
  DEVICE T* at(int64 offset) {
    return reinterpret_cast<T*>(reinterpret_cast<uint8*>(this) + offset);
  }
};
