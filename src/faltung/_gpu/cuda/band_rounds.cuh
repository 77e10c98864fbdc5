// How dense weights become bands in shared memory, in one round or more.

#pragma once

#include "band.cuh"
#include "half_patch.cuh"
#include "store_fragments.cuh"
#include "taps.cuh"

constexpr int row_taps = Config::row_taps, column_taps = Config::column_taps, taps = row_taps * column_taps;
constexpr int blocks = (HalfPatch::columns - tile_columns) / 8 + 1;  // of 8 samples, under 8 sums

using Taps = TapsArgument<taps>;
using RowBand = Band<8, 8 * blocks>;

struct Shared {
  union {
    HalfPatch::Buffer patch;
    StoreBuffer store_buffer;
  };
  RowBand bands[planes][row_taps];
  alignas(16) float peaks[planes][warps_across];
};

DEVICE void clear_bands(Shared& shared) {
  auto* vectors = reinterpret_cast<Words<16>*>(shared.bands);
#pragma unroll
  for (int first = 0; first < sizeof shared.bands / 16; first += threads_per_tile) {
    if (first + threadIdx.x < sizeof shared.bands / 16) vectors[first + threadIdx.x] = {};
  }
}

// float16 holds too narrow a range for all weights at once. A round puts those that it can into the bands,
// from the largest under the last round's floor down. One is usual.
struct Round {
  float unit = 0, floor = infinity<float>();  // of this plane's weights
  bool is_last = false;                       // for the whole block
};

// The whole block must come here. The bands and the patch can then be read.
DEVICE Round next_round(const Round& last, const Problem& problem, const Weights& weights,
                        const Position& origin, Shared& shared) {
  constexpr int count = ceil_div(taps, threads_across);
  float own[count], peak = 0;
#pragma unroll
  for (int n = 0; n < count; ++n) {
    const uint32 tap = thread_across() + n * threads_across;
    own[n] = weight_at(problem, weights, in_own_plane(origin), 0, tap / column_taps, tap % column_taps);
    if (is_bfloat || !is_finite(own[n])) continue;
    if (fabs(own[n]) >= last.floor) own[n] = 0;
    peak = fmax(peak, fabs(own[n]));
  }
  if constexpr (!is_bfloat) {
    peak = max_lanes(peak);
    if (lane() == 0) shared.peaks[own_plane()][thread_across() / warp_size] = peak;
  }
  __syncthreads();
  if constexpr (!is_bfloat) {
#pragma unroll
    for (int warp = 0; warp < warps_across; ++warp) peak = fmax(peak, shared.peaks[own_plane()][warp]);
  }
  const WeightScale scale(peak);
  bool any_waits = false;
#pragma unroll
  for (int n = 0; n < count; ++n) {
    const uint32 tap = thread_across() + n * threads_across;
    if (tap >= taps) break;
    const bool waits = own[n] != 0 && fabs(own[n]) < scale.floor();
    any_waits |= waits;
    RowBand& band = shared.bands[own_plane()][tap / column_taps];
    band.put<true>(Config::lead + tap % column_taps * channels, waits ? 0 : own[n] * scale.factor());
  }
  await_copies();
  return {scale.inverse() * sample_unit, scale.floor(), !__syncthreads_or(any_waits) || is_bfloat};
}
