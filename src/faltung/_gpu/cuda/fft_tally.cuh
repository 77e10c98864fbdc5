// What is known of a whole transform that goes through memory, in one round.
//
// NaN, infinities and outliers are excluded from a transform, and one that has hardly any samples is not made
// at all. A later round also excludes the loud samples, and serves only the results that the one before left
// pending.

#pragma once

#include "fft_arguments.cuh"
#include "fft_notes.cuh"
#include "fft_passes.cuh"
#include "load.cuh"

// The upper half of a double sorts as the whole does, and is precise enough for a threshold.
DEVICE int upper_half(double size) { return __double_as_longlong(size) >> 32; }
DEVICE double from_upper_half(int half) { return __longlong_as_double(int64(half) << 32); }

// A gap between two groups of sizes always leaves two bins empty.
constexpr int bin_words = sizeof(RealOf<Accumulator>) == 4 ? 1 : 4;

DEVICE int bin_of(RealOf<Accumulator> size) {
  const int exponent = bin_words == 1 ? __float_as_uint(size) >> 23 : upper_half(size) >> 20;
  return exponent / Config::exponents_per_bin;
}

// The least box that holds all that it was given. When clear, it is empty.
class Bounds {
 public:
  DEVICE Range along(int side) const { return {far - from_far[side], ends[side]}; }

  // Each lane gives a range, or an empty one. The whole warp must call it.
  DEVICE void include(int side, Range range) {
    const bool is_empty = range.end <= range.first;
    raise(from_far[side], is_empty ? 0 : far - range.first);
    raise(ends[side], is_empty ? 0 : range.end);
  }

 private:
  static constexpr int far = 1 << 30;
  int from_far[3], ends[3];

  DEVICE static void raise(int& bound, int own) {
    const int most = reduce_lanes<warp_size>(own, [](int a, int b) { return greatest(a, b); });
    if (threadIdx.x % warp_size == 0 && most > bound) atomicMax(&bound, most);
  }
};

struct Tally {
  uint32 zeros, holed, faint;  // samples; words with some NaN; suspects over faint samples
  uint32 listed;               // patches for `fft_sparse`; the batch's first transform counts for all
  int peak, floor;             // by their `upper_half`: the largest sample, and the most that a witness needs
  bool any_excluded, any_spoiled, any_pending;
  double loud;  // the next round excludes samples from this size up
  // From `fft_masks`:
  uint64 bins[4];        // under the fade exception, a bit for each that holds a sample
  Bounds samples, taps;  // that are not zero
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

  DEVICE bool is_first() const { return !Config::has_census || number == 0; }
  DEVICE bool has_later() const { return Config::has_census && number + 1 < guard.rounds.count; }

  // Whether the next round takes the results that are pending.
  DEVICE bool passes_on() const { return has_later() && tally.faint >= guard.rounds.least_faint; }
  DEVICE bool is_idle() const { return !is_first() && !Round(notes, guard, transform, 1).passes_on(); }

  // The rest hold once the samples have been loaded.

  // Whether the transform is not worth making.
  DEVICE bool is_sparse() const { return Config::has_census && tally.zeros >= guard.rounds.least_zeros; }
  DEVICE bool is_skipped() const { return is_idle() || is_sparse(); }
  DEVICE bool is_holed() const { return Config::has_census && tally.holed >= guard.rounds.least_holed; }

  // If so, the sums wait in scratch.
  DEVICE bool any_excluded() const { return Config::has_census && tally.any_excluded; }

  // The size of the largest sample that was transformed, rounded up.
  DEVICE double peak() const { return from_upper_half(tally.peak + 1); }

  // Whether the fade exception excuses the results whose windows hold a loud sample.
  DEVICE bool may_excuse() const { return Config::fade_exception && !tally.any_spoiled; }

  // Once the results have been stored: whether the guard's other kernels have work.
  DEVICE bool is_unsettled() const { return is_sparse() || any_excluded() || tally.any_pending; }

  // After `fft_masks`: whether no sample lies in a quieter group than the peak.
  DEVICE bool is_one_group() const {
    const int top = bin_of(from_upper_half(tally.peak));
    uint64 below = 0;  // the last word's bins, if any so far is occupied
    bool has_begun = false;
#pragma unroll
    for (int word = 0; word < bin_words; ++word) {
      const uint64 own = tally.bins[word], begun = has_begun ? ~0ull : own | -own;
      const int count = top + 1 - 64 * word;
      const uint64 up_to_top = count >= 64 ? ~0ull : count <= 0 ? 0 : (1ull << count) - 1;
      if (~(own | own << 1 | below >> 63) & begun & up_to_top) return false;
      below = own, has_begun |= own != 0;
    }
    return true;
  }

  // A window that holds a sample of this size is excused.
  DEVICE Real excusing() const {
    return !may_excuse() ? infinity<Real>() : is_one_group() ? Real(Config::least_sample) : Real(tally.loud);
  }

 protected:
  Notes* const notes;
  const Guard& guard;
  const uint32 transform, number;
};

// Whether any transform of the batch is unsettled. The whole warp must call it.
DEVICE bool any_unsettled(Notes* notes, const Guard& guard, int64 transforms) {
  bool found = false;
  for (uint32 transform = threadIdx.x % warp_size; transform < transforms; transform += warp_size)
    found |= Round(notes, guard, transform).is_unsettled();
  return __any_sync(full_warp_mask, found);
}
