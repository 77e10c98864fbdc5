// The gradient of a max pool, written over the sums that were pooled: ties for a window's maximum share its
// gradient, and the other sums get none. A thread owns a window,
// which the cache keeps between its two passes.

#include "problem.cuh"

// Windows have a size known at compile time, so that their members' indices cost no division.
DEVICE constexpr int pool_along(int axis) {
  return axis == Config::first_axis    ? Config::first_pool
         : axis == Config::second_axis ? Config::second_pool
         : axis == Config::third_axis  ? Config::third_pool
                                       : 1;
}

// The offset of a window's member, by its C-order number.
DEVICE Index offset_in_window(const Problem& problem, int member) {
  Index offset = 0;
#pragma unroll
  for (int axis = rank - 1; axis >= 0; --axis) {
    offset += member % pool_along(axis) * problem.axes[axis].x_step;
    member /= pool_along(axis);
  }
  return offset;
}

extern "C" __global__ void __launch_bounds__(Config::threads)
    unpool(Accumulator* sums, const Output* __restrict__ g, const __grid_constant__ Problem problem,
           const __grid_constant__ Tiling windows) {
  const uint32 number = blockIdx.x * Config::threads + threadIdx.x;
  if (number >= windows.tiles) return;
  Position position = windows.origin(number);
  const Accumulator gradient = convert<Accumulator>(g[offset_of<&Axis::out_step>(problem, position)]);
#pragma unroll
  for (int axis = 0; axis < rank; ++axis) position.along[axis] *= pool_along(axis);
  Accumulator* window = sums + offset_of<&Axis::x_step>(problem, position);

  Accumulator top = window[0];
  int ties = 1;
#pragma unroll 8
  for (int member = 1; member < Config::pool_size; ++member) {
    const Accumulator sum = window[offset_in_window(problem, member)];
    ties = sum > top ? 1 : ties + (sum == top);
    top = sum > top || is_nan(sum) ? sum : top;
  }
  const Accumulator share = Config::relu && top <= 0 ? 0 : gradient / ties;
#pragma unroll 8
  for (int member = 0; member < Config::pool_size; ++member) {
    Accumulator& sum = window[offset_in_window(problem, member)];
    sum = sum == top ? share : 0;
  }
}
