// What the guard's kernels leave for each other in one call. It starts clear, and the host never reads it.

#pragma once

#include "numbers.cuh"

// On a tile of the direct kernel. Finite weights let it pass over zeros unseen.
struct Mark {
  uint32 tile : 31, has_finite_weights : 1;
};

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
  // For transforms through memory, from `fft_begin`.
  int64 x, out, weights;
  uint32 rejected_count;             // of transforms that wait for `fft_levels`
  uint32 taken_count;                // of those, beyond the first that each of its blocks takes
  uint32 marked_count, marks_taken;  // the same, of tiles for the direct kernel
  bool seems_nonnegative;            // from `fft_survey` too
  bool any_negative_weight;          // from `fft_begin`, or from the passes over weights on the device
  bool any_hopeless;                 // a transform could not be trusted at all

  // The marks are listed backwards from the start of the notes, so they need no clearing.
  DEVICE Mark& listed(uint32 number) { return reinterpret_cast<Mark*>(this)[-1 - int64(number)]; }

  // After the notes comes a bit for each tile, and then perhaps a provisional one. `Guard` has the rest.
  DEVICE uint32* mark_bits() { return reinterpret_cast<uint32*>(this + 1); }

  DEVICE bool has_bit(uint32 bit) {
    return static_cast<volatile uint32*>(mark_bits())[bit / 32] >> bit % 32 & 1;
  }

  // Returns whether it was clear.
  DEVICE bool set_bit(uint32 bit) {
    return !has_bit(bit) && !(atomicOr(mark_bits() + bit / 32, 1u << bit % 32) >> bit % 32 & 1);
  }

  DEVICE void mark(uint32 tile, bool has_finite_weights = true) {
    if (set_bit(tile)) listed(atomicAdd(&marked_count, 1u)) = {tile, has_finite_weights};
  }

  template <class T>
  DEVICE T* at(int64 offset) {
    return reinterpret_cast<T*>(reinterpret_cast<uint8*>(this) + offset);
  }
};
