// The products of the patch with the bands of dense weights.
//
// A warp's fragments interleave their rows, so samples that are read once serve each of them in turn. The
// tensor cores truncate, so they add up one row of a window only, smallest part first.

#pragma once

#include "band_rounds.cuh"

// The samples under one fragment of each of one or two adjacent strips, for one row of weights.
//
// A product takes two blocks from four adjacent registers. Under an odd number of blocks both strips can use
// the same fours, if the block that goes alone is the first strip's last and the second strip's first.
template <int strips>
class SampleRow {
 public:
  template <class Map>
  DEVICE void load(const uint16* first, Map map) {
    repeat<ceil_div(loaded, 2)>([&](auto n) {
      constexpr int block = 2 * n.value,
                    column = 8 * (block < second || is_shared ? block : block - second + 1);
      load_matrices<2 * least(loaded - block, 2)>(pairs + 2 * block, first + column);
    });
#pragma unroll
    for (uint32& pair : pairs) pair = map(pair);
  }

  DEVICE void multiply(Fragment& sums, int strip, const uint32 (&band)[blocks]) const {
    const uint32* own = pairs + 2 * second * strip;
    const int odd = is_shared ? (blocks - 1) * (1 - strip) : blocks;
    if (is_shared) multiply_matrices<is_bfloat, 8>(sums.at, own + 2 * odd, band + odd);
#pragma unroll
    for (int block = odd == 0; block + 1 < blocks; block += 2)
      multiply_matrices<is_bfloat, 16>(sums.at, own + 2 * block, band + block);
  }

 private:
  static constexpr bool is_shared = blocks % 2;
  static constexpr int second = is_shared ? 1 : blocks;  // where the second strip's blocks begin
  static constexpr int loaded = blocks + (strips - 1) * second;

  uint32 pairs[2 * loaded];
};

// Adds `factor` times the sums of one or two strips, from the warp's `first` on. Pairs of samples and of
// weights go through a function each.
template <int count, int used_parts, class OfSamples, class OfWeights>
DEVICE void accumulate(Strip* strips, int first, float factor, const Problem& problem, const Shared& shared,
                       OfSamples of_samples, OfWeights of_weights) {
  using Patch = HalfPatch::Buffer;
  constexpr int ring = fragments_down;
  const uint16* corner = shared.patch.at[own_plane()] + Patch::offset(lane() % 16 * row_spacing) +
                         warp_column() + 8 * first + lane() / 16 * 8;
  const RowBand* bands = shared.bands[own_plane()];
  SampleRow<count> samples[ring];
#pragma unroll
  for (int row = 0; row < ring - 1; ++row) samples[row].load(corner + Patch::offset(row), of_samples);

  const auto add_row = [&](int row) {
    samples[(row + ring - 1) % ring].load(corner + Patch::offset(row + ring - 1), of_samples);
    uint32 band[used_parts][blocks];  // read again where the second strip pairs its blocks differently
#pragma unroll
    for (int strip = 0; strip < count; ++strip) {
#pragma unroll
      for (int n = 0; n < used_parts * blocks; ++n) {
        if (strip == 0 || blocks % 2)
          band[n / blocks][n % blocks] = of_weights(bands[row].block(n / blocks, n % blocks * 8));
      }
#pragma unroll
      for (int fragment = 0; fragment < ring; ++fragment) {
        Fragment line = {};
#pragma unroll
        for (int part = used_parts - 1; part >= 0; --part)
          samples[(row + fragment) % ring].multiply(line, strip, band[part]);
        strips[strip].at[fragment].add(factor, line);
      }
    }
  };
  // Rows are counted at run time. Without a branch between them, ptxas overlaps so many that it spills sums.
  int left = row_taps <= ring ? row_taps : problem.axes[row_axis].taps;
#pragma unroll 1
  for (;; corner += Patch::offset(ring), bands += ring) {
#pragma unroll
    for (int row = 0; row < ring; ++row) {
      add_row(row);
      if (--left == 0) return;
    }
  }
}

constexpr auto unchanged = [](uint32 pair) { return pair; };

// The whole block must come here.
DEVICE void add_later_rounds(Sums& sums, Round round, const Problem& problem, const Weights& weights,
                             const Position& origin, Shared& shared) {
  while (!round.is_last) {
    round = next_round(round, problem, weights, origin, shared);
#pragma unroll 1
    for (int strip = 0; strip < fragments_across; ++strip) {
      Strip own = sums.strips[strip];
      accumulate<1, parts>(&own, strip, round.unit, problem, shared, unchanged, unchanged);
      sums.strips[strip] = own;
    }
  }
}
