// The census: what the load step notes of a transform that goes through memory, for `fft_sparse`.
//
// It has a byte of flags for each word, that is, each 32 adjacent points. Plain data sets none. NaN,
// infinities and outliers are excluded from the transform, and a transform that has hardly any samples is not
// made at all.
//
// Each round has a census of its own. A later one also excludes the loud samples, and serves only the results
// that the one before left without a witness.

#pragma once

#include "fft_guard.cuh"

// The first two are for the first tile. The second tile's are the next bits.
enum Flag : uint8 { only_zeros = 1, has_excluded = 4, has_unwitnessed = 16, some_zeros = 32 };

constexpr uint32 each_byte = 0x01010101;

// What a transform of samples of this size is divided by before it is squared. The first passes have room for
// all but the largest floats. In the least unit, the noise that is allowed for squares that underflow also
// covers passes over subnormal samples.
DEVICE Real unit_for(double size) {
  constexpr double plain = sizeof(Real) == 4 ? 0x1p24 : 0x1p200,
                   least = sizeof(Real) == 4 ? 0x1p-60 : 0x1p-520;
  return Config::exact_integer || (size > 1 / plain && size < plain) ? 1 : power_of_two(fmax(size, least));
}

struct Tally {
  uint32 zeros, faint;  // samples; and suspects that lie over faint ones
  int peak;             // the upper half of a double, which sorts as the whole does
  bool any_excluded, any_spoiled, any_unwitnessed;
  double loud;  // the next round excludes samples from this size up
};

// Of a word. Each is written only where its flag is set.
struct Particulars {
  Words zeros, excluded, unwitnessed;
  double floor;  // that a witness must exceed
};

struct Deferred {
  Slots results;
  Real floor;
};

class Census {
 public:
  Tally& tally;
  uint8* const flags;
  Particulars* const particulars;

  // Of one transform of the batch, from `plane` on if it is a column of planes.
  DEVICE Census(Notes* notes, const Guard& guard, uint32 transform, int plane = 0)
      : Census(notes, guard, transform, plane, guard.round) {}

  DEVICE bool is_first() const { return !Config::has_census || round == 0; }
  DEVICE Census earlier() const { return {notes, guard, transform, plane, round - 1}; }
  DEVICE bool has_later() const { return Config::has_census && round + 1 < guard.rounds; }

  // Whether the next round takes the results that lack a witness.
  DEVICE bool passes_on() const { return has_later() && tally.faint >= guard.least_faint; }
  DEVICE bool is_idle() const { return !is_first() && !earlier().passes_on(); }

  // Whether the transform is not worth making.
  DEVICE bool is_sparse() const { return Config::has_census && tally.zeros >= guard.least_zeros; }

  // If so, the sums wait for `fft_sparse` in the scratch buffer.
  DEVICE bool any_excluded() const { return Config::has_census && tally.any_excluded; }

  // Once the census has been taken.
  DEVICE bool is_skipped() const { return is_idle() || is_sparse(); }

  DEVICE bool defers_all() const { return is_sparse() || any_excluded(); }

  // The size of the largest sample that was transformed, rounded up.
  DEVICE double peak() const { return __longlong_as_double(int64(tally.peak) + 1 << 32); }

  // Whether the fade exception excuses the results whose windows hold a loud sample.
  DEVICE bool may_excuse() const { return Config::fade_exception && !tally.any_spoiled; }
  DEVICE Real excusing() const { return may_excuse() ? Real(tally.loud) : infinity<Real>(); }

  // Of a word that `flag` picks out in this tile: the samples that are excluded, or that are not zero.
  template <Flag flag>
  DEVICE uint32 picked(int word, int which) const {
    if constexpr (flag == has_excluded) return particulars[word].excluded >> 32 * which;
    return flags[word] & some_zeros ? ~particulars[word].zeros >> 32 * which : ~0u;
  }

  // The whole warp must call it. Under weights that are not finite, a zero is no ordinary sample.
  DEVICE void take(Points& points, int thread, double weight_energy) const {
    if constexpr (Config::exact_integer) return;
    const Slots peeled = is_first() ? 0 : peel(points);
    Real least = infinity<Real>(), peak = 0;
    Point total = {};
    for_each_slot([&](int slot, int which) {
      least = fmin(least, size_of(part(points[slot], which)));
      peak = fmax(peak, size_of(part(points[slot], which)));
      if (which == 0) total = total + points[slot];
    });
    if (Config::has_census && is_finite(weight_energy)) {
      if (__any_sync(full_warp_mask, least == 0)) note_zeros(points, thread, peeled);
      // Outliers are too few to reach every lane of a warp, so the least of the lanes' peaks is not one.
      const Real cut = -max_lanes(peak > 0 ? -peak : -infinity<Real>()) * Real(Config::excluded_ratio);
      if (__any_sync(full_warp_mask, peak > cut || !is_finite(total) || peeled))
        peak = exclude(points, thread, cut, peeled);
    }
    const int upper_half = __double_as_longlong(max_lanes(peak)) >> 32;
    if (threadIdx.x % warp_size == 0) atomicMax(&tally.peak, upper_half);
  }

  // Whether the weights lie along a line, and a window might hold only zeros.
  DEVICE bool has_silence(const Problem& problem) const {
    return Config::has_census && !is_filtered(row_axis) && !is_filtered(depth_axis) &&
           tally.zeros >= problem.axes[column_axis].taps;
  }

  // In silence: some of the `small` results whose windows hold only zeros. It takes whole words of them, and
  // flags by 16. The whole warp must call it.
  DEVICE Slots empty_windows(Slots small, int thread, const Problem& problem) const {
    const int taps = problem.axes[column_axis].taps;
    if (!has_silence(problem)) return 0;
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

  // Leaves results to `fft_sparse`, or to the next round. The whole warp must call it.
  DEVICE void defer(Unwitnessed unwitnessed, Real floor, Real loud, int thread) const {
    if (!__any_sync(full_warp_mask, unwitnessed.all != 0)) return;
    floor = max_lanes(unwitnessed.all ? floor : 0);
    const uint32 faint = sum_lanes(__popcll(unwitnessed.faint));
    if (faint && threadIdx.x % warp_size == 0) atomicAdd(&tally.faint, faint);
    if (const Words words = transposed(unwitnessed.all)) {
      tally.loud = loud;
      particulars[own_word(thread)].floor = floor;
      particulars[own_word(thread)].unwitnessed = words;
      flags[own_word(thread)] |= has_unwitnessed;
      tally.any_unwitnessed = true;
    }
  }

  // What `defer` was given, for a thread whose slots may lie otherwise. The whole warp must call it.
  DEVICE Deferred deferred(int thread) const {
    const bool has_own =
        threadIdx.x % warp_size < points_per_thread && flags[own_word(thread)] & has_unwitnessed;
    const Particulars& own = particulars[own_word(thread)];
    return {transposed(has_own ? own.unwitnessed : 0), max_lanes(Real(has_own ? own.floor : 0))};
  }

 private:
  static constexpr int most_excluded = ceil_div(warp_size * points_per_thread, 128);  // of a warp's outliers

  Notes* const notes;
  const Guard& guard;
  const uint32 transform, round;
  const int plane;

  DEVICE Census(Notes* notes, const Guard& guard, uint32 transform, int plane, uint32 round)
      : tally(notes->at<Tally>(guard.tallies_at)[round * guard.batch_size + transform]),
        flags(notes->at<uint8>(guard.flags_at) +
              first_word(guard, round * guard.batch_size + transform, plane)),
        particulars(notes->at<Particulars>(guard.particulars_at) +
                    (flags - notes->at<uint8>(guard.flags_at))),
        notes(notes),
        guard(guard),
        transform(transform),
        round(round),
        plane(plane) {}

  DEVICE static int64 first_word(const Guard& guard, uint32 number, int plane) {
    return int64(number) * guard.words.value + (plane << tile_bits - 5);
  }

  DEVICE void note_zeros(Points& points, int thread, Slots peeled) const {
    const Slots zeros =
        ~peeled & slots_where([&](int slot, int which) { return is_zero(part(points[slot], which)); });
    const int count = sum_lanes(__popcll(zeros));
    if (threadIdx.x % warp_size == 0) atomicAdd(&tally.zeros, uint32(count));
    if (const Words words = transposed(zeros)) {
      const uint32 first = words, second = words >> 32;
      const bool is_mixed = (first && ~first) || (second && ~second);
      if (is_mixed) particulars[own_word(thread)].zeros = words;
      flags[own_word(thread)] = (!~first | !~second << 1) * only_zeros | is_mixed * some_zeros;
    }
  }

  DEVICE Slots peel(Points& points) const {
    const Real loud = earlier().tally.loud;
    return slots_where([&](int slot, int which) {
      Sample& sample = part(points[slot], which);
      const bool is_loud = size_of(sample) >= loud && is_finite(sample);
      if (is_loud) sample = {};
      return is_loud;
    });
  }

  // Returns the size of this thread's largest sample that is left.
  DEVICE Real exclude(Points& points, int thread, Real cut, Slots peeled) const {
    const auto sample = [&](int slot, int which) -> Sample& { return part(points[slot], which); };
    const Slots loud = slots_where([&](int slot, int which) { return size_of(sample(slot, which)) > cut; });
    const Slots spoiled = slots_where([&](int slot, int which) { return !is_finite(sample(slot, which)); });
    const Slots excluded = (sum_lanes(__popcll(loud)) <= most_excluded ? loud : 0) | spoiled | peeled;
    if (spoiled) tally.any_spoiled = true;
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
