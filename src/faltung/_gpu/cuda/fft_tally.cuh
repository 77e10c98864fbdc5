// What is known of a whole transform that goes through memory, in one round.
//
// NaN, infinities and outliers are excluded from a transform, and one that has hardly any samples is not made
// at all. A later round also excludes the loud samples,
// and serves only the results that the one before left pending.

#pragma once

#include "fft_arguments.cuh"
#include "fft_notes.cuh"
#include "fft_slots.cuh"
#include "load.cuh"

// The upper half of a double sorts as the whole does, and is precise enough for a threshold.
DEVICE int upper_half(double size) { return __double_as_longlong(size) >> 32; }
DEVICE double from_upper_half(int half) { return __longlong_as_double(int64(half) << 32); }

// Under the fade exception, sizes are sorted into bins. Twelve of those make a gap between two groups.
constexpr int census_bin_exponents = sizeof(Real) / 4, bins_per_gap = 12,
              bin_words = sizeof(Real) == 4 ? 4 : 16;

// A bin is a run of values of the upper 32 bits.
constexpr uint32 bin_width = census_bin_exponents << (sizeof(Real) == 4 ? 23 : 20);

// Counted from the `first`. A size below that wraps round, to beyond the last.
DEVICE uint32 bin_of(Real size, uint32 first = 0) {
  return ((sizeof(Real) == 4 ? __float_as_uint(size) : uint32(upper_half(size))) - first * bin_width) /
         bin_width;
}

DEVICE Real start_of_bin(uint32 bin) {
  return sizeof(Real) == 4 ? __uint_as_float(bin * bin_width) : from_upper_half(bin * bin_width);
}

DEVICE int greatest_of_lanes(int own) {
  return reduce_lanes<warp_size>(own, [](int a, int b) { return greatest(a, b); });
}

// The least box that holds all that it was given. When clear, it is empty.
class Bounds {
 public:
  DEVICE Range along(int side) const { return {far - from_far[side], ends[side]}; }

  // Each lane gives a range, or an empty one. The whole warp must call it.
  DEVICE void include(int side, Range range) {
    const bool is_empty = range.end <= range.first;
    if (!__any_sync(full_warp_mask,
                    !is_empty && (far - range.first > from_far[side] || range.end > ends[side])))
      return;
    const int first = greatest_of_lanes(is_empty ? 0 : far - range.first),
              end = greatest_of_lanes(is_empty ? 0 : range.end);
    if (threadIdx.x % warp_size == 0) raise(from_far[side], first), raise(ends[side], end);
  }

 private:
  static constexpr int far = 1 << 30;
  int from_far[3], ends[3];
};

enum Need : uint32 { products = 1, settling = 2 };  // for `fft_products`, or for `fft_settle`

// What a round leaves to do in the whole batch.
// A graph skips the launches that these call for if they are zero.
struct Agenda {
  uint32 needs, any_passed_on;
  uint32 hard_runs, hard_words;  // for the second launch of `fft_settle`
  uint32 listed, turns_taken;    // patches for `fft_sparse`, and how far it has got
};

// A sample or a tap that is not zero, by its place in its tile's span or in the kernel.
struct alignas(16) Spot {
  int plane, row, column;
  uint8 which;
  bool is_loud;
};

enum SpotList { of_samples, of_taps };

// The rows of results that share a search for samples.
constexpr int patch_rows = is_filtered(row_axis) ? 8 : 1;

// For a word of results: those whose windows hold a sample.
struct alignas(8) Reached {
  uint32 by_quiet, by_loud;
};

enum Kind { nonzero, loud, not_a_number, excluded, kinds };  // of samples

// Counts stop soon after their limits, for the reason that `raise` gives.
struct Tally {
  Agenda agenda;                       // in the batch's first transform only
  uint32 nonzeros, holed, over_quiet;  // samples; words with some NaN; suspects over quiet samples
  int peak, floor;  // by their `upper_half`: the largest sample, and the most that a witness needs
  bool any_excluded, any_spoiled, any_pending, any_negative;
  double least_loud;  // the next round excludes samples from this size up
  uint64 bins[16];    // a bit for each that holds a sample
  // From `fft_masks`:
  Bounds samples[2][kinds], taps;  // the first for each tile
  uint32 spot_counts[2];
  uint32 nonzero_taps;
  bool any_quiet;  // a sample is neither zero nor loud
  bool any_zero_tap;
};

class Round {
 public:
  Tally& tally;

  DEVICE Round(Notes* notes, const Guard& guard, uint32 transform, uint32 ago = 0)
      : tally(notes->at<Tally>(
            guard.rounds.tallies_at)[(guard.rounds.number - ago) * guard.rounds.batch_size + transform]),
        notes(notes),
        guard(guard),
        transform(transform),
        number(guard.rounds.number - ago) {}

  DEVICE Agenda& agenda() const { return (&tally - transform)->agenda; }

  DEVICE void call_for(Need need) const {
    if (!(agenda().needs & need)) atomicOr(&agenda().needs, uint32(need));
  }

  DEVICE bool is_first() const { return !Config::has_census || number == 0; }
  DEVICE bool has_later() const { return Config::has_census && number + 1 < guard.rounds.count; }

  // Whether the next round takes the results that are pending.
  DEVICE bool passes_on() const { return has_later() && tally.over_quiet >= guard.rounds.least_quiet; }
  DEVICE bool is_idle() const { return !is_first() && !Round(notes, guard, transform, 1).passes_on(); }

  // The rest hold once the samples have been loaded.

  // Whether the transform is not worth making.
  DEVICE bool is_sparse() const {
    return Config::has_census && is_first() && tally.nonzeros <= guard.rounds.most_nonzeros;
  }
  DEVICE bool is_skipped() const { return is_idle() || is_sparse(); }

  // The same for the last pass, which then leaves the results to `fft_products`.
  DEVICE bool skips_store() const {
    if (is_sparse() && threadIdx.x == 0) call_for(products);
    return is_skipped();
  }

  DEVICE bool is_holed() const { return Config::has_census && tally.holed >= guard.rounds.least_holed; }

  // If so, the sums wait in scratch.
  DEVICE bool any_excluded() const { return Config::has_census && tally.any_excluded; }

  // The size of the largest sample that was transformed, rounded up.
  DEVICE double peak() const { return from_upper_half(tally.peak + 1); }

  // Whether the fade exception excuses the results whose windows hold a loud sample.
  DEVICE bool may_excuse() const { return Config::fade_exception && !tally.any_spoiled; }

  // Once the results have been stored: whether `fft_settle` has work.
  DEVICE bool is_unsettled() const { return !is_sparse() && (any_excluded() || tally.any_pending); }

  // Under the fade exception: the samples from this size up to the peak belong to one group. The whole warp
  // must call it, and each lane takes a word of bins.
  DEVICE Real least_of_group() const {
    // So many empty bins in a row may hide a gap; one less where sizes fall short of complex moduli.
    constexpr int empty_run = bins_per_gap - 1 - is_complex<Accumulator>;
    const int word = threadIdx.x % warp_size % bin_words,
              count = bin_of(from_upper_half(tally.peak)) - 64 * word;
    const uint64 own = tally.bins[word], below = word ? tally.bins[word - 1] : 0;
    uint64 covered = own;
#pragma unroll
    for (int n = 1; n < empty_run; ++n) covered |= own << n | below >> 64 - n;
    const uint64 gaps = ~covered & (count >= 64 ? ~0ull : count <= 0 ? 0 : (1ull << count) - 1);
    const int lowest = greatest_of_lanes(gaps ? 64 * word + 64 - __clzll(gaps) : 0);
    return fmax(start_of_bin(lowest), Real(Config::least_sample));
  }

  // Whether no result can be negative.
  DEVICE bool is_nonnegative() const {
    return Config::fade_exception && !tally.any_negative && !notes->any_negative_weight;
  }

  // A window that holds a sample of this size is excused.
  DEVICE Real excusing() const { return may_excuse() ? Real(tally.least_loud) : infinity<Real>(); }

  DEVICE Spot* spots(SpotList list) const {
    const uint32(&most)[2] = guard.rounds.most_spots;
    return notes->at<Spot>(guard.rounds.spots_at) + int64(transform) * (most[0] + most[1]) + list * most[0];
  }

  // After `fft_masks`: whether `fft_scatter` finds the windows that hold a sample.
  DEVICE bool is_scattered() const {
    const uint32 samples = tally.spot_counts[of_samples], taps = tally.spot_counts[of_taps];
    return taps > 0 && samples <= guard.rounds.most_spots[of_samples] &&
           taps <= guard.rounds.most_spots[of_taps] && uint64(samples) * taps <= guard.rounds.most_scattered;
  }

  DEVICE Reached& reached(int which, uint32 word) const {
    const uint32 tile = transform * tiles_per_transform + which;
    return notes->at<Reached>(
        guard.rounds.reached_at)[tile * guard.rounds.patches.count.value * patch_rows + word];
  }

 protected:
  Notes* const notes;
  const Guard& guard;
  const uint32 transform, number;
};
