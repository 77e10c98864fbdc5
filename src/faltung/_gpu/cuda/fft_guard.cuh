// The guard, which keeps an FFT from showing in its results.
//
// An FFT spreads its rounding noise evenly over a tile, so the noise can swamp a result that is small for its
// tile: the zero under a window of silence, or anything near an outlier. Such a result is a suspect.
//
//     a few suspects   are listed, summed again exactly, and overwritten
//     many             their tiles of the direct kernel are marked, and a later launch filters those anew
//
// Where a transform holds a NaN or an infinity, or its squares leave the type's range, every result is
// suspect. The thresholds in `Config` come from `_core/guard.py`.
//
// Noise beside an outlier may pass, since the outlier's own results dominate the L2 norm. But pooling can
// hide those behind a NaN from another transform. With `Config::nan_hides_results`, the results that rely on
// an outlier get provisional marks, which `fft_marks` confirms if any transform met a NaN or an infinity:
//
//     marks:  | one for each direct tile | a provisional one for each | whether a result is not finite |

#pragma once

#include "exact.cuh"
#include "fft_tiles.cuh"

struct alignas(16) Guard {
  // Along each side, for the first tile and the last: whether it has samples with hardly any result.
  int32 crops[3][2];
  int32 always_crops, any_crops;
  Tiling direct_tiling;
};

constexpr int most_suspects = Config::most_suspects;

struct alignas(16) Suspects {
  Wide parts[most_suspects];
  int names[most_suspects];  // a point's index, times two, plus which tile
  int count;
};

// Suspects that a later kernel will sum again. Their positions follow the count.
struct alignas(16) Worklist {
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

// A set of one thread's results: bit `32 * which + slot`.
using Slots = uint64;

struct Scale {
  // What a transform's noise is proportional to: the larger of rms(samples) * norm(weights) and `results`. It
  // is infinite if the transform cannot be trusted at all.
  Real noise;
  Real results;  // the rms of the circular results
};

DEVICE Scale scale_of(Energy<double> spectral, double weight_energy) {
  constexpr double size = 1ll << tile_bits, tiny = Config::least_square, huge = 1 / tiny;
  const double infinity = __uint_as_float(0x7f800000);
  const double samples = spectral.input * (0.5 / size / size);
  const double square = greatest(samples * weight_energy, 0.5 * spectral.output);
  if (spectral.input == 0 && is_finite(weight_energy)) return {0, 0};
  const bool in_range = samples > tiny && square > tiny && square < huge && weight_energy > tiny * tiny;
  const bool roundable = !Config::exact_integer || square * size < Config::most_exact_energy;
  const bool trusted = in_range && roundable && is_finite(spectral.output);
  return {trusted ? rough_sqrt(Real(square)) : Real(infinity), rough_sqrt(Real(0.5 * spectral.output))};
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

// A spike's noise is not even: each pass leaves ghosts of it. The strongest land in the thread that holds the
// spike's own results. Fainter ones land in others, which can tell by being quiet beside the rms.
DEVICE Real local_noise(Scale scale, Real thread_peak) {
  constexpr Real faint_ghosts = (1 << (tile_bits + 1) / 2) * Config::faint_ghosts;
  return thread_peak < scale.results / 2 ? scale.noise * faint_ghosts
                                         : fmax(scale.noise, thread_peak * Real(Config::strong_ghosts));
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
        suspects(suspects) {
    kept = tile(0).kept_slots(thread);
    if (tiles_per_transform == 2) kept |= Slots(tile(1).kept_slots(thread)) << 32;
  }

  DEVICE bool keeps(int slot, int which) const { return uint32(kept >> 32 * which) >> slot & 1; }

  DEVICE FftTile tile(int which) const { return {problem, overlap, origin, which}; }

  // The suspects among this thread's results. The whole warp must call it.
  DEVICE Slots find(Points& points, Scale scale) const {
    const bool hopeless =
        !is_finite(scale.noise) || (!Config::exact_integer && crops() && is_quiet(points, scale.noise));
    const Real presence_weight = Config::mask_nan ? Config::suspect / Config::few_weights : 0;
    const auto size = [&](int slot, int which) {
      return size_of(part(points[slot], which), presence_weight);
    };
    Real smallest = scale.noise, peak = 0;
    for_results([&](int slot, int which) {
      smallest = fmin(smallest, size(slot, which));
      peak = fmax(peak, size(slot, which));
    });
    const Real threshold = Config::exact_integer ? 0 : Real(Config::suspect) * local_noise(scale, peak);
    if constexpr (Config::nan_hides_results) mark_provisionally(points, scale);
    if (!hopeless && smallest >= threshold) return 0;
    const Slots small = where([&](int slot, int which) { return size(slot, which) < threshold; });
    return hopeless ? kept : kept & small;
  }

  // Adds to the block's list, as far as there is room. `suspects.count` starts at zero.
  DEVICE void list(Slots found) const {
    if (!found) return;
    int place = atomicAdd(&suspects.count, __popcll(found));
    for (; found && place < most_suspects; found &= found - 1)
      suspects.names[place++] = name(__ffsll(found) - 1);
  }

  // Marks the direct kernel's tile under each of these results.
  DEVICE void mark(Slots found, Index first_mark = 0) const {
    for (; found; found &= found - 1)
      marks[first_mark + guard.direct_tiling.tile_of(position(name(__ffsll(found) - 1)))] = true;
  }

  // After a barrier: how many are listed, unless they overflowed the list.
  DEVICE int count() const { return suspects.count; }
  DEVICE Position listed(int suspect) const { return position(suspects.names[suspect]); }

  // After a barrier: calls deliver(which tile, index, sum) with each suspect's exact sum; or if they are too
  // many, leaves both tiles to the direct kernel.
  template <class Deliver>
  DEVICE void repair(const Input* x, const Weights& weights, Deliver deliver) const {
    constexpr int warps = threads_per_tile / warp_size;
    const int count = suspects.count;
    if (count > most_suspects) mark_tiles();
    if (count == 0 || count > most_suspects) return;
    // With few suspects, several warps take a slice of each window.
    int slice_bits = 0;
    while (count << (slice_bits + 1) <= warps) ++slice_bits;
    const int slices = 1 << slice_bits;
    for (int item = threadIdx.x / warp_size; item < count * slices; item += warps) {
      const Wide sum =
          sum_slice(x, problem, weights, listed(item >> slice_bits), item & (slices - 1), slices);
      if (threadIdx.x % warp_size == 0) suspects.parts[item] = sum;
    }
    __syncthreads();
    for (int suspect = threadIdx.x; suspect < count; suspect += threads_per_tile) {
      Wide sum = {};
      for (int slice = 0; slice < slices; ++slice) sum = sum + suspects.parts[suspect * slices + slice];
      deliver(suspects.names[suspect] % 2, suspects.names[suspect] / 2, convert<Accumulator>(sum));
    }
  }

 private:
  template <class Visit>
  DEVICE static void for_results(Visit visit) {
#pragma unroll
    for (int which = 0; which < tiles_per_transform; ++which) {
#pragma unroll
      for (int slot = 0; slot < points_per_thread; ++slot) visit(slot, which);
    }
  }

  template <class Test>
  DEVICE static Slots where(Test test) {
    uint32 found[2] = {};
    for_results([&](int slot, int which) { found[which] |= test(slot, which) ? 1u << slot : 0; });
    return Slots(found[1]) << 32 | found[0];
  }

  const Problem& problem;
  const Overlap& overlap;
  const Guard& guard;
  const Position& origin;
  const int thread;
  bool* const marks;
  Suspects& suspects;
  Slots kept;

  DEVICE int name(int bit) const { return 2 * (thread | TopPass::slot_bits(bit % 32)) + bit / 32; }
  DEVICE Position position(int name) const { return tile(name % 2).position(name / 2); }

  // Probing once in every direct tile's length along each side, and at the far end, meets them all.
  DEVICE void mark_tiles() const {
    if (threadIdx.x >= tiles_per_transform) return;
    const FftTile own = tile(threadIdx.x);
    const int planes = least(own.kept[0], side_size(0)), rows = own.kept[1], columns = own.kept[2];
    const int down = guard.direct_tiling.axes[row_axis].advance.value;
    const int across = guard.direct_tiling.axes[column_axis].advance.value;
    for (int plane = 0; plane < planes; ++plane) {
      for (int row = 0; row < rows + down - 1; row += down) {
        for (int column = 0; column < columns + across - 1; column += across) {
          Position probe = own.origin;
          probe.along[depth_axis] += plane;
          probe.along[row_axis] += least(row, rows - 1);
          probe.along[column_axis] += least(column, columns - 1);
          marks[guard.direct_tiling.tile_of(probe)] = true;
        }
      }
    }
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

  // A lone small result has only cancelled. Where adjacent lanes all hold one, something louder set the
  // noise.
  DEVICE void mark_provisionally(Points& points, Scale scale) const {
    const Index tiles = guard.direct_tiling.tiles;
    const Real floor = scale.results * Real(Config::quiet);
    const Slots small = where([&](int slot, int which) { return value_size(points, slot, which) < floor; });
    mark(kept & reduce_lanes<8>(small | ~kept, [](Slots a, Slots b) { return a & b; }), tiles);
    // Where NaN is omitted, an empty window gives one.
    const Real least_weight = scale.noise * Real(Config::few_weights);
    const auto is_thin = [&](int slot, int) { return fabs(points[slot].im) < least_weight; };
    if (!is_finite(scale.noise) || (Config::mask_nan && (kept & where(is_thin)))) marks[2 * tiles] = true;
  }

  DEVICE static Real value_size(Points& points, int slot, int which) {
    return Config::mask_nan ? fabs(points[slot].re) : size_of(part(points[slot], which), 1);
  }

  // Whether this warp's kept results are, taken together, too small beside the noise.
  DEVICE bool is_quiet(Points& points, Real scale) const {
    const Real floor = scale * Real(Config::quiet);
    Real excess = 0;
    for_results([&](int slot, int which) {
      const Real size = value_size(points, slot, which);
      if (keeps(slot, which)) excess += size * size - floor * floor;
    });
    return sum_lanes(excess) < 0;
  }
};
