// The guard, which keeps an FFT from showing in its results.
//
// An FFT spreads its rounding noise evenly over a tile. A result stands if that is small beside its
// magnitude, as its own size usually shows. Otherwise it is a suspect, and stands only if it has a witness.
//
//     in one kernel     a few suspects without one are summed again (`fft_repair.cuh`). With more, or with
//                       a NaN, the transform is left to `fft_levels`
//     through memory    they are left to `fft_settle` and `fft_sparse`. If many lie over quiet samples, they
//                       get a second round of transforms, without the loud ones
//
// What those cannot settle is marked, and the direct kernel filters it anew. Where a transform's squares
// leave the type's range, every result is suspect. The thresholds in `Config` come from `_core/guard.py`.
//
// Noise beside an outlier may pass, since the outlier's own results dominate the L2 norm. But pooling can
// hide those behind a NaN from another transform. With `Config::nan_hides_results`, the results that rely on
// an outlier get provisional marks, which `fft_marks` confirms if any transform met a NaN or an infinity.

#pragma once

#include "fft_notes.cuh"
#include "fft_witness.cuh"

struct Scale {
  // What a transform's noise is proportional to: the larger of rms(samples) * norm(weights) and `results`. It
  // is infinite if the transform cannot be trusted at all.
  Real noise;
  Real results;  // the rms of the circular results
  Real samples;  // no sample exceeds it
  Real weights;  // their norm
  Real crest;    // the largest sample over their rms
  // Under the fade exception, where a census has found it: the least size in the largest sample's group.
  Real least_of_group = infinity<Real>();
};

DEVICE Scale scale_of(Energy<double> spectral, double weight_energy, double peak) {
  constexpr double per_part = Config::is_hermitian ? 1 : 0.5;
  constexpr double size = Config::tile_points, tiny = Config::least_square, huge = 1 / tiny;
  const bool has_no_weights = weight_energy == 0 && is_finite(spectral.input) && !Config::mask_nan;
  if (has_no_weights || (spectral.input == 0 && is_finite(weight_energy))) return {0, 0, 0, 1, 0};
  // Squares below this may have underflowed, so they count as this much.
  const double underflow_floor = tiny / least(weight_energy, 1.0),
               samples = spectral.input * (per_part / size / size);
  const double results = greatest(per_part * spectral.output, tiny);
  const double square = greatest(greatest(samples, underflow_floor) * weight_energy, results);
  const bool in_range = square < huge && weight_energy * huge > tiny && is_finite(samples + spectral.output);
  const bool roundable = !Config::exact_integer || square * size < Config::most_exact_energy;
  // The bound leaves room for a whole gap, so that a fade is excused only well above it.
  const Real bound = fmax(Real(peak), rough_sqrt(Real(underflow_floor * 0x1p48)));
  return {in_range && roundable ? rough_sqrt(Real(square)) : infinity<Real>(), rough_sqrt(Real(results)),
          bound, Real(sqrt(weight_energy)),
          fmin(Real(peak) / rough_sqrt(Real(greatest(samples, underflow_floor))), Real(2 << tile_bits / 2))};
}

// For a transform whose samples were divided by `unit`, and whose spectrum by `unit_of_weights`. It is as
// if the weights were smaller by the `headroom`.
DEVICE Scale scale_of(Energy<double> spectral, double weight_energy, double peak, Real unit,
                      Real headroom = 1) {
  Real weights_unit = unit_of_weights(weight_energy);
  if (weights_unit != 1) weight_energy = weight_energy / weights_unit / weights_unit;
  weights_unit /= headroom;
  const Scale scale = scale_of(spectral, weight_energy, peak);
  // Where the product of the units leaves the type's range, so do the results, or their noise. A subnormal
  // one is still exact.
  const Real both = unit * weights_unit, noise = scale.noise * both;
  const bool in_range = weights_unit == 1 || (both > 0 && is_finite(noise * (1 << tile_bits / 2 + 2)));
  return {in_range ? noise : infinity<Real>(), scale.results * both, scale.samples * unit,
          scale.weights * weights_unit, scale.crest};
}

// Results below this share of the scale cannot bear its noise in the L2 norm. Where the weights gather smooth
// samples into far more than they would make of white ones, the errors line up too.
DEVICE Real quiet_share(Scale scale) {
  const Real whiteness = quotient(scale.samples, scale.noise) * quotient(scale.weights, scale.crest);
  return quotient(Real(Config::quiet), fmin(fmax(whiteness, Real(1 / Config::coherence)), Real(1)));
}

// A spike's noise is not even: each pass leaves ghosts of it. The strongest land in the thread that holds the
// spike's own results. Weaker ones land anywhere. A spike among the samples shows in their crest; one that
// the weights have gathered leaves the other threads quiet beside the rms, and is at most the `largest` sum.
struct LocalNoise {
  Real seen, feared;
};

DEVICE LocalNoise local_noise(Scale scale, Real thread_peak, Real largest) {
  const Real seen = fmax(scale.noise * fmax(scale.crest * Real(Config::weak_ghosts), Real(1)),
                         thread_peak * Real(Config::strong_ghosts));
  const Real gathered = fmin(scale.noise * (1 << (tile_bits + 1) / 2), largest);
  return {seen, thread_peak >= scale.results / 2 ? seen : fmax(seen, gathered * Real(Config::weak_ghosts))};
}

// What one thread's results show by themselves.
struct Findings {
  Slots small = 0;   // these need a witness
  Slots faulty = 0;  // for these, none would do
  Real threshold = 0;
  Real sure = 0;  // the same, without what it allows for a spike that some other thread may hold
  // If the warp's results are, taken together, too small beside the noise: what their magnitudes must reach.
  Real shortfall = 0;
  // Under the fade exception:
  Real least_loud = infinity<Real>();  // see `Witnesses`
  // Windows that hold a sample of this size are excused, in every thread.
  Real group_floor = infinity<Real>();
};

// One block's share of a transform's results, on their way through the guard.
class Inspection {
 public:
  Slots kept;  // the results that this thread is to deliver

  DEVICE Inspection(const Problem& problem, const Overlap& overlap, const Guard& guard,
                    const Position& origin, int thread, Notes& notes)
      : problem(problem), overlap(overlap), guard(guard), origin(origin), thread(thread), notes(notes) {
    kept = tile(0).kept_slots(thread);
    if (tiles_per_transform == 2) kept |= Slots(tile(1).kept_slots(thread)) << 32;
  }

  DEVICE FftTile tile(int which) const { return {problem, overlap, origin, which}; }

  // Tells the direct kernel, with each later mark, that they are finite.
  DEVICE void trust_weights() { mark = marked_with_finite_weights; }

  // `hides_results` tells that an outlier's results may be lost to a NaN, and `hides_most` that nearly all of
  // those `kept` will be. The whole warp must call it.
  template <class Held>
  DEVICE Findings inspect(Held& points, Scale scale, bool hides_results = false, bool hides_most = false) {
    Findings found;
    if (!is_finite(scale.noise)) {
      notes.any_hopeless = true;
      found.faulty = kept;
      return found;
    }
    trust_weights();
    if constexpr (Config::exact_integer) return found;
    if constexpr (Config::nan_hides_results)
      mark_tiles(quiet_runs(points, scale.results * quiet_share(scale)), guard.direct_tiling.tiles);
    const auto size = [&](int slot, int which) { return size_of(part(points[slot], which)); };
    // The fade exception measures the L2 error on the full result, which crops nothing.
    if (!Config::fade_exception && crops())
      found.shortfall = shortfall(size, scale.noise * quiet_share(scale));

    Real smallest = infinity<Real>(), peak = 0;
    for_each_slot([&](int slot, int which) {
      smallest = fmin(smallest, size(slot, which));
      peak = fmax(peak, size(slot, which));
    });
    if constexpr (Config::mask_nan) {
      // Dividing by the little weight that a window used would magnify the noise.
      const Real least_weight = scale.noise * Real(Config::few_weights);
      found.faulty = kept & slots_where([&](int slot, int) { return fabs(points[slot].im) < least_weight; });
      if (Config::nan_hides_results && found.faulty) notes.any_hopeless = true;  // an empty window gives NaN
    }
    const auto [seen, noise] = local_noise(scale, peak, most_gain(scale) * scale.samples);
    found.threshold = Real(Config::suspect) * noise;
    if constexpr (Config::fade_exception) excuse_fades(scale, noise, found);
    found.sure = Config::fade_exception ? found.threshold : Real(Config::suspect) * seen;
    if (smallest < found.threshold) {
      found.small =
          kept & slots_where([&](int slot, int which) { return size(slot, which) < found.threshold; });
    }
    if (hides_results) {
      const Real floor = scale.noise * quiet_share(scale);
      const Slots quiet = quiet_runs(points, floor, hides_most);
      found.small |= quiet;
      if (quiet) {
        found.threshold = fmax(found.threshold, floor);
        found.sure = fmax(found.sure, floor);
        found.least_loud = infinity<Real>();
      }
    }
    if constexpr (Config::fade_exception && Config::in_one_kernel && !is_complex<Sample>) {
      if (notes.seems_nonnegative && found.small)
        clamp_noise(points, fmin(noise, fmax(scale.noise, peak)), found);
    }
    return found;
  }

  // The results that do not stand. The whole warp must call it, once the points are no longer needed.
  // Those over samples no larger than `most_quiet` may be given up at once, and so may a warp's crowd.
  DEVICE Slots without_witness(const Findings& found, const Input* x, const Weights& weights,
                               Real most_quiet = 0, int most_searched = every_suspect) const {
    if constexpr (Config::exact_integer) return found.faulty;
    const bool falls_short =
        found.shortfall > 0 &&
        !Witnesses(x, problem, overlap, weights, origin, thread).one_exceeds(kept, found.shortfall);
    if (falls_short && !Config::has_census) return kept;
    const Slots suspects = falls_short ? kept : found.small;
    if (!__any_sync(full_warp_mask, suspects != 0)) return found.faulty;
    return found.faulty |
           Witnesses(x, problem, overlap, weights, origin, thread, found.least_loud)
               .lacking(suspects & ~found.faulty, fmax(found.threshold, falls_short ? found.shortfall : 0),
                        guard.heaviest_tap, most_quiet, most_searched);
  }

  // Leaves the whole transform to a later kernel.
  DEVICE void reject(uint32 transform) const {
    if constexpr (Config::has_levels) {
      if (threadIdx.x > 0) return;
      notes.at<uint32>(
          guard.rejected_at)[guard.lists_all ? transform : atomicAdd(&notes.rejected_count, 1u)] = transform;
    } else if (threadIdx.x < tiles_per_transform) {
      mark_box(threadIdx.x, 0, (1 << tile_bits) - 1, 0);
    }
  }

  // Marks the direct kernel's tiles under `found`, a row of the warp's results at a time. The whole warp must
  // call it.
  DEVICE void mark_tiles(Slots found, Index first_mark = 0) const {
    if (!__any_sync(full_warp_mask, found != 0)) return;
    const Slots any = union_of_lanes(found);
    const int slot = threadIdx.x % warp_size, first = thread - slot | slot_bits(slot);
#pragma unroll 1
    for (int which = 0; which < tiles_per_transform; ++which) {
      if (holds(any, slot, which)) mark_box(which, first, first + warp_size - 1, first_mark);
    }
  }

 private:
  const Problem& problem;
  const Overlap& overlap;
  const Guard& guard;
  const Position& origin;
  const int thread;
  Notes& notes;
  Mark mark = marked;

  // Marks the direct kernel's tiles under the box between two points. A probe in every such tile's length
  // along each side, and one at the far end, meets them all.
  DEVICE void mark_box(int which, int first, int last, Index first_mark) const {
    const FftTile own = tile(which);
    int low[3], high[3], step[3];
#pragma unroll
    for (int side = 0; side < 3; ++side) {
      low[side] = ceil_div(coordinate(first, side), side_stride(side));
      high[side] = least(coordinate(last, side) / side_stride(side), own.kept[side] - 1);
      step[side] = guard.direct_tiling.axes[depth_axis + side].advance.value;
      if (high[side] < low[side]) return;
    }
    for (int plane = low[0]; plane <= high[0]; ++plane) {
      for (int row = low[1]; row < high[1] + step[1]; row += step[1]) {
        for (int column = low[2]; column < high[2] + step[2]; column += step[2]) {
          Position probe = own.origin;
          probe.along[depth_axis] += plane;
          probe.along[row_axis] += least(row, high[1]);
          probe.along[column_axis] += least(column, high[2]);
          notes.mark(first_mark + guard.direct_tiling.tile_of(probe), mark);
        }
      }
    }
  }

  // At least the sum of |weights|.
  DEVICE Real most_gain(Scale scale) const {
    const Axis* sides = problem.axes + depth_axis;
    return rough_sqrt(Real(sides[0].taps * sides[1].taps * sides[2].taps)) * scale.weights;
  }

  // Whether a sample may weigh on this transform's noise, yet hardly on any result of the whole problem.
  DEVICE bool crops() const {
    if (!guard.any_crops) return false;
    bool found = guard.always_crops;
#pragma unroll
    for (int side = 0; side < 3; ++side) {
      const int axis = depth_axis + side;
      const Index reach =
          overlap.partner[axis] + overlap.kept[side] + problem.axes[axis].taps * problem.axes[axis].dilation;
      found |=
          guard.crops[side][0] && origin.along[axis] < problem.axes[axis].taps * problem.axes[axis].dilation;
      found |= guard.crops[side][1] &&
               origin.along[axis] + reach >= problem.axes[axis].outputs * problem.axes[axis].pool;
    }
    return found;
  }

  template <class Size>
  DEVICE Real shortfall(Size size, Real floor) const {
    const Real per_floor = 1 / floor;
    Real energy = 0;
    for_each_slot([&](int slot, int which) {
      const Real ratio = holds(kept, slot, which) ? size(slot, which) * per_floor : 0;
      energy += ratio * ratio;
    });
    const Real missing = sum_lanes(__popcll(kept) - energy);
    return missing > 0 ? floor * rough_sqrt(sum_lanes(Real(__popcll(kept)))) : 0;
  }

  // A lone small result has only cancelled. Where adjacent lanes all hold one,
  // something louder set the noise. Neighbours that are `hidden` vouch for nothing.
  template <class Held>
  DEVICE Slots quiet_runs(Held& points, Real floor, bool hidden = false) const {
    const Slots small =
        slots_where([&](int slot, int which) { return size_of(part(points[slot], which)) < floor; });
    const Slots runs = common_to_lanes<8>(small | ~kept);
    return kept & (hidden ? small : runs);
  }

  // The noise is now weighed against the sum of |weights| times the loudest group in the window. That is at
  // least the magnitude, and at least the weights' norm times any one sample. Any one of the tile's loudest
  // group is enough, and a result that quieter samples could not reach shows one. That group takes in all
  // within a gap of the peak, all that a census shows, and the surveyed group if no sample is louder.
  DEVICE void excuse_fades(Scale scale, Real noise, Findings& found) const {
    const Real enough = noise * Real(Config::fade_suspect);
    found.group_floor = fmax(scale.samples * Real(2 / Config::gap), Real(Config::least_sample));
    found.group_floor = fmin(found.group_floor, scale.least_of_group);
    if (scale.samples < notes.most_loud) found.group_floor = fmin(found.group_floor, Real(notes.least_loud));
    const Real out_of_reach = most_gain(scale) * found.group_floor;
    found.threshold = fmin(enough, found.threshold + out_of_reach);
    found.least_loud = fmin(fmax(enough / scale.weights, Real(Config::least_sample)), found.group_floor);
  }

  // An excused result's sign must not show. The survey saw only some samples, but within the noise, zero is
  // right enough even if it was misled.
  template <class Held>
  DEVICE void clamp_noise(Held& points, Real noise, Findings& found) const {
    found.faulty |= found.small & slots_where([&](int slot, int which) {
                      Real& result = part<Real>(points[slot], which);
                      if (result < 0 && result >= -noise * Real(Config::noise_peak)) result = 0;
                      return result < 0;
                    });
  }
};
