// Holes in the data, for kernels whose sums gather over several passes or planes.
//
//     hasty run --a sum is not finite--> wary run --and a sample is large enough to overflow--> `repair`
//
// A zero weight must ignore a NaN, and a finite sum must not overflow on the way. Watching for either would
// slow plain data. So a block first runs without, and if that shows, runs again with both. Weights
// that the host knows to need neither, such as a Gaussian's, get a kernel that is quicker to compile.

#pragma once

#include "repair.cuh"
#include "taps.cuh"

// Each kind of run has the same members. `sync` is the barrier after a patch has arrived, and returns whether
// to go on. `check` takes sums that are complete.

struct Hasty {
  static constexpr bool skips_zeros = false;
  bool is_spoiled = false;

  template <class Buffer>
  DEVICE bool sync(const Buffer&) const {
    if constexpr (Config::has_wary_run) return !__syncthreads_or(is_spoiled);
    __syncthreads();
    return true;
  }

  DEVICE void check(const Sums& sums, const Position&) {
    is_spoiled = Config::has_wary_run && !sums.is_finite();
  }
};

class Wary {
 public:
  static constexpr bool skips_zeros = true;

  DEVICE Wary(const Input* x, const Problem& problem, const Weights& weights, const Position& origin)
      : x(x), problem(problem), weights(weights) {
    most_sample = largest_safe_sample(gain(origin));
  }

  template <int count>
  DEVICE bool sync(const Packed<Accumulator, count>& patch) {
    __syncthreads();
    const bool found =
        any_in_share(patch, [&](Accumulator sample) { return is_finite_beyond(sample, most_sample); });
    may_overflow |= __syncthreads_or(found || !(most_sample > 0));
    return true;
  }

  DEVICE void check(Sums& sums, const Position& origin) const {
    if (may_overflow) repair(sums, x, problem, weights, origin);
  }

 private:
  using Size = RealOf<Accumulator>;

  const Input* const x;
  const Problem& problem;
  const Weights& weights;
  Size most_sample;
  bool may_overflow = false;

  // The most by which a pass, or all of them, can amplify a sample.
  DEVICE Size gain(const Position& origin) const {
    if constexpr (!Config::separable)
      return gain(dense_tap_count(problem),
                  [&](int tap) { return weight_at(problem, weights, origin, tap); });
    Size product = 1;
#pragma unroll
    for (int axis = depth_axis; axis <= column_axis; ++axis) {
      if (!is_filtered(axis)) continue;
      const StoredWeight* factor = weights.arrays[filtered_before(axis)];
      const Axis& along = problem.axes[axis];
      product *= gain(along.taps, [&](int tap) { return convert<Weight>(factor[tap * along.tap_step]); });
    }
    return product;
  }

  template <class WeightAt>
  DEVICE static Size gain(int taps, WeightAt weight) {
    Size sum = 0;
#pragma unroll 1
    for (int tap = threadIdx.x % warp_size; tap < taps; tap += warp_size)
      sum += elementwise::abs(weight(tap));
    sum = sum_lanes(sum);
    return sum < 1 ? 1 : sum;
  }
};

// `run(care)` filters the block's tile, and stores it.
template <class Run>
DEVICE void with_care(const Input* x, const Problem& problem, const Weights& weights, const Position& origin,
                      Run run) {
  Hasty hasty;
  run(hasty);
  if constexpr (Config::has_wary_run) {
    await_copies();  // those of a run that stopped early
    if (!__syncthreads_or(hasty.is_spoiled)) return;
    Wary wary(x, problem, weights, origin);
    run(wary);
  }
}
