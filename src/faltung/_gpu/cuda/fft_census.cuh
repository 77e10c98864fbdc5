// The census: what the load step notes of a transform that goes through memory, for `fft_sparse`.
//
// It has a byte of flags for each word, that is, each 32 adjacent points. Plain data sets none. NaN,
// infinities and outliers are excluded from the transform, and a transform that has hardly any samples is not
// made at all.

#pragma once

#include "fft_guard.cuh"

// The first two are for the first tile. The second tile's are the next bits.
enum Flag : uint8 { only_zeros = 1, has_excluded = 4, has_unwitnessed = 16 };

constexpr uint32 each_byte = 0x01010101;

struct Tally {
  uint32 zeros;
  int peak;  // the upper half of a double, which sorts as the whole does
  bool any_excluded, any_unwitnessed;
};

// Of a word. Each is written only where its flag is set.
struct Particulars {
  Words excluded, unwitnessed;
  double floor;  // that a witness must exceed
};

class Census {
 public:
  Tally& tally;
  uint8* const flags;
  Particulars* const particulars;

  // Of one transform of the batch, from `plane` on if it is a column of planes.
  DEVICE Census(Notes* notes, const Guard& guard, uint32 transform, int plane = 0)
      : tally(notes->at<Tally>(guard.tallies_at)[transform]),
        flags(notes->at<uint8>(guard.flags_at) + first_word(guard, transform, plane)),
        particulars(notes->at<Particulars>(guard.particulars_at) + first_word(guard, transform, plane)),
        guard(guard) {}

  // Whether the transform is not worth making.
  DEVICE bool is_sparse() const { return Config::has_census && tally.zeros >= guard.least_zeros; }

  // If so, the sums wait for `fft_sparse` in the scratch buffer.
  DEVICE bool any_excluded() const { return Config::has_census && tally.any_excluded; }

  DEVICE bool defers_all() const { return is_sparse() || any_excluded(); }

  // The size of the largest sample that was transformed, rounded up.
  DEVICE double peak() const { return __longlong_as_double(int64(tally.peak) + 1 << 32); }

  // The whole warp must call it. Under weights that are not finite, a zero is no ordinary sample.
  DEVICE void take(Points& points, int thread, double weight_energy) const {
    if constexpr (Config::exact_integer) return;
    Real least = infinity<Real>(), peak = 0;
    Point total = {};
    for_each_slot([&](int slot, int which) {
      least = fmin(least, size_of(part(points[slot], which)));
      peak = fmax(peak, size_of(part(points[slot], which)));
      if (which == 0) total = total + points[slot];
    });
    if (Config::has_census && is_finite(weight_energy)) {
      if (__any_sync(full_warp_mask, least == 0)) note_zeros(points, thread);
      // Outliers are too few to reach every lane of a warp, so the least of the lanes' peaks is not one.
      const Real cut = -max_lanes(peak > 0 ? -peak : -infinity<Real>()) * Real(Config::excluded_ratio);
      if (__any_sync(full_warp_mask, peak > cut || !is_finite(total))) peak = exclude(points, thread, cut);
    }
    const int upper_half = __double_as_longlong(max_lanes(peak)) >> 32;
    if (threadIdx.x % warp_size == 0) atomicMax(&tally.peak, upper_half);
  }

  // Under weights along a line: some of the `small` results whose windows hold only zeros. It takes whole
  // words of them, and flags by 16. The whole warp must call it.
  DEVICE Slots empty_windows(Slots small, int thread, const Problem& problem) const {
    const int taps = problem.axes[column_axis].taps;
    if (!Config::has_census || is_filtered(row_axis) || is_filtered(depth_axis) || tally.zeros < taps)
      return 0;
    Slots found = common_to_lanes<warp_size>(small);
    for (uint32 rest = found | found >> 32; rest; rest &= rest - 1) {
      const int slot = __ffs(rest) - 1, first = (thread | slot_bits(slot)) / 32;
      uint32 common = ~0u;
      for (int at = (first / 16 + threadIdx.x % warp_size) * 16; at <= first + ceil_div(taps, 32);
           at += 16 * warp_size) {
        const auto four = packed<4>(reinterpret_cast<const uint32*>(flags + at));
        common &= four.at[0] & four.at[1] & four.at[2] & four.at[3];
      }
#pragma unroll
      for (int which = 0; which < tiles_per_transform; ++which) {
        if (__any_sync(full_warp_mask, ~common & each_byte * only_zeros << which))
          found &= ~(Slots(1) << 32 * which + slot);
      }
    }
    return found;
  }

  // Leaves results to `fft_sparse`. The whole warp must call it.
  DEVICE void defer(Slots unwitnessed, Real floor, int thread) const {
    if (!__any_sync(full_warp_mask, unwitnessed != 0)) return;
    floor = max_lanes(unwitnessed ? floor : 0);
    if (const Words words = transposed(unwitnessed)) {
      particulars[own_word(thread)].floor = floor;
      particulars[own_word(thread)].unwitnessed = words;
      flags[own_word(thread)] |= has_unwitnessed;
      tally.any_unwitnessed = true;
    }
  }

 private:
  static constexpr int most_excluded = ceil_div(warp_size * points_per_thread, 128);  // of a warp's outliers

  const Guard& guard;

  DEVICE static int64 first_word(const Guard& guard, uint32 transform, int plane) {
    return int64(transform) * guard.words.value + (plane << tile_bits - 5);
  }

  DEVICE void note_zeros(Points& points, int thread) const {
    const Slots zeros = slots_where([&](int slot, int which) { return is_zero(part(points[slot], which)); });
    const int count = sum_lanes(__popcll(zeros)), slot = threadIdx.x % warp_size;
    if (slot == 0) atomicAdd(&tally.zeros, uint32(count));
    const Slots empty = common_to_lanes<warp_size>(zeros);
    if (const int bits = holds(empty, slot, 0) | holds(empty, slot, 1) << 1)
      flags[own_word(thread)] = bits * only_zeros;
  }

  // Returns the size of this thread's largest sample that is left.
  DEVICE Real exclude(Points& points, int thread, Real cut) const {
    const auto sample = [&](int slot, int which) -> Sample& { return part(points[slot], which); };
    const Slots loud = slots_where([&](int slot, int which) { return size_of(sample(slot, which)) > cut; });
    const Slots excluded = (sum_lanes(__popcll(loud)) <= most_excluded ? loud : 0) |
                           slots_where([&](int slot, int which) { return !is_finite(sample(slot, which)); });
    if (const Words words = transposed(excluded)) {
      particulars[own_word(thread)].excluded = words;
      flags[own_word(thread)] |= ((uint32(words) != 0) | (words >> 32 != 0) << 1) * has_excluded;
      tally.any_excluded = true;
    }
    Real peak = 0;
    for_each_slot([&](int slot, int which) {
      if (holds(excluded, slot, which)) sample(slot, which) = {};
      peak = fmax(peak, size_of(sample(slot, which)));
    });
    return peak;
  }
};
