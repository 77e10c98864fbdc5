// Direct correlation with a few taps, straight from global memory.
//
// Staging a tile pays where rows are long, aligned and need no conversion. Elsewhere a tile's edges and its
// barriers cost more than the loads that it saves. Here adjacent threads take adjacent results, whatever axes
// those lie along, and the cache finds what they share. Each thread keeps a run of sums down one outer axis:
//
//     thread   0 1 2 3 4 5 ...     -> along memory: channels, then columns, then on to the next row or plane
//     run      | | | | | |            a loaded sample feeds every sum of the run that needs it

#include "load.cuh"
#include "store.cuh"

// The problem's last three axes. Those before them are batch axes.
constexpr int plane_axis = rank - 3, run_axis = rank - 2, column_axis = rank - 1;
constexpr int run = Config::run, run_taps = Config::run_taps, column_taps = Config::column_taps;
constexpr int span = (run - 1) * Config::run_stride + run_taps;
using Sums = Packed<Accumulator, run>;

// Where `count` taps in a row find their samples along one axis. Those outside x point at its first sample,
// so that every load is safe and needs no branch.
template <int count>
struct Places {
  Index offsets[count];
  bool inside[count];

  DEVICE Places(const Problem& problem, const Position& origin, int along, Index first_tap = 0) {
    const Axis& axis = problem.axes[along];
    const Index first = origin.along[along] * axis.stride - axis.left + first_tap * axis.dilation;
#pragma unroll
    for (int n = 0; n < count; ++n) offsets[n] = first + n * axis.dilation, inside[n] = true;
    if (first < 0 || offsets[count - 1] >= axis.length) {
#pragma unroll
      for (int n = 0; n < count; ++n) {
        const Index source = resolve(axis, offsets[n]);
        inside[n] = source != outside, offsets[n] = greatest<Index>(source, 0);
      }
    }
#pragma unroll
    for (int n = 0; n < count; ++n) offsets[n] *= axis.x_step;
  }
};

// A careful run is summed in a wide type, with zero weights skipped.
template <bool careful>
DEVICE auto sum_run(const Input* x, const Problem& problem, const Weights& weights, const Position& origin) {
  using Total = Either<careful, WideOf<Accumulator>, Accumulator>;
  using Factor = Either<careful, WideOf<Weight>, Weight>;
  const Axis &planes = problem.axes[plane_axis], &down = problem.axes[run_axis],
             &across = problem.axes[column_axis];
  const Places<span> rows(problem, origin, run_axis);
  const Places<column_taps> columns(problem, origin, column_axis);
  const Index corner = offset_of<&Axis::x_step, plane_axis>(problem, origin);
  const StoredWeight* kernel = weights.arrays[0] + offset_of<&Axis::kernel_step>(problem, origin);

  Packed<Total, run> sums = {};
#pragma unroll 1
  for (Index plane_tap = 0; plane_tap < planes.taps; ++plane_tap, kernel += planes.tap_step) {
    const Places<1> plane(problem, origin, plane_axis, plane_tap);
#pragma unroll
    for (int column = 0; column < column_taps; ++column) {
      const Index line = corner + plane.offsets[0] + columns.offsets[column];
      Total samples[span];
#pragma unroll
      for (int row = 0; row < span; ++row) {
        const bool inside =
            !Config::meets_cval || (plane.inside[0] & columns.inside[column] & rows.inside[row]);
        const Accumulator sample = loaded(problem, x[line + rows.offsets[row]]);
        samples[row] = convert<Total>(inside ? sample : problem.cval);
      }
#pragma unroll
      for (int tap = 0; tap < run_taps; ++tap) {
        const Weight weight = convert<Weight>(kernel[column * across.tap_step + tap * down.tap_step]);
        if (careful && is_zero(weight)) continue;
#pragma unroll
        for (int n = 0; n < run; ++n) {
          sums.at[n] =
              multiply_add(convert<Factor>(weight), samples[n * Config::run_stride + tap], sums.at[n]);
        }
      }
    }
  }
  return sums;
}

// The sums that are not finite, again. The others keep their bits, whatever their neighbours hold.
OUT_OF_LINE void repair(Sums& sums, const Input* x, const Problem& problem, const Weights& weights,
                        Position origin) {
  const auto careful = sum_run<true>(x, problem, weights, origin);
#pragma unroll
  for (int n = 0; n < run; ++n) {
    if (!is_finite(sums.at[n])) sums.at[n] = convert<Accumulator>(careful.at[n]);
  }
}

DEVICE Sums sound_run(const Input* x, const Problem& problem, const Weights& weights,
                      const Position& origin) {
  const Sums sums = sum_run<false>(x, problem, weights, origin);
  Accumulator poison = {};
#pragma unroll
  for (int n = 0; n < run; ++n) poison = poison + sums.at[n];
  if (Config::exact_integer || problem.weights_are_safe || is_finite(poison)) return sums;
  Sums repaired = sums;  // in local memory, unlike `sums`
  repair(repaired, x, problem, weights, origin);
  return repaired;
}

// A pooling window is part of a run, and takes one run for each of its planes and columns.
extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_multiprocessor)
    unstaged(const Input* __restrict__ x, Output* __restrict__ out, const __grid_constant__ Problem problem,
             const __grid_constant__ Tiling runs, const __grid_constant__ Weights weights) {
  constexpr int row_pool = Config::row_pool, column_pool = Config::column_pool;
  const uint32 number = blockIdx.x * Config::threads + threadIdx.x;
  if (number >= runs.tiles) return;
  const Position first = runs.origin(number);  // among the results
  const Epilogue epilogue(problem, first);

  Result results[run / row_pool];
#pragma unroll 1
  for (int member = 0; member < Config::plane_pool * column_pool; ++member) {
    Position origin = first;
    origin.along[plane_axis] = first.along[plane_axis] * Config::plane_pool + member / column_pool;
    origin.along[run_axis] = first.along[run_axis] * row_pool;
    origin.along[column_axis] = first.along[column_axis] * column_pool + member % column_pool;
    const Sums sums = sound_run(x, problem, weights, origin);
#pragma unroll
    for (int n = 0; n < run; ++n) {
      const Result term = Pool<>::enter(epilogue(sums.at[n]));
      Result& result = results[n / row_pool];
      result = member == 0 && n % row_pool == 0 ? term : Pool<>::combine(result, term);
    }
  }

  const Axis& down = problem.axes[run_axis];
  out += offset_of<&Axis::out_step>(problem, first);
#pragma unroll
  for (int n = 0; n < run / row_pool; ++n) {
    if (first.along[run_axis] + n < down.outputs)
      put(problem, out + n * down.out_step, Pool<>::leave(results[n]));
  }
}
