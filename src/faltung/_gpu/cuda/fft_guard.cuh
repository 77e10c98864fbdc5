// The guard, which keeps an FFT from showing in its results.
//
// An FFT spreads its rounding noise evenly over a tile, so the noise can swamp a result that is small for its
// tile: the zero under a window of silence, or anything near an outlier. Such a result is a suspect.
//
//     a suspect alone       the block sums it again, exactly, and overwrites it
//     suspects in a crowd   their tiles of the direct kernel are marked, and a later launch filters those
//     anew
//
// Where a transform holds a NaN or an infinity, or its squares leave the type's range, every result is
// suspect.

#pragma once

#include "exact.cuh"
#include "fft_tiles.cuh"

// Thresholds, as shares of a tile's scale. `fft/guard.py` gives the reasons for their values.
struct alignas(16) Guard {
  double suspect;      // a result below this
  double few_weights;  // where NaN is omitted, a sum of the weights used below this
  double quiet;        // results whose rms is below this, in a tile whose loud samples may have no result
  int32 crops[3][2];   // along each side: whether that can be so in the first tile, and in the last
  int32 always_crops;
  Tiling direct_tiling;
};

constexpr int most_suspects = tile_bits == Config::block_bits ? 256 : 64, crowd = 3;

struct alignas(16) Suspects {
  Wide parts[most_suspects];
  int names[most_suspects];  // a point's index, times two, plus which tile
  int count;
};

// Lone suspects that a later kernel will sum again. Their positions follow the count.
struct alignas(16) Backlog {
  int count;

  DEVICE Position* positions() const { return (Position*)(this + 1); }
};

// A warp's part of the exact sum at `position`. Lanes spread along the innermost taps as far as those go,
// then over rows; slices divide the outermost axis.
DEVICE Wide sum_slice(const Input* x, const Problem& problem, const Weights& weights,
                      const Position& position, int slice, int slices) {
  constexpr int filtered = filtered_before(rank);
  const Index taps = problem.axes[last_filtered()].taps;
  const int lane = threadIdx.x % warp_size;
  const int across = taps <= 16 ? 4 : taps <= 32 ? 8 : 16, down = warp_size / across;
  const Share columns = {lane % across, across};
  const Shares shares = filtered < 2    ? Shares{{{slice * warp_size + lane, slices * warp_size}}}
                        : filtered == 2 ? Shares{{columns, {slice * down + lane / across, slices * down}}}
                                        : Shares{{columns, {lane / across, down}, {slice, slices}}};
  return sum_lanes(WindowSum(problem, weights, position, shares)(x));
}

// A set of one thread's results: bit `2 * slot + which`.
using Slots = uint64;

// The size that a transform's noise is proportional to: the larger of rms(samples) * norm(weights) and the
// rms of its circular results. It is infinite if the transform cannot be trusted at all.
DEVICE Real scale_of(Energy<double> spectral, double weight_energy) {
  constexpr double size = 1ll << tile_bits, tiny = sizeof(Real) == 4 ? 1e-30 : 1e-280, huge = 1 / tiny;
  const double infinity = __uint_as_float(0x7f800000);
  const double samples = spectral.input * (0.5 / size / size);
  const double square = greatest(samples * weight_energy, 0.5 * spectral.output);
  if (spectral.input == 0 && is_finite(weight_energy)) return 0;
  const bool in_range = samples > tiny && square > tiny && square < huge && weight_energy > tiny * tiny;
  // Whole numbers are recovered by rounding if even the sum of all the noise stays below a quarter.
  const bool roundable = !Config::whole || square * size < 0x1p95;
  return in_range && roundable && is_finite(spectral.output) ? sqrt(Real(square)) : Real(infinity);
}

template <class T>
DEVICE Real size_of(T result, Real presence_weight) {
  if constexpr (Config::mask_nan) {
    return fmin(fabs(result.re), fabs(result.im) * presence_weight);
  } else if constexpr (is_complex<T>) {
    return fmax(fabs(result.re), fabs(result.im));
  } else {
    return fabs(result);
  }
}

// One block's share of a transform's results, on their way through the guard.
class Inspection {
 public:
  DEVICE Inspection(const Problem& problem, const Overlap& overlap, const Guard& guard,
                    const Position& origin, int thread, bool* marks, Suspects& suspects)
      : problem(problem),
        overlap(overlap),
        guard(guard),
        origin(origin),
        thread(thread),
        marks(marks),
        suspects(suspects) {}

  DEVICE FftTile tile(int which) const { return {problem, overlap, origin, which}; }

  // Lists the lone suspects among `points`, and marks for the crowds. `suspects.count` starts at zero.
  DEVICE void inspect(Points& points, Real scale) {
    const bool hopeless = !is_finite(scale) || (crops() && is_quiet(points, scale));
    const Real threshold = Config::whole ? 0 : scale * Real(guard.suspect);
    const Real presence_weight = Config::mask_nan ? guard.suspect / guard.few_weights : 0;
    Real smallest = threshold;
    for_results([&](int slot, int which) {
      smallest = fmin(smallest, size_of(part(points[slot], which), presence_weight));
    });
    if (!__any_sync(whole_warp, hopeless || smallest < threshold)) return;

    Slots small = hopeless ? ~Slots() : 0;
    for_results([&](int slot, int which) {
      if (size_of(part(points[slot], which), presence_weight) < threshold)
        small |= Slots(1) << (2 * slot + which);
    });
    sort_out(small & results_mask);
  }

  // After a barrier: calls deliver(which tile, index, sum) for each lone suspect, with its exact sum.
  template <class Deliver>
  DEVICE void repair(const Input* x, const Weights& weights, Deliver deliver) const {
    const int count = listed(), warps = blockDim.x / warp_size;
    if (count == 0) return;
    // With few suspects, several warps take a slice of each window.
    const int slices = greatest(warps / count, 1);
    for (int item = threadIdx.x / warp_size; item < count * slices; item += warps) {
      const Wide sum = sum_slice(x, problem, weights, position_of(item / slices), item % slices, slices);
      if (threadIdx.x % warp_size == 0) suspects.parts[item] = sum;
    }
    __syncthreads();
    for (int suspect = threadIdx.x; suspect < count; suspect += blockDim.x) {
      Wide sum = {};
      for (int slice = 0; slice < slices; ++slice) sum = sum + suspects.parts[suspect * slices + slice];
      deliver(suspects.names[suspect] % 2, suspects.names[suspect] / 2, convert<Sum>(sum));
    }
  }

  // After a barrier: leaves the lone suspects to a later kernel instead.
  DEVICE void defer(Backlog& backlog) const {
    if (int(threadIdx.x) < listed())
      backlog.positions()[atomicAdd(&backlog.count, 1)] = position_of(threadIdx.x);
  }

  template <class Visit>
  DEVICE static void for_results(Visit visit) {
#pragma unroll
    for (int which = 0; which < tiles_per_transform; ++which) {
#pragma unroll
      for (int slot = 0; slot < points_per_thread; ++slot) visit(slot, which);
    }
  }

 private:
  static constexpr Slots results_mask =
      (tiles_per_transform == 2 ? ~Slots() : 0x5555555555555555) >> (64 - 2 * points_per_thread);

  const Problem& problem;
  const Overlap& overlap;
  const Guard& guard;
  const Position& origin;
  const int thread;
  bool* const marks;
  Suspects& suspects;
  Slots lone = 0;

  DEVICE void mark(int bit) const {
    marks[guard.direct_tiling.tile_of(tile(bit % 2).position(thread | TopPass::slot_bits(bit / 2)))] = true;
  }

  // How many suspects the list holds. If they were too many for it, each thread marks for its own.
  DEVICE int listed() const {
    if (suspects.count <= most_suspects) return suspects.count;
    for (Slots rest = lone; rest; rest &= rest - 1) mark(__ffsll(rest) - 1);
    return 0;
  }

  DEVICE Position position_of(int suspect) const {
    return tile(suspects.names[suspect] % 2).position(suspects.names[suspect] / 2);
  }

  // A slot's results in one warp are neighbours, so a crowd shows in a ballot.
  DEVICE void sort_out(Slots small) {
    const FftTile first = tile(0), second = tile(1);
    for (Slots rest = reduce_lanes<warp_size>(small, [](Slots a, Slots b) { return a | b; }); rest;
         rest &= rest - 1) {
      const int bit = __ffsll(rest) - 1;
      const bool mine =
          (small >> bit & 1) && (bit % 2 ? second.keeps(thread, bit / 2) : first.keeps(thread, bit / 2));
      const bool crowded = __popc(__ballot_sync(whole_warp, mine)) >= crowd;
      if (!mine) continue;
      if (crowded) {
        mark(bit);
      } else {
        lone |= Slots(1) << bit;
        const int place = atomicAdd(&suspects.count, 1);
        if (place < most_suspects)
          suspects.names[place] = 2 * (thread | TopPass::slot_bits(bit / 2)) + bit % 2;
      }
    }
  }

  // Whether a sample may weigh on this transform's noise, yet hardly on any result of the whole problem.
  DEVICE bool crops() const {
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

  // Whether this warp's kept results are, taken together, too small beside the noise.
  DEVICE bool is_quiet(Points& points, Real scale) const {
    const FftTile tiles[] = {tile(0), tile(1)};
    const Real floor = scale * Real(guard.quiet);
    Real excess = 0;
    for_results([&](int slot, int which) {
      const Real size = Config::mask_nan ? points[slot].re : size_of(part(points[slot], which), 1);
      if (tiles[which].keeps(thread, slot)) excess += size * size - floor * floor;
    });
    return sum_lanes(excess) < 0;
  }
};
