// Witnesses: evidence that a small result has only cancelled, so that the noise is still small beside its
// magnitude, the sum of |weight| * |sample|. Any few terms of that sum bound it from below.
//
//     a thread's suspects --> all try the heaviest tap --> each that is left samples its own window
//
// So noise pays for a few loads, and a tone in a stop band, all of whose results are small,
// for one load each.

#pragma once

#include "fft_tiles.cuh"

constexpr int every_suspect = 64 * warp_size;  // of a warp

class Witnesses {
 public:
  // Under the fade exception a sample of at least `least_loud` is a witness whatever its weight,
  // but for zero.
  DEVICE Witnesses(const Input* x, const Problem& problem, const Overlap& overlap, const Weights& weights,
                   const Position& origin, int thread, Real least_loud = infinity<Real>())
      : x(x), problem(problem), overlap(overlap), origin(origin), thread(thread), least_loud(least_loud) {
    kernel = weights.arrays[0] + offset_of<&Axis::kernel_step>(problem, origin);
  }

  // Those of `suspects` whose magnitudes could not be shown to exceed `floor`. The whole warp must call it.
  DEVICE Slots lacking(Slots suspects, Real floor, const int32 (&heaviest_tap)[3], Real most_quiet,
                       int most_searched) const {
    Slots crowded = 0, failed = 0;
    if (__any_sync(full_warp_mask, __popcll(suspects) > 1)) {
      const auto [convinced, below] = try_tap(suspects, heaviest_tap, floor, most_quiet);
      suspects &= ~convinced;
      if (Config::has_levels && __popcll(suspects) > few_suspects) return suspects;
      if (most_searched < every_suspect && sum_lanes(__popcll(suspects)) > most_searched) return suspects;
      // Where a few neighbours all met next to nothing, so would the rest of their taps.
      if constexpr (Config::has_census) crowded = suspects & union_of_lanes(common_to_lanes<8>(below));
      suspects &= ~crowded;
    }
    // It pays to try harder where the alternative is a direct sum.
    constexpr int most_terms = Config::has_levels ? 32 : Config::has_census ? 64 : 256;
    // A term costs as much as some thirty taps of the direct kernel, which bounds what a crowd is worth.
    int budget = 2 * least<Index>(axis(0).taps * axis(1).taps * axis(2).taps, 1 << 20);
    // A large kernel may have nearly all its weight in a narrow main lobe, so that is sampled first.
#pragma unroll 1
    for (bool in_lobe = Config::has_census; suspects && budget > 0 && __popcll(failed) < most_setbacks;) {
      const bool stands =
          exceeds<1>(thread, __ffsll(suspects) - 1, floor, in_lobe ? terms_in_lobe : most_terms, budget,
                     in_lobe ? heaviest_tap : nullptr);
      if (stands || !in_lobe) {
        failed |= stands ? 0 : suspects & -suspects;
        suspects &= suspects - 1;
      }
      in_lobe = Config::has_census && (stands || !in_lobe);
    }
    return crowded | failed | suspects;
  }

  // Whether the magnitude of one of the warp's `results` exceeds `needed`. The whole warp must call it.
  DEVICE bool one_exceeds(Slots results, Real needed) const {
    const int lane = __ffs(__ballot_sync(full_warp_mask, results != 0)) - 1;
    const int bit = __shfl_sync(full_warp_mask, __ffsll(results) - 1, lane);
    int budget = 8192;
    return exceeds<warp_size>(thread - threadIdx.x % warp_size + lane, bit, needed, budget, budget);
  }

 private:
  static constexpr int few_suspects = points_per_thread / 2, terms_in_flight = 4;
  static constexpr int terms_in_lobe = 32;
  // In `fft_levels` most suspects that fail lie on a rim, where their neighbours will too.
  static constexpr int most_setbacks = Config::stages_points ? 1 : 2;

  struct Tried {
    Slots convinced = 0, below = 0;
  };

  const Input* const x;
  const Problem& problem;
  const Overlap& overlap;
  const Position& origin;
  const int thread;
  const Real least_loud;
  const StoredWeight* kernel;

  DEVICE const Axis& axis(int side) const { return problem.axes[depth_axis + side]; }

  DEVICE Real term(StoredWeight stored, Input sample) const {
    const Real weight = size_of(convert<Weight>(stored)), size = size_of(loaded<Sample>(problem, sample));
    return Config::fade_exception && size >= least_loud && weight > 0 ? infinity<Real>() : weight * size;
  }

  // The `suspects` to which one tap gives more than `floor`, and those for which it lies on no more than
  // `most_quiet`.
  DEVICE Tried try_tap(Slots suspects, const int32 (&tap)[3], Real floor, Real most_quiet) const {
    Tried tried;
    const StoredWeight weight =
        kernel[tap[0] * axis(0).tap_step + tap[1] * axis(1).tap_step + tap[2] * axis(2).tap_step];
#pragma unroll 1
    for (int which = 0; which < tiles_per_transform; ++which) {
      uint32 own = suspects >> 32 * which;
      const Position corner = FftTile(problem, overlap, origin, which).origin;
      Index first = offset_of<&Axis::x_step, depth_axis>(problem, corner);
#pragma unroll
      for (int side = 0; side < 3; ++side) {
        const Index start = corner.along[depth_axis + side] * side_stride(side) - axis(side).left +
                            tap[side] * axis(side).dilation;
        own &= slots_between(thread, side, -start, axis(side).length - start);
        first += (start + coordinate(thread, side)) * x_step(problem, side);
      }
      const Input* under = opaque(x + first);
      Input samples[live_slots];
#pragma unroll
      for (int slot = 0; slot < live_slots; ++slot)
        samples[slot] = own & 1u << slot ? under[slot_offset(problem, slot)] : Input{};
      uint32 convinced = 0, below = 0;
#pragma unroll
      for (int slot = 0; slot < live_slots; ++slot) {
        if (term(weight, samples[slot]) > floor) convinced |= 1u << slot;
        if (size_of(loaded<Sample>(problem, samples[slot])) <= most_quiet) below |= 1u << slot;
      }
      tried.convinced |= Slots(convinced & own) << 32 * which;
      tried.below |= Slots(below & own) << 32 * which;
    }
    return tried;
  }

  // Whether at most `most` terms of one result exceed `needed`. A group of `lanes` shares them out, and
  // each takes its own from its `budget`. Given the `apex` of a lobe, they lie near that tap.
  template <int lanes>
  DEVICE bool exceeds(int owner, int bit, Real needed, int most, int& budget,
                      const int32* apex = nullptr) const {
    const Position position =
        FftTile(problem, overlap, origin, bit / 32).position(owner | slot_bits(bit % 32));
    // The box of taps that lie over x.
    const Input* samples = x + offset_of<&Axis::x_step, depth_axis>(problem, position);
    const StoredWeight* weights = kernel;
    int counts[3];
#pragma unroll
    for (int side = 0; side < 3; ++side) {
      const Axis& along = axis(side);
      const Index start = position.along[depth_axis + side] * side_stride(side) - along.left;
      Range taps = taps_over_x(along, start, start);
      if (apex) {
        const Index radius = least<Index>(along.taps / 16 + 2, 64);
        taps = {greatest<Index>(taps.first, apex[side] - radius),
                least<Index>(taps.end, apex[side] + radius + 1)};
      }
      counts[side] = greatest<Index>(taps.end - taps.first, 0);
      samples += (start + taps.first * along.dilation) * along.x_step;
      weights += taps.first * along.tap_step;
    }
    // A tap is a fraction of the box. No two may coincide, so these are at least a tap apart.
    const int taps = counts[0] * counts[1] * counts[2];
    const bool takes_all = taps < 3 * most;
    const int count = takes_all ? taps : most;
    const uint32 first = takes_all ? 0 : 1u << 31,
                 step = takes_all ? ~0u / greatest(taps, 1) + 1 : golden_ratio;

    Real magnitude = 0;
#pragma unroll 1
    for (int done = 0; done < count;) {
      Real terms = 0;
#pragma unroll
      for (int i = 0; i < terms_in_flight; ++i, done += lanes) {
        const int number = done + threadIdx.x % lanes;
        uint32 fraction = first + least(number, count - 1) * step;
        Index sample = 0, weight = 0;
#pragma unroll
        for (int side = 0; side < 3; ++side) {
          if (!is_filtered(depth_axis + side)) continue;
          const Index tap = __umulhi(fraction, counts[side]);
          fraction *= counts[side];
          sample += tap * axis(side).dilation * axis(side).x_step;
          weight += tap * axis(side).tap_step;
        }
        const Real size = term(weights[weight], samples[sample]);
        terms += number < count && size > 0 ? size : 0;
      }
      magnitude += sum_lanes<lanes>(terms), budget -= terms_in_flight;
      if (magnitude > needed) return true;
      const bool is_far_off = 4 * count * magnitude <= done * needed;  // even if all the rest were as large
      if (is_far_off && !takes_all && done >= 2 * terms_in_flight) break;
    }
    return false;
  }
};
