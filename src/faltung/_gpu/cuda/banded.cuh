// Dense weights on 8- and 16-bit samples, by tensor cores: a row of the kernel is a banded matrix.
//
//     x --stage--> patch of halves --times a band for each row of weights--> fragments --store--> out
//
// A warp's fragments interleave their rows, so samples that are read once serve each of them in turn. The
// tensor cores truncate, so they add up one row of a window only, smallest part first.

#include "band.cuh"
#include "half_patch.cuh"
#include "store_fragments.cuh"
#include "taps.cuh"

constexpr int row_taps = Config::row_taps, column_taps = Config::column_taps, taps = row_taps * column_taps;
constexpr int blocks = (HalfPatch::columns - tile_columns) / 8 + 1;  // of 8 samples, under 8 sums

using Taps = TapsArgument<taps>;
using RowBand = Band<8, 8 * blocks>;

struct Shared {
  union {
    HalfPatch::Buffer patch;
    StoreBuffer store_buffer;
  };
  RowBand bands[planes][row_taps];
  alignas(16) float peaks[planes][warps_across];
};

// ---- The weights ----

DEVICE void clear_bands(Shared& shared) {
  auto* vectors = reinterpret_cast<Words<16>*>(shared.bands);
#pragma unroll
  for (int first = 0; first < sizeof shared.bands / 16; first += threads_per_tile) {
    if (first + threadIdx.x < sizeof shared.bands / 16) vectors[first + threadIdx.x] = {};
  }
}

// float16 holds too narrow a range for all weights at once. A round puts those that it can into the bands,
// from the largest under the last round's floor down. One is usual.
struct Round {
  float unit = 0, floor = infinity<float>();  // of this plane's weights
  bool is_last = false;                       // for the whole block
};

// The whole block must come here. The bands and the patch can then be read.
DEVICE Round next_round(const Round& last, const Problem& problem, const Weights& weights,
                        const Position& origin, Shared& shared) {
  constexpr int count = ceil_div(taps, threads_across);
  float own[count], peak = 0;
#pragma unroll
  for (int n = 0; n < count; ++n) {
    const uint32 tap = thread_across() + n * threads_across;
    own[n] = weight_at(problem, weights, in_own_plane(origin), 0, tap / column_taps, tap % column_taps);
    if (is_bfloat || !is_finite(own[n])) continue;
    if (fabs(own[n]) >= last.floor) own[n] = 0;
    peak = fmax(peak, fabs(own[n]));
  }
  if constexpr (!is_bfloat) {
    peak = max_lanes(peak);
    if (lane() == 0) shared.peaks[own_plane()][thread_across() / warp_size] = peak;
  }
  __syncthreads();
  if constexpr (!is_bfloat) {
#pragma unroll
    for (int warp = 0; warp < warps_across; ++warp) peak = fmax(peak, shared.peaks[own_plane()][warp]);
  }
  const Scale scale(peak);
  bool any_waits = false;
#pragma unroll
  for (int n = 0; n < count; ++n) {
    const uint32 tap = thread_across() + n * threads_across;
    if (tap >= taps) break;
    const bool waits = own[n] != 0 && fabs(own[n]) < scale.floor();
    any_waits |= waits;
    RowBand& band = shared.bands[own_plane()][tap / column_taps];
    band.put<true>(Config::lead + tap % column_taps * channels, waits ? 0 : own[n] * scale.factor());
  }
  await_copies();
  return {scale.inverse() * sample_unit, scale.floor(), !__syncthreads_or(any_waits) || is_bfloat};
}

// ---- The products ----

// The samples under one fragment of each of one or two adjacent strips, for one row of weights.
//
// A product takes two blocks from four adjacent registers. Under an odd number of blocks both strips can use
// the same fours, if the block that goes alone is the first strip's last and the second strip's first.
template <int strips>
class SampleRow {
 public:
  template <class Map>
  DEVICE void load(const uint16* first, Map map) {
    repeat<ceil_div(loaded, 2)>([&](auto n) {
      constexpr int block = 2 * n.value,
                    column = 8 * (block < second || is_shared ? block : block - second + 1);
      load_matrices<2 * least(loaded - block, 2)>(pairs + 2 * block, first + column);
    });
#pragma unroll
    for (uint32& pair : pairs) pair = map(pair);
  }

  DEVICE void multiply(Fragment& sums, int strip, const uint32 (&band)[blocks]) const {
    const uint32* own = pairs + 2 * second * strip;
    const int odd = is_shared ? (blocks - 1) * (1 - strip) : blocks;
    if (is_shared) multiply_matrices<is_bfloat, 8>(sums.at, own + 2 * odd, band + odd);
#pragma unroll
    for (int block = odd == 0; block + 1 < blocks; block += 2)
      multiply_matrices<is_bfloat, 16>(sums.at, own + 2 * block, band + block);
  }

 private:
  static constexpr bool is_shared = blocks % 2;
  static constexpr int second = is_shared ? 1 : blocks;  // where the second strip's blocks begin
  static constexpr int loaded = blocks + (strips - 1) * second;

  uint32 pairs[2 * loaded];
};

// Adds `factor` times the sums of one or two strips, from the warp's `first` on. Pairs of samples and of
// weights go through a function each.
template <int count, int used_parts, class OfSamples, class OfWeights>
DEVICE void accumulate(Strip* strips, int first, float factor, const Problem& problem, const Shared& shared,
                       OfSamples of_samples, OfWeights of_weights) {
  using Patch = HalfPatch::Buffer;
  constexpr int ring = fragments_down;
  const uint16* corner = shared.patch.at[own_plane()] + Patch::offset(lane() % 16 * row_spacing) +
                         warp_column() + 8 * first + lane() / 16 * 8;
  const RowBand* bands = shared.bands[own_plane()];
  SampleRow<count> samples[ring];
#pragma unroll
  for (int row = 0; row < ring - 1; ++row) samples[row].load(corner + Patch::offset(row), of_samples);

  const auto add_row = [&](int row) {
    samples[(row + ring - 1) % ring].load(corner + Patch::offset(row + ring - 1), of_samples);
    uint32 band[used_parts][blocks];  // read again where the second strip pairs its blocks differently
#pragma unroll
    for (int strip = 0; strip < count; ++strip) {
#pragma unroll
      for (int n = 0; n < used_parts * blocks; ++n) {
        if (strip == 0 || blocks % 2)
          band[n / blocks][n % blocks] = of_weights(bands[row].block(n / blocks, n % blocks * 8));
      }
#pragma unroll
      for (int fragment = 0; fragment < ring; ++fragment) {
        Fragment line = {};
#pragma unroll
        for (int part = used_parts - 1; part >= 0; --part)
          samples[(row + fragment) % ring].multiply(line, strip, band[part]);
        strips[strip].at[fragment].add(factor, line);
      }
    }
  };
  // Rows are counted at run time. Without a branch between them, ptxas overlaps so many that it spills sums.
  int left = row_taps <= ring ? row_taps : problem.axes[row_axis].taps;
#pragma unroll 1
  for (;; corner += Patch::offset(ring), bands += ring) {
#pragma unroll
    for (int row = 0; row < ring; ++row) {
      add_row(row);
      if (--left == 0) return;
    }
  }
}

constexpr auto unchanged = [](uint32 pair) { return pair; };

// The whole block must come here.
DEVICE void add_later_rounds(Sums& sums, Round round, const Problem& problem, const Weights& weights,
                             const Position& origin, Shared& shared) {
  while (!round.is_last) {
    round = next_round(round, problem, weights, origin, shared);
#pragma unroll 1
    for (int strip = 0; strip < fragments_across; ++strip) {
      Strip own = sums.strips[strip];
      accumulate<1, parts>(&own, strip, round.unit, problem, shared, unchanged, unchanged);
      sums.strips[strip] = own;
    }
  }
}

// ---- Repair ----
//
// A band's zeros spread a NaN or an infinity beyond its windows. So the finite samples are summed again
// alone, and two more products say what else each window holds: how many other samples lie under weights
// that are not zero, and by how many their products of +inf outnumber those of -inf.

constexpr uint32 half_one = is_bfloat ? 0x3f80 : 0x3c00, half_infinity = is_bfloat ? 0x7f80 : 0x7c00;
constexpr uint32 both = 0x10001, signs = 0x8000 * both;
constexpr float balance_unit = 0x1p-12f;  // a float holds the count, and the balance as its fraction
static_assert(taps * balance_unit < 0.5f);

// 1 in each half of a pair whose size has at least these bits.
DEVICE uint32 at_least(uint32 pair, uint32 bits) {
  return (pair & ~signs) + (0x8000 - bits) * both >> 15 & both;
}

DEVICE void tally_non_finite(Strip& tallies, int strip, const Problem& problem, const Shared& shared) {
  const auto non_finite = [](uint32 pair) { return at_least(pair, half_infinity); };
  const auto infinite = [=](uint32 pair) { return non_finite(pair) - at_least(pair, half_infinity + 1); };
  const auto non_zero = [](uint32 pair) { return at_least(pair, 1) * half_one; };
  uint32 infinities = 0;
  const auto count = [&](uint32 pair) {
    infinities |= infinite(pair);
    return non_finite(pair) * half_one;
  };
  accumulate<1, 1>(&tallies, strip, 1, problem, shared, count, non_zero);
  if (!__any_sync(full_warp_mask, infinities)) return;
  accumulate<1, 1>(
      &tallies, strip, balance_unit, problem, shared,
      [=](uint32 pair) { return infinite(pair) * half_one | pair & signs; },
      [=](uint32 pair) { return non_zero(pair) | pair & signs; });
}

DEVICE float with_non_finite(float sum, float tally) {
  const float count = rint(tally), balance = (tally - count) / balance_unit;
  return count == 0 ? sum : infinity<float>() * (fabs(balance) == count ? balance : 0);
}

// The whole block must come here.
DEVICE void repair(Sums& sums, const Problem& problem, const Weights& weights, const Position& origin,
                   Shared& shared) {
#pragma unroll 1
  for (int strip = 0; strip < fragments_across; ++strip) {
    const bool is_spoiled = __any_sync(full_warp_mask, !sums.strips[strip].is_finite());
    Strip finite = {}, tallies = {};
    for (Round round; !round.is_last;) {
      round = next_round(round, problem, weights, origin, shared);
      if (!is_spoiled) continue;
      const auto if_finite = [](uint32 pair) { return pair & ~(at_least(pair, half_infinity) * 0xffff); };
      accumulate<1, parts>(&finite, strip, round.unit, problem, shared, if_finite, unchanged);
      tally_non_finite(tallies, strip, problem, shared);
    }
    if (!is_spoiled) continue;
    uint32 doubtful = 0;  // a partial sum overflowed, or a weight is not finite
#pragma unroll
    for (int n = 0; n < 4 * fragments_down; ++n) {
      const float sum = finite.at[n / 4].at[n % 4];
      doubtful |= uint32(!is_finite(sum)) << n;
      sums.strips[strip].at[n / 4].at[n % 4] = with_non_finite(sum, tallies.at[n / 4].at[n % 4]);
    }
    for (; doubtful; doubtful &= doubtful - 1) {
      const int n = __ffs(doubtful) - 1;
      sums.strips[strip].at[n / 4].at[n % 4] =
          careful_sum(shared.patch, strip, n / 4, n % 4, [&](int row, int column) {
            return weight_at(problem, weights, in_own_plane(origin), 0, row, column);
          });
    }
  }
  __syncthreads();  // the store buffer takes the patch's place
}

// It stores the sums too, so that the caller keeps nothing across the call. `sums` are in local memory.
OUT_OF_LINE void finish_slowly(Sums& sums, Round round, Output* out, const Problem& problem, Weights weights,
                               Position origin) {
  Shared& shared = shared_memory<Shared>();
  if constexpr (!is_bfloat) add_later_rounds(sums, round, problem, weights, origin, shared);
  if (__syncthreads_or(!sums.is_finite())) repair(sums, problem, weights, origin, shared);
  store(sums, out, problem, origin, shared.store_buffer);
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    banded(const Input* __restrict__ x, Output* __restrict__ out, const __grid_constant__ Problem problem,
           const __grid_constant__ Tiling tiling, const __grid_constant__ Taps weights) {
  Shared& shared = shared_memory<Shared>();
  const Position origin = tiling.origin(blockIdx.x);
  HalfPatch(x, problem, origin).stage(shared.patch);
  clear_bands(shared);

  const Round round = next_round({}, problem, locate(weights), origin, shared);
  Sums sums = {};
#pragma unroll
  for (int strip = 0; strip < fragments_across; strip += 2)
    accumulate<least(fragments_across, 2), parts>(sums.strips + strip, strip, round.unit, problem, shared,
                                                  unchanged, unchanged);

  // This barrier also lets the store buffer take the patch's place.
  const bool may_be_spoiled = sizeof(Input) > 1 || !problem.weights_are_safe;
  if (__syncthreads_or(!round.is_last || (may_be_spoiled && !sums.is_finite()))) {
    Sums copy = sums;
    return finish_slowly(copy, round, out, problem, locate(weights), origin);
  }
  store(sums, out, problem, origin, shared.store_buffer);
}
