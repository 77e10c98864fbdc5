// What the host tells every FFT kernel, beyond the problem. `fft/transform.py` and `fft/guard.py` pack it.

#pragma once

#include "problem.cuh"

struct alignas(16) Overlap {
  Index kept[3];             // sums that a tile keeps along depth, rows and columns
  Index partner[rank];       // from the first tile of a transform to the second
  Index kernel_steps[rank];  // which spectrum serves a position

  DEVICE Index kernel_at(const Position& origin) const {
    Index kernel = 0;
#pragma unroll
    for (int axis = 0; axis < rank; ++axis) kernel += origin.along[axis] * kernel_steps[axis];
    return kernel;
  }
};

// Equal boxes that cover a tile's results: how many in all, in a row of them, and down a plane.
struct Covering {
  Divisor count, across, down;
};

// For transforms that go through memory. A word is 32 adjacent columns, or a bit for each.
struct alignas(16) Rounds {
  int64 tallies_at, flags_at, particulars_at, masks_at, segments_at, chores_at, list_at;  // in `Notes`
  int64 hard_at, spots_at, reached_at;
  uint32 number;
  int32 keeps_outliers;  // in the first round, as their products would cost more than another
  // For `fft_scatter`, the most spots in each list, and the most pairs of them:
  uint32 most_spots[2], most_scattered;
  uint32 count, batch_size;
  uint32 words;          // in a transform
  uint32 most_nonzeros;  // with so few samples, a transform is not worth making
  uint32 least_holed;    // with a NaN in so many words, hardly a window is without one
  uint32 least_quiet;    // so many suspects over quiet samples are worth another round
  int32 most_products;   // that a warp adds to a patch or a stack
  int32 cost_of_solid;   // on a blob's rim, each of its samples counts as so many of those
  // The box of a tile's samples that may be other than zero, which its masks cover:
  int32 first[3], extent[3];  // the columns' are in words
  uint32 pitch_bits, mask_words;
  uint32 segments;  // of a kernel
  Covering patches, stacks;
};

struct alignas(16) Guard {
  // Along each side, for the first tile and the last: whether it has samples with hardly any result.
  int32 crops[3][2];
  int32 always_crops, any_crops;
  int32 heaviest_tap[3];
  // For transforms that one block holds:
  int32 affordable_suspects;        // summing more of them exactly costs more than another transform
  int32 most_repairs, most_levels;  // beyond these, the direct kernel costs less
  int32 levels_need_holes;          // where all that is loaded is finite, it costs less than even one
  int32 lists_all;                  // every transform has a place among the rejected, and clears the marks
  int64 skipped_at, rejected_at;    // in bytes, from the start of `Notes`
  Tiling direct_tiling;
  Rounds rounds;
};
