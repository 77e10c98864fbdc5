// The transforms that `fft_tile` rejected, again, one level of sizes at a time from the loudest down:
//
//     load --> settle the windows that hold a NaN, or only zeros --> list outliers --> transform --> inspect
//       ^                                                                                              |
//       +---- without the loud samples, for the suspects whose windows hold none <---------------------+
//
// So the cost follows the data, and not the kernel's size. A suspect whose window holds a loud sample under
// faint weights is stuck, and is summed directly; unless the fade exception lets it stand.

#include "fft_dilate.cuh"
#include "fft_outliers.cuh"
#include "fft_store.cuh"

struct Shared {
  Exchange exchange;
  Suspects suspects;
  Outliers outliers;
  Support support;
  BitTable tables[2];
  alignas(16) uint32 next[2];  // among the rejected transforms; a slow warp may still be reading the last
};

struct Filtered {
  Energy<Real> energy;
  Real ones;  // where NaN is omitted, what a sample's one has become
};

// Replaces the staged samples by their circular correlation, and that by zero where the windows are `empty`.
OUT_OF_LINE Filtered filter_staged(const Point* spectrum, Real unit, Real weights_unit, Slots empty) {
  Exchange& exchange = shared_memory<Shared>().exchange;
  Points points;
  take_points<FirstPass>(points, exchange);
  scale_points(points, 1 / unit, Config::mask_nan ? 1 : 1 / unit);
  const Real level = Config::mask_nan ? balance(points, exchange) : 1;
  scale_points(points, 1, level);
  note_peak(points, exchange);
  transform_forward(points, exchange);
  const Energy<Real> energy = filter_block(points, spectrum, exchange, weights_unit);
  scale_points(points, unit * weights_unit, unit * weights_unit);
#pragma unroll
  for (int bit = 0; bit < tiles_per_transform * points_per_thread; ++bit) {
    const int slot = bit % points_per_thread, which = bit / points_per_thread;
    if (holds(empty, slot, which)) silence(part(points[slot], which));
  }
  put_points<FirstPass>(points, exchange);
  return {energy, level * unit};
}

// One transform's way through the levels.
class Levels {
 public:
  DEVICE Levels(const Input* x, Output* out, const Problem& problem, const Overlap& overlap,
                const Guard& guard, const Weights& weights, const Position& origin, Notes& notes,
                Shared& shared)
      : x(x),
        out(out),
        problem(problem),
        overlap(overlap),
        guard(guard),
        weights(weights),
        origin(origin),
        shared(shared),
        inspection(problem, overlap, guard, origin, threadIdx.x, notes) {
    todo = inspection.kept;
  }

  DEVICE void run(const Point* spectrum, double weight_energy) {
    // Where weights are not finite, even an empty window is not zero.
    if (__syncthreads_or(shared.support.count > most_runs || !is_finite(weight_energy)))
      return inspection.mark_tiles(todo);
    inspection.trust_weights();
#pragma unroll 1
    for (int level = 0; level < guard.most_levels; ++level) {
      if (threadIdx.x == 0) shared.suspects.count = 0;
#pragma unroll 1
      for (int which = 0; which < tiles_per_transform; ++which)
        SampleLoader(x, problem, inspection.tile(which), 0).stage(points, which, threadIdx.x);
      commit_copies();
      await_copies();
      sift(level);
      if (level > 0 && fades_beyond(guard.most_levels - level)) return inspection.mark_tiles(stuck | todo);
      Findings found;
      if (__syncthreads_or(todo != 0)) found = filter(spectrum, weight_energy);
      inspection.kept = todo | nans;
      if (nans) spoil();
      write_unpooled(points, inspection, threadIdx.x, out, problem);
      inspection.kept = todo;
      stuck |= found.faulty;
      todo = inspection.without_witness(found, x, weights) & ~found.faulty;
      if (!__syncthreads_or(shared.suspects.add(todo) > guard.affordable_suspects)) break;
      if (!is_excused && !__syncthreads_or(own_least < ceiling)) break;  // a mask has but one level
    }
    if (__syncthreads_or(shared.suspects.add(stuck) > guard.most_repairs ||
                         shared.suspects.count > guard.most_repairs)) {
      inspection.mark_tiles(stuck | todo);
    } else {
      shared.suspects.repair(x, problem, weights, inspection, overwriter(inspection, out, problem));
    }
  }

 private:
  const Input* const x;
  Output* const out;
  const Problem& problem;
  const Overlap& overlap;
  const Guard& guard;
  const Weights& weights;
  const Position& origin;
  Shared& shared;
  Inspection inspection;
  const StagedPoints points{shared.exchange};

  Slots todo, stuck = 0;
  Slots nans = 0;                    // results that this level settled without a transform
  Slots blank = 0;                   // samples that it does not transform
  Real own_peak = 0, own_least = 0;  // of the others
  Real ceiling = infinity<Real>();   // samples from this size up belong to earlier levels
  bool is_excused = false;           // windows that hold one of those may keep the result they have
  bool hides_results = false;

  DEVICE Slots holding(Slots flagged) { return dilate(flagged, todo, shared.tables, shared.support); }

  DEVICE void spoil() {
    for_each_slot([&](int slot, int which) {
      if (holds(nans, slot, which)) part(points[slot], which) = convert<Sample>(infinity<Real>() * 0);
    });
  }

  // Takes out the samples of earlier levels, and the windows that hold them.
  DEVICE void sift(int level) {
    uint32 louds[2] = {}, zeros[2] = {};
    own_peak = 0, own_least = infinity<Real>();
    for_each_slot([&](int slot, int which) {
      const Sample sample = part(points[slot], which);
      const Real size = size_of(sample);
      const bool is_loud = !(size < ceiling) || (is_complex<Sample> && !is_finite(sample));
      own_peak = fmax(own_peak, is_loud ? 0 : size);
      own_least = size > 0 ? fmin(own_least, size) : own_least;
      if (is_loud) louds[which] |= 1u << slot;
      if (size == 0) zeros[which] |= 1u << slot;
    });
    const Slots loud = Slots(louds[1]) << 32 | louds[0];
    blank = loud | Slots(zeros[1]) << 32 | zeros[0];
    nans = 0;
    if (!__syncthreads_or(loud != 0)) return;

    const Slots not_numbers = !loud ? 0 : slots_where([&](int slot, int which) {
      Sample& sample = part(points[slot], which);
      const bool found = !is_complex<Sample> && is_nan(sample);
      if (holds(loud, slot, which)) silence(sample);
      return found;
    });
    if (level == 0) hides_results = true, nans = holding(not_numbers);
    todo &= ~nans;
    const Slots covered = holding(loud & ~not_numbers);
    stuck |= is_excused ? 0 : covered;
    todo &= ~covered;
  }

  // Whether the samples go on down from the last level, and then further than so many levels reach.
  DEVICE bool fades_beyond(int levels) const {
    Real reach = ceiling;
    for (int level = 0; level <= levels; ++level) reach *= Real(Config::level_ratio);
    return __syncthreads_or(own_peak > ceiling / 2) && __syncthreads_or(todo != 0 && own_least < reach);
  }

  // Turns the points into sums, and sets the next level's ceiling.
  DEVICE Findings filter(const Point* spectrum, double weight_energy) {
    const Real peak = take_outliers(points, own_peak, blank, shared.outliers);
    Findings found;
    if (__syncthreads_or(blank != every_slot) || Config::mask_nan) {
      if (guard.levels_need_holes && !hides_results) {
        found.faulty = todo;
        return found;
      }
      found = transform(spectrum, weight_energy, peak);
    }
    if (shared.outliers.count > 0 && shared.outliers.count <= most_outliers) {
      found.faulty |= add_outliers(points, todo, shared.outliers, problem,
                                   weights.arrays[0] + offset_of<&Axis::kernel_step>(problem, origin));
      if (found.small)
        found.small &= slots_where(
            [&](int slot, int which) { return size_of(part(points[slot], which)) < found.threshold; });
    }
    is_excused = found.group_floor <= peak && !hides_results;
    ceiling = is_excused ? found.group_floor : peak * Real(Config::level_ratio);
    return found;
  }

  DEVICE Findings transform(const Point* spectrum, double weight_energy, Real peak) {
    const Slots empty = __syncthreads_or(blank != 0) ? todo & ~holding(every_slot & ~blank) : 0;
    if constexpr (Config::mask_nan) {
      // Zeros that are present still need their weights' sum.
      const Slots present = slots_where([&](int slot, int) { return points[slot].im != 0; });
      if (__syncthreads_or(empty != 0)) nans |= empty & ~holding(present);
      todo &= ~nans;
    }
    // In units of the peak, no square leaves the type's range.
    const Real unit = peak > 0 ? power_of_two(peak) : 1;
    const auto [energy, ones] = filter_staged(spectrum, unit, unit_of_weights(weight_energy), empty);
    const Scale scale =
        scale_of({energy.input, energy.output}, weight_energy, block_peak(shared.exchange), unit);
    inspection.kept = Config::mask_nan ? todo : todo & ~empty;
    Findings found = inspection.inspect(points, scale, hides_results);
    found.small &= ~empty;
    if constexpr (Config::mask_nan)
      for_each_slot([&, ones = ones](int slot, int) { points[slot].im /= ones; });
    return found;
  }
};

// One wave of blocks is launched, and usually finds nothing to do. Costs differ,
// so they share the work as it comes.
extern "C" __global__ void __launch_bounds__(block_threads, Config::blocks_per_multiprocessor)
    fft_levels(const Input* __restrict__ x, Output* __restrict__ out, const __grid_constant__ Problem problem,
               const __grid_constant__ Tiling tiling, const __grid_constant__ Overlap overlap,
               const __grid_constant__ Guard guard, const __grid_constant__ Weights weights, Point* spectra,
               const Energy<double>* __restrict__ weight_energies, Notes* notes) {
  Shared& shared = shared_memory<Shared>();
  Index supported = -1;
  for (uint32 number = blockIdx.x, turn = 0; number < notes->rejected_count;
       number = shared.next[turn], turn ^= 1) {
    const uint32 transform = notes->at<uint32>(guard.rejected_at)[number];
    if (transform != not_rejected) {
      const Position origin = tiling.origin(transform);
      const Index kernel = overlap.kernel_at(origin);
      if (kernel != supported) {
        const StagedPoints points(shared.exchange);
        load_weights(points, problem, weights, overlap, supported = kernel, threadIdx.x);
        const uint32 nonzero = slots_where([&](int slot, int) { return !is_zero(points[slot]); });
        find_support(nonzero, shared.tables[0], shared.support);
      }
      // Where `fft_tile` keeps no spectra, each block here has room for one.
      Point* spectrum = spectra + int64(Config::makes_spectra ? blockIdx.x : kernel) * points_per_block;
      double weight_energy;
      if constexpr (Config::makes_spectra) {
        Points points;
        take_points<FirstPass>(points, shared.exchange);
        weight_energy = make_spectrum(points, spectrum, shared.exchange);
      } else {
        weight_energy = weight_energies[kernel].input;
      }
      Levels(x, out, problem, overlap, guard, weights, origin, *notes, shared).run(spectrum, weight_energy);
    }
    if (notes->rejected_count <= gridDim.x) return;
    if (threadIdx.x == 0) shared.next[turn] = gridDim.x + atomicAdd(&notes->taken_count, 1u);
    __syncthreads();
  }
}
