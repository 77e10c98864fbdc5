// The weight gradient for every problem: any rank, layout, stride and dilation.
//
// A block sums one tap, straight from global memory and in float64. A gradient of zero ignores its sample.

#include "weight_gradient.cuh"

constexpr int warps = Config::threads / warp_size;
using Shared = Wide[warps];

// The product for the sum whose C-order number, among those of the weight's kernel, is `number`.
DEVICE Wide product(const Input* x, const Output* g, const Problem& problem, const Position& weight,
                    Index number) {
  bool blank = false;
#pragma unroll
  for (int index = rank - 1; index >= 0; --index) {
    const Axis& axis = problem.axes[index];
    Index sum = weight.along[index];
    if (axis.kernel_step == 0) {
      sum = number % axis.outputs;
      number /= axis.outputs;
    }
    const Index tap = is_filtered(index) ? weight.along[index] : 0;
    const Index source = resolve(axis, sum * axis.stride + tap * axis.dilation - axis.left);
    blank |= source == outside;
    x += source * axis.x_step;
    g += sum * axis.out_step;
  }
  const Wide factor = convert<Wide>(*g);
  return is_zero(factor) ? Wide{} : factor * convert<Wide>(blank ? problem.cval : loaded(problem, *x));
}

extern "C" __global__ void __launch_bounds__(Config::threads)
    weight_gradient_general(const Input* __restrict__ x, const Output* __restrict__ g,
                            Wide* __restrict__ partials, const __grid_constant__ Problem problem,
                            const __grid_constant__ Slicing slicing, int64 sums) {
  Shared& by_warp = shared_memory<Shared>();
  const Position weight = slicing.target();
  Compensated<Wide> own;
  for (int64 number = int64(slicing.slice()) * Config::threads + threadIdx.x; number < sums;
       number += int64(slicing.slices) * Config::threads) {
    own.add(product(x, g, problem, weight, number));
  }
  const Wide sum = sum_lanes(own.value());
  if (threadIdx.x % warp_size == 0) by_warp[threadIdx.x / warp_size] = sum;
  __syncthreads();
  if (threadIdx.x == 0) {
    Wide total = {};
    for (int warp = 0; warp < warps; ++warp) total = total + by_warp[warp];
    slicing.partial(partials, problem, weight) = total;
  }
}
