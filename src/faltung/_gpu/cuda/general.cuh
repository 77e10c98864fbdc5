// The kernel that takes every problem: any rank, layout, stride and pool.
//
// A team of lanes owns one result. They share out its pooling window, or if there is none, its taps. Nothing
// is staged, and only the caches find the reuse.

#include "exact.cuh"
#include "store.cuh"

constexpr int lanes = Config::lanes_per_result;
using WideResult = WideOf<Result>;

// The position whose C-order number is `number`, in a box with `extent` along each axis.
template <Index Axis::* extent>
DEVICE Position unravel(const Problem& problem, Index number) {
  Position position;
#pragma unroll
  for (int axis = rank - 1; axis >= 0; --axis) {
    position.along[axis] = number % (problem.axes[axis].*extent);
    number /= problem.axes[axis].*extent;
  }
  return position;
}

DEVICE Result unpooled(const Input* x, const Problem& problem, const Weights& weights,
                       const Position& result) {
  const Wide share = WindowSum(problem, weights, result, {int(threadIdx.x % lanes), lanes})(x);
  return Epilogue(problem, result)(convert<Accumulator>(sum_lanes<lanes>(share)));
}

DEVICE Result pooled(const Input* x, const Problem& problem, const Weights& weights, const Position& result) {
  using Window = Pool<WideResult>;
  const Epilogue epilogue(problem, result);
  Compensated<WideResult> mean;
  WideResult value = Window::neutral();
  for (Index member = threadIdx.x % lanes; member < Config::pool_size; member += lanes) {
    Position sum = unravel<&Axis::pool>(problem, member);
#pragma unroll
    for (int axis = 0; axis < rank; ++axis) sum.along[axis] += result.along[axis] * problem.axes[axis].pool;
    const Result finished = epilogue(convert<Accumulator>(WindowSum(problem, weights, sum)(x)));
    const WideResult term = Window::enter(convert<WideResult>(finished));
    mean.add(term);
    value = Config::pool_mean ? mean.value() : Window::combine(value, term);
  }
  return convert<Result>(Window::leave(reduce_lanes<lanes>(value, Window::combine)));
}

extern "C" __global__ void __launch_bounds__(Config::threads)
    general(const Input* __restrict__ x, Output* __restrict__ out, const __grid_constant__ Problem problem,
            const __grid_constant__ Weights weights, int64 results) {
  constexpr int teams = Config::threads / lanes;
  for (int64 first = int64(blockIdx.x) * teams; first < results; first += int64(gridDim.x) * teams) {
    // Teams past the end repeat the last result, because every lane has to take part in a shuffle.
    const int64 number = first + threadIdx.x / lanes;
    const Position result = unravel<&Axis::outputs>(problem, least(number, results - 1));
    const Result value =
        Config::pool_size > 1 ? pooled(x, problem, weights, result) : unpooled(x, problem, weights, result);
    if (number < results && threadIdx.x % lanes == 0) {
      put(problem, out + offset_of<&Axis::out_step>(problem, result), value);
    }
  }
}
