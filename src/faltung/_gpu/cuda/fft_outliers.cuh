// The few samples that stand far above the rest, or above zeros. They are left out of the transform, and
// their products are added directly: that costs little, and is exact even under the faintest weight.

#pragma once

#include "fft_block.cuh"
#include "fft_witness.cuh"

// With more, their products would cost several transforms.
constexpr int most_outliers = points_per_block / 128;

struct alignas(16) Outliers {
  struct List {
    Point values[most_outliers];
    int names[most_outliers];  // which tile, above a point's index
  } found, sorted;
  Point by_warp[block_threads / warp_size];
  int count;  // beyond `most_outliers`, none was listed
};

// Where NaN is omitted, the sample still counts among those present.
template <class T>
DEVICE void silence(T& sample) {
  if constexpr (Config::mask_nan) {
    sample.re = 0;
  } else {
    sample = {};
  }
}

// Moves any outliers from the points to the list, and adds them to `blank`. `own` is the size of this
// thread's largest sample. Returns about that of the block's largest which is left.
DEVICE Real take_outliers(StagedPoints points, Real own, Slots& blank, Outliers& outliers) {
  // Outliers are too few to reach every lane of a warp, so the least of the lanes' peaks is not one.
  const Point by_warp = {max_lanes(own), -max_lanes(-own)};
  if (threadIdx.x % warp_size == 0) outliers.by_warp[threadIdx.x / warp_size] = by_warp;
  if (threadIdx.x == 0) outliers.count = 0;
  __syncthreads();
  Real peak = 0, background = 0;
#pragma unroll
  for (const Point& each : outliers.by_warp)
    peak = fmax(peak, each.re), background = fmax(background, each.im);
  const Real cut = background * Real(Config::outlier_ratio);
  if (Config::is_dilated || peak <= cut) return peak;

  Slots loud = every_slot & ~blank;
  if (cut > 0) {
    loud = own <= cut
               ? 0
               : slots_where([&](int slot, int which) { return size_of(part(points[slot], which)) > cut; });
  }
  int place = loud ? atomicAdd(&outliers.count, __popcll(loud)) : 0;
  if (__syncthreads_or(place + __popcll(loud) > most_outliers)) return peak;
  blank |= loud;
  for (; loud; loud &= loud - 1) {
    const int which = (__ffsll(loud) - 1) / 32, slot = (__ffsll(loud) - 1) % 32;
    Sample& sample = part(points[slot], which);
    outliers.found.values[place] = convert<Point>(sample);
    outliers.found.names[place++] = which << tile_bits | threadIdx.x | slot_bits(slot);
    silence(sample);
  }
  __syncthreads();
  // In the order of their names, so that the same call always rounds in the same way.
  if (int(threadIdx.x) < outliers.count) {
    const int name = outliers.found.names[threadIdx.x];
    int rank = 0;
    for (int other = 0; other < outliers.count; ++other) rank += outliers.found.names[other] < name;
    outliers.sorted.names[rank] = name;
    outliers.sorted.values[rank] = outliers.found.values[threadIdx.x];
  }
  return background;
}

template <class Sum, class Factor>
DEVICE void add_product(Sum& sum, Factor weight, Point sample) {
  if constexpr (!is_complex<Sum>) {
    sum = multiply_add(weight, sample.re, sum);
  } else if constexpr (Config::mask_nan) {
    sum.re = multiply_add(weight, sample.re, sum.re);
  } else {
    sum = multiply_add(weight, sample, sum);
  }
}

// After a barrier: adds the listed samples' products to the `wanted` results.
// Returns those that may have overflowed.
DEVICE Slots add_outliers(StagedPoints staged, Slots wanted, const Outliers& outliers, const Problem& problem,
                          const StoredWeight* kernel) {
  constexpr int group = 8;  // of slots, whose weights are loaded together
  using Factor = Either<is_complex<Weight>, Point, Real>;
  const int count = outliers.count;
  Slots overflowed = 0;
  int number = 0;
#pragma unroll 1
  for (int which = 0; which < tiles_per_transform; ++which) {
    Sample sums[points_per_thread];
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot) sums[slot] = part(staged[slot], which);
#pragma unroll 1
    for (; number < count && outliers.sorted.names[number] >> tile_bits == which; ++number) {
      uint32 under = wanted >> 32 * which;
      Index first = 0;
#pragma unroll
      for (int side = 0; side < 3; ++side) {
        const Axis& axis = problem.axes[depth_axis + side];
        const int at = coordinate(outliers.sorted.names[number], side);
        under &= slots_between(threadIdx.x, side, at + 1 - axis.taps, at + 1);
        first += (at - coordinate(threadIdx.x, side)) * axis.tap_step;
      }
      const StoredWeight* weights = opaque(kernel + first);
      const Point sample = outliers.sorted.values[number];
#pragma unroll
      for (int base = 0; base < points_per_thread; base += group) {
        if (!uint8(under >> base)) continue;
#pragma unroll
        for (int slot = base; slot < base + group; ++slot) {
          const StoredWeight weight =
              under & 1u << slot ? weights[-slot_offset<&Axis::tap_step>(problem, slot)] : StoredWeight{};
          add_product(sums[slot], convert<Factor>(convert<Weight>(weight)), sample);
        }
      }
    }
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot) part(staged[slot], which) = sums[slot];
    Sample poison = {};
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot) poison = poison + (sums[slot] - sums[slot]);
    if (!is_finite(poison)) overflowed |= wanted & Slots(~0u) << 32 * which;
  }
  return overflowed;
}
