// The census: what the load and store steps note of each word of a transform that goes through memory. A word
// has a byte of flags, and plain data sets none.

#pragma once

#include "fft_digits.cuh"
#include "fft_tally.cuh"

enum Flag : uint8 { has_excluded = 1, has_pending = 2 };

// Of a word, in each tile. Each is written only where its flag is set.
struct Particulars {
  uint32 excluded[tiles_per_transform];  // samples
  uint32 pending[tiles_per_transform];   // results that lack a witness
  int floor;                             // the `upper_half` of what one must exceed
};

class Census : public Round {
 public:
  // From `plane` on, if the transform is a column of planes.
  DEVICE Census(Notes* notes, const Guard& guard, uint32 transform, int plane = 0, uint32 ago = 0)
      : Round(notes, guard, transform, ago), plane(plane) {}

  DEVICE Census earlier() const { return {notes, guard, transform, plane, 1}; }

  // Of the word that starts at this index.
  DEVICE Particulars& particulars(int index) const {
    return notes->at<Particulars>(guard.rounds.particulars_at)[word(index)];
  }
  DEVICE uint32 excluded(int index, int which) const {
    return flags(index) & has_excluded ? particulars(index).excluded[which] : 0;
  }
  DEVICE uint32 pending(int index, int which) const {
    return flags(index) & has_pending ? particulars(index).pending[which] : 0;
  }
  DEVICE Real floor(int index) const { return from_upper_half(least(particulars(index).floor, tally.floor)); }

  // The load step. The whole warp must call it. Under weights that are not finite,
  // a zero is no ordinary sample.
  DEVICE void take(Points& points, int thread, double weight_energy) const {
    if constexpr (Config::exact_integer) return;
    Slots peeled = is_first() ? 0 : peel(points);
    if (peeled && earlier().may_excuse()) peeled = 0;  // no window that holds one of those is still pending
    note_negatives(points, tally.any_negative);
    Real peak = 0;
    Point total = {};
    for_each_slot([&](int slot, int which) {
      peak = fmax(peak, size_of(part(points[slot], which)));
      if (which == 0) total = total + points[slot];
    });
    if (Config::has_census && is_first()) count_nonzeros(points, is_finite(weight_energy));
    if (Config::has_census && is_finite(weight_energy)) {
      // Outliers are too few to reach every lane of a warp, so the least of the lanes' peaks is not one.
      Real cut = -max_lanes(peak > 0 ? -peak : -infinity<Real>()) * Real(Config::excluded_ratio);
      if (Config::fade_exception && guard.rounds.keeps_outliers) cut = infinity<Real>();
      if (__any_sync(full_warp_mask, peak > cut || !is_finite(total) || peeled))
        peak = exclude(points, thread, peak, cut, peeled);
    }
    peak = max_lanes(peak);
    if constexpr (Config::has_census && Config::fade_exception) fill_bins(points, peak);
    if (threadIdx.x % warp_size == 0) raise(tally.peak, upper_half(peak));
  }

  // The store step leaves results to the guard's other kernels, whose witnesses must exceed `floor`. Where
  // that was a guess, the highest that any thread was `sure` of will do. The whole warp must call it.
  DEVICE void defer(Slots results, Real floor, Real sure, Real loud, int thread) const {
    const auto rounded_up = [](Real size) { return upper_half(max_lanes(size) * (1 + 0x1p-19)); };
    const int highest = rounded_up(sure);
    if (threadIdx.x % warp_size == 0) raise(tally.floor, highest);
    if (!__any_sync(full_warp_mask, results != 0)) return;
    const int own_floor = rounded_up(results ? floor : 0);
    if (const LaneMasks words = transposed(results)) {
      Particulars& own = particulars(own_index(thread));
      own.floor = own_floor;
      split(words, own.pending);
      flags(own_index(thread)) |= has_pending;
    }
    if (threadIdx.x % warp_size > 0 || tally.any_pending) return;
    tally.least_loud = loud, tally.any_pending = true;
    call_for(settling);
  }

  // Those that are still pending, in the next round. The whole warp must call it.
  DEVICE Slots deferred(int thread) const {
    LaneMasks words = 0;
#pragma unroll
    for (int which = 0; which < tiles_per_transform; ++which)
      words |= LaneMasks(threadIdx.x % warp_size < live_slots ? pending(own_index(thread), which) : 0)
               << 32 * which;
    return transposed(words);
  }

 private:
  static constexpr int most_excluded = ceil_div(warp_size * live_slots, 128);  // of a warp's outliers

  const int plane;

  DEVICE int64 word(int index) const {
    return int64(number * guard.rounds.batch_size + transform) * guard.rounds.words +
           (uint32(position_of(index) + (plane << tile_bits)) >> 5);
  }
  DEVICE uint8& flags(int index) const { return notes->at<uint8>(guard.rounds.flags_at)[word(index)]; }

  // In the word that this lane gets from `transposed`.
  DEVICE static int own_index(int thread) { return 32 * own_word(thread); }

  DEVICE static void split(LaneMasks words, uint32 (&by_tile)[tiles_per_transform]) {
#pragma unroll
    for (int which = 0; which < tiles_per_transform; ++which) by_tile[which] = words >> 32 * which;
  }

  // A sample in a solid run counts for more: all its neighbours' products fall to the same few warps.
  DEVICE void count_nonzeros(Points& points, bool has_finite_weights) const {
    if (__any_sync(full_warp_mask, tally.nonzeros > guard.rounds.most_nonzeros)) return;
    const Slots found = slots_where(
        [&](int slot, int which) { return !is_zero(part(points[slot], which)) || !has_finite_weights; });
    const int count = sum_lanes(__popcll(found) + 7 * __popcll(common_to_lanes<8>(found)));
    if (count && threadIdx.x % warp_size == 0) atomicAdd(&tally.nonzeros, uint32(count));
  }

  // A word of bins at a time, from that of the warp's `peak` down. Zeros may fill the lowest,
  // which joins nothing.
  DEVICE void fill_bins(Points& points, Real peak) const {
#pragma unroll 1
    while (peak > 0) {
      const int word = bin_of(peak) / 64;
      const Real start = start_of_bin(64 * word);
      uint64 found = 0;
      Real below = 0;
      for_each_slot([&](int slot, int which) {
        const Real size = size_of(part(points[slot], which));
        if (const uint32 bin = bin_of(size, 64 * word); bin < 64) found |= 1ull << bin;
        if (size < start) below = fmax(below, size);
      });
      found = union_of_lanes(found);
      if (threadIdx.x % warp_size == 0 && found & ~tally.bins[word]) atomicOr(tally.bins + word, found);
      peak = max_lanes(below);
    }
  }

  DEVICE Slots peel(Points& points) const {
    const Real loud = earlier().tally.least_loud;
    return slots_where([&](int slot, int which) {
      Sample& sample = part(points[slot], which);
      const bool is_loud = size_of(sample) >= loud && is_finite(sample);
      if (is_loud) sample = {};
      return is_loud;
    });
  }

  // Raises the `cut` until the samples beyond it stand apart from the rest. Any others belong to the rest's
  // group, as the flank of a narrow bell does, and the fade exception lets them stay.
  DEVICE static Real beyond_the_group(Points& points, Real cut) {
#pragma unroll 1
    for (;;) {
      Real top = 0;
      for_each_slot([&](int slot, int which) {
        if (const Real size = size_of(part(points[slot], which)); size <= cut) top = fmax(top, size);
      });
      const Real next = max_lanes(top) * Real(Config::excluded_ratio);
      if (next <= cut) return cut;
      cut = next;
    }
  }

  // Returns the size of this thread's largest sample that is left.
  DEVICE Real exclude(Points& points, int thread, Real peak, Real cut, Slots peeled) const {
    const auto sample = [&](int slot, int which) -> Sample& { return part(points[slot], which); };
    // The top of a steep fade is far above the warp's least peak too, but not above its neighbours'.
    const Real of_neighbours = reduce_lanes<8>(peak, [](Real a, Real b) { return fmin(a, b); });
    cut = fmax(cut, max_lanes(of_neighbours) * Real(Config::excluded_ratio));
    if constexpr (Config::fade_exception) cut = beyond_the_group(points, cut);
    const Slots loud = slots_where([&](int slot, int which) { return size_of(sample(slot, which)) > cut; });
    const Slots spoiled = slots_where([&](int slot, int which) { return !is_finite(sample(slot, which)); });
    const Slots excluded = (sum_lanes(__popcll(loud)) <= most_excluded ? loud : 0) | spoiled | peeled;
    // A word that is spoiled whole belongs to a region, which leaves other windows alone.
    const Slots somewhere = union_of_lanes(spoiled), holed = somewhere & ~common_to_lanes<warp_size>(spoiled);
    if (somewhere && threadIdx.x % warp_size == 0) {
      raise(tally.any_spoiled);
      if (holed && tally.holed < guard.rounds.least_holed) atomicAdd(&tally.holed, uint32(__popcll(holed)));
    }
    if (const LaneMasks words = transposed(excluded)) {
      split(words, particulars(own_index(thread)).excluded);
      flags(own_index(thread)) = has_excluded;
      raise(tally.any_excluded), call_for(settling);
    }
    peak = 0;
    for_each_slot([&](int slot, int which) {
      if (holds(excluded, slot, which)) sample(slot, which) = {};
      peak = fmax(peak, size_of(sample(slot, which)));
    });
    return peak;
  }
};
