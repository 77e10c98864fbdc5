// A separable filter of bytes, by tensor cores: the patch between two banded matrices.
//
//     x --stage--> patch of halves --along the rows--> registers --down the columns--> fragments --store-->
//     out
//
// A warp takes 16 columns, 16 rows at a time. The first product comes out transposed, which is just how the
// second takes its samples, so they are split into two halves and never leave their registers.

#include "band.cuh"
#include "factors.cuh"
#include "half_patch.cuh"
#include "store_fragments.cuh"

static_assert(sizeof(Input) == 1 && parts == 2 && fragments_across == 2);

// Blocks of 16 samples, under 16 sums.
constexpr int blocks_down = (HalfPatch::rows - tile_rows) / 16 + 1;
constexpr int blocks_across = (HalfPatch::columns - tile_columns) / 16 + 1;

using Taps = TapsArgument<factor_weights>;

DEVICE float factor_at(const Problem& problem, const Weights& weights, int axis, int tap) {
  return convert<float>(weights.arrays[filtered_before(axis)][tap * problem.axes[axis].tap_step]);
}

template <int blocks>
struct Factor {
  Band<16, 16 * blocks> band;
  float unit;            // of the band's weights; NaN unless they are finite
  int32 has_faint_taps;  // which keep less than their full precision

  // By one warp. The first tap lies at distance `lead`, and the others `spacing` apart.
  template <int axis, int taps, int lead, int spacing>
  DEVICE void stage(const Problem& problem, const Weights& weights) {
    constexpr int count = ceil_div(16 * blocks + 15, warp_size);
    float own[count], peak = 0, poison = 0;
#pragma unroll
    for (int n = 0; n < count; ++n) {
      const uint32 reach = n * warp_size + lane() - 15 - lead;
      own[n] = reach < taps * spacing && reach % spacing == 0
                   ? factor_at(problem, weights, axis, reach / spacing)
                   : 0;
      peak = fmax(peak, fabs(own[n]));
      poison += own[n] * 0;
    }
    const WeightScale scale(max_lanes(peak));
    bool is_faint = false;
#pragma unroll
    for (int n = 0; n < count; ++n) {
      const int distance = n * warp_size + lane() - 15;
      if (distance < 16 * blocks) band.template put<false>(distance, own[n] * scale.factor());
      is_faint |= own[n] != 0 && fabs(own[n]) < scale.floor();
    }
    is_faint = __any_sync(full_warp_mask, is_faint);
    const bool is_poisoned = __any_sync(full_warp_mask, poison != 0);
    if (lane() == 0) unit = is_poisoned ? infinity<float>() * 0 : scale.inverse(), has_faint_taps = is_faint;
  }

  // The band as the left operand, with a row for each sum.
  struct Operand {
    uint32 at[parts][blocks][4];
  };

  DEVICE Operand operand() const {
    Operand operand;
#pragma unroll
    for (int n = 0; n < parts * blocks; ++n) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        operand.at[n / blocks][n % blocks][i] = band.block(n / blocks, n % blocks * 16 + (i / 2 - i % 2) * 8);
    }
    return operand;
  }
};

struct Shared {
  union {
    HalfPatch::Buffer patch;
    StoreBuffer store_buffer;
  };
  Factor<blocks_down> down;
  Factor<blocks_across> across;
};

// 16 rows by 8 columns of the first pass, as the second's right operand.
struct Split {
  uint32 high[2], low[2];

  DEVICE void put(int rows, float first, float second) {
    high[rows] = round_to_pair<false>(first, second);
    low[rows] = round_to_pair<false>(first - first_of(high[rows]), second - second_of(high[rows]));
  }
};

DEVICE void filter_rows(Split (&strips)[2], const uint16* corner,
                        const Factor<blocks_across>::Operand& band) {
  uint32 samples[blocks_across][4];
#pragma unroll
  for (int block = 0; block < blocks_across; ++block) load_matrices<4>(samples[block], corner + 16 * block);
#pragma unroll
  for (int rows = 0; rows < 2; ++rows) {
    Fragment sums = {};
#pragma unroll
    for (int part = parts - 1; part >= 0; --part) {
#pragma unroll
      for (int block = 0; block < blocks_across; ++block)
        multiply_matrices<false, 16>(sums.at, band.at[part][block], samples[block] + 2 * rows);
    }
    strips[0].put(rows, sums.at[0], sums.at[1]);
    strips[1].put(rows, sums.at[2], sums.at[3]);
  }
}

DEVICE Sums filter(const Shared& shared, float unit) {
  using Patch = HalfPatch::Buffer;
  const uint16* corner =
      shared.patch.at[0] + Patch::offset(lane() % 8 + lane() / 16 * 8) + warp_column() + lane() / 8 % 2 * 8;
  const auto across = shared.across.operand();
  const auto down = shared.down.operand();
  Sums sums = {};
#pragma unroll
  for (int row = 0; row < HalfPatch::rows; row += 16) {
    Split strips[2];
    filter_rows(strips, corner + Patch::offset(row), across);
#pragma unroll
    for (int block = 0; block < blocks_down; ++block) {
      const int fragment = row / 16 - block;
      if (fragment < 0 || fragment >= fragments_down) continue;
#pragma unroll
      for (int strip = 0; strip < 2; ++strip) {
        Fragment term = {};  // the tensor cores truncate, so they add up one block only, smallest part first
        multiply_matrices<false, 16>(term.at, down.at[1][block], strips[strip].high);
        multiply_matrices<false, 16>(term.at, down.at[0][block], strips[strip].low);
        multiply_matrices<false, 16>(term.at, down.at[0][block], strips[strip].high);
        sums.strips[strip].at[fragment].add(unit, term);
      }
    }
  }
  return sums;
}

OUT_OF_LINE void filter_carefully(Output* out, const Problem& problem, Weights weights, Position origin) {
  Shared& shared = shared_memory<Shared>();
  Sums sums;
#pragma unroll 1
  for (int n = 0; n < 8 * fragments_down; ++n) {
    const int strip = n % 2, fragment = n / 8, sum = n / 2 % 4;
    sums.strips[strip].at[fragment].at[sum] =
        careful_sum(shared.patch, strip, fragment, sum, [&](int row, int column) {
          return double(factor_at(problem, weights, row_axis, row)) *
                 factor_at(problem, weights, column_axis, column);
        });
  }
  __syncthreads();  // the store buffer takes the patch's place
  store(sums, out, problem, origin, shared.store_buffer);
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    banded_separable(const Input* __restrict__ x, Output* __restrict__ out,
                     const __grid_constant__ Problem problem, const __grid_constant__ Tiling tiling,
                     const __grid_constant__ Taps taps) {
  Shared& shared = shared_memory<Shared>();
  const Position origin = tiling.origin(blockIdx.x);
  const Weights weights = locate_factors(taps);
  // The last warps have the fewest samples to fetch.
  const int warps_after = warps_across - 1 - threadIdx.x / warp_size;
  if (warps_after == 0) shared.down.stage<row_axis, Config::row_taps, 0, 1>(problem, weights);
  if (warps_after == 1 % warps_across)
    shared.across.stage<column_axis, Config::column_taps, Config::lead, channels>(problem, weights);
  HalfPatch(x, problem, origin).stage(shared.patch);
  __syncthreads();

  // Results are integers. What faint taps lose is far under the last bit of a 1, unless others amplify.
  const float unit = shared.down.unit * sample_unit * shared.across.unit, gain = unit * 0x1p14f;
  const bool has_faint_taps = shared.down.has_faint_taps || shared.across.has_faint_taps;
  if (!(gain <= (has_faint_taps ? 1 : 0x1p100f))) return filter_carefully(out, problem, weights, origin);
  const Sums sums = filter(shared, unit);
  __syncthreads();  // the store buffer takes the patch's place
  store(sums, out, problem, origin, shared.store_buffer);
}
