// The weight gradient, for one tap block at a time.
//
//     x --stage--> patch in shared memory --+
//                                           +-- a sum for each tap, in registers --> totals in float64
//     g ---------> a block in registers ----+
//
// This is the direct kernel with the roles changed: a thread's block of g stays still, and its taps are what
// it adds to. A block of threads works through many tiles, and sums across lanes only once for several.

#include "patch.cuh"
#include "stencil.cuh"
#include "weight_gradient.cuh"

using Down = Sweep<Config::rows_per_thread, Config::tap_block_rows, Config::row_stride, Config::row_dilation>;
using Across = Sweep<Config::columns_per_thread, Config::tap_block_columns, Config::column_stride,
                     Config::column_dilation, Config::lead>;
using Samples = Patch<Config::patch_rows, Config::patch_columns>;
using Factors = Block<Accumulator, Down::sums, Across::sums>;
using TapSums = Block<Accumulator, Down::taps, Across::taps>;

constexpr int pitch = Config::patch_columns;
constexpr int warps = threads_per_tile / warp_size, tap_block_size = Down::taps * Across::taps;

struct Shared {
  Samples::Buffer patch;
  Packed<Wide, warps * tap_block_size> totals;
};

// This thread's part of g within one tile.
class Gradients {
 public:
  DEVICE Gradients(const Output* g, const Problem& problem, Position origin)
      : row_step(problem.axes[row_axis].out_step), column_step(out_column_step(problem)) {
    origin.along[row_axis] += thread_down() * Down::sums;
    origin.along[column_axis] += thread_across() * Across::sums;
    corner = g + offset_of<&Axis::out_step>(problem, origin);
    rows = results_from(problem, row_axis, origin.along[row_axis], Down::sums);
    columns = results_from(problem, column_axis, origin.along[column_axis], Across::sums);
  }

  // Zero beyond the last sum.
  DEVICE Accumulator at(int row, int column) const {
    return row < rows && column < columns
               ? convert<Accumulator>(corner[row * row_step + column * column_step])
               : Accumulator{};
  }

  DEVICE Factors all() const {
    Factors factors;
    if (Config::out_aligned && rows == Down::sums && columns == Across::sums) {
      Block<Accumulator, Down::sums, Across::sums / chunk>::for_each([&](int row, int group) {
        const Packed<Output, chunk> values = packed<chunk>(corner + row * row_step + group * chunk);
#pragma unroll
        for (int i = 0; i < chunk; ++i)
          factors.at[row][group * chunk + i] = convert<Accumulator>(values.at[i]);
      });
    } else {
      Factors::for_each([&](int row, int column) { factors.at[row][column] = at(row, column); });
    }
    return factors;
  }

 private:
  const Output* corner;
  Index row_step, column_step;
  int rows, columns;
};

DEVICE void add_products(TapSums& tap_sums, const Factors& factors, const Accumulator* corner) {
#pragma unroll
  for (int row = 0; row < Down::span; ++row) {
    const auto line = packed<round_up(Across::span, chunk)>(corner + row * pitch);
    Factors::for_each([&](int sum_row, int column) {
      const int reach = row - sum_row * Down::stride, tap_row = reach / Down::dilation;
      if (reach < 0 || reach % Down::dilation != 0 || tap_row >= Down::taps) return;
#pragma unroll
      for (int tap = 0; tap < Across::taps; ++tap) {
        const int sample = Across::lead + column * Across::stride + tap * Across::dilation;
        Accumulator& sum = tap_sums.at[tap_row][tap];
        sum = multiply_add(factors.at[sum_row][column], line.at[sample], sum);
      }
    });
  }
}

// The same where a sample is not finite: a gradient of zero, real or beyond the last sum, must ignore it.
DEVICE void add_products_with_care(TapSums& tap_sums, const Gradients& gradients, const Accumulator* corner) {
#pragma unroll 1
  for (int slot = 0; slot < Down::sums * Across::sums; ++slot) {
    const int row = slot / Across::sums, column = slot % Across::sums;
    const Accumulator factor = gradients.at(row, column);
    if (is_zero(factor)) continue;
    const Accumulator* window = corner + row * Down::stride * pitch + Across::lead + column * Across::stride;
    TapSums::for_each([&](int down, int across) {
      const Accumulator sample = window[down * Down::dilation * pitch + across * Across::dilation];
      tap_sums.at[down][across] = multiply_add(factor, sample, tap_sums.at[down][across]);
    });
  }
}

DEVICE bool is_finite_throughout(const Samples::Buffer& patch) {
  Accumulator poison = {};
#pragma unroll 4
  for (int n = threadIdx.x * chunk; n < Config::patch_rows * pitch; n += threads_per_tile * chunk) {
    const Packed<Accumulator, chunk> samples = packed<chunk>(patch.at + n);
#pragma unroll
    for (int i = 0; i < chunk; ++i) poison = poison + samples.at[i];
  }
  return !__syncthreads_or(!is_finite(poison));
}

DEVICE void add_tile(TapSums& tap_sums, const Input* x, const Output* g, const Problem& problem,
                     Position origin, const Position& target, Samples::Buffer& patch) {
  Position first_tap = {};
#pragma unroll
  for (int axis = 0; axis < rank; ++axis)
    (is_filtered(axis) ? first_tap : origin).along[axis] += target.along[axis];
  const Plane plane(x, problem, origin, first_tap.along[depth_axis] * problem.axes[depth_axis].dilation);
  Samples(problem, origin, first_tap.along[row_axis] * Down::dilation,
          first_tap.along[column_axis] * Across::dilation)
      .stage(patch, plane);
  const Gradients gradients(g, problem, origin);
  const Factors factors = gradients.all();
  await_copies();
  __syncthreads();

  const Accumulator* corner = patch.at + thread_down() * Down::sums * Down::stride * pitch +
                              thread_across() * Across::sums * Across::stride;
  if (is_finite_throughout(patch)) {
    add_products(tap_sums, factors, corner);
  } else {
    add_products_with_care(tap_sums, gradients, corner);
  }
  __syncthreads();  // before the next tile overwrites this one
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    weight_gradient_tiled(const Input* __restrict__ x, const Output* __restrict__ g,
                          Wide* __restrict__ partials, const __grid_constant__ Problem problem,
                          const __grid_constant__ Slicing slicing, const __grid_constant__ Tiling tiling) {
  Shared& shared = shared_memory<Shared>();
  for (int n = threadIdx.x; n < warps * tap_block_size; n += threads_per_tile) shared.totals.at[n] = {};
  Wide* own_totals = shared.totals.at + threadIdx.x / warp_size * tap_block_size;

  for (uint32 tile = slicing.slice(); tile < tiling.tiles;) {
    TapSums tap_sums = {};
#pragma unroll 1
    for (int done = 0; done < Config::tiles_per_chain && tile < tiling.tiles;
         ++done, tile += slicing.slices) {
      add_tile(tap_sums, x, g, problem, tiling.origin(tile), slicing.target(), shared.patch);
    }
    TapSums::for_each([&](int down, int across) {
      const Accumulator sum = sum_lanes(tap_sums.at[down][across]);
      Wide& total = own_totals[down * Across::taps + across];
      if (threadIdx.x % warp_size == 0) total = total + convert<Wide>(sum);
    });
  }
  __syncthreads();

  for (int tap = threadIdx.x; tap < tap_block_size; tap += threads_per_tile) {
    Position weight = slicing.target();
    weight.along[row_axis] += tap / Across::taps;
    weight.along[column_axis] += tap % Across::taps;
    if (weight.along[row_axis] >= problem.axes[row_axis].taps) continue;
    if (weight.along[column_axis] >= problem.axes[column_axis].taps) continue;
    Wide total = {};
    for (int warp = 0; warp < warps; ++warp) total = total + shared.totals.at[warp * tap_block_size + tap];
    slicing.partial(partials, problem, weight) = total;
  }
}
