// A block's few suspects without a witness: they are listed, and summed again exactly.

#pragma once

#include "fft_guard.cuh"

constexpr int most_suspects = 256;

// A warp's part of the exact sum at `position`. This is rarely needed, so it is made to compile quickly.
OUT_OF_LINE Wide sum_taps(const Input* x, const Problem& problem, const Weights& weights, Position position,
                          int slice, int slices) {
  const Axis* sides = problem.axes + depth_axis;
  x += offset_of<&Axis::x_step, depth_axis>(problem, position);
  const StoredWeight* kernel = weights.arrays[0] + offset_of<&Axis::kernel_step>(problem, position);
  const int taps = sides[0].taps * sides[1].taps * sides[2].taps;
  Compensated<Wide> total;
#pragma unroll 1
  for (int flat = slice * warp_size + threadIdx.x % warp_size; flat < taps; flat += slices * warp_size) {
    Index sample = 0, offset = 0;
    bool is_blank = false;
#pragma unroll
    for (int side = 2, rest = flat; side >= 0; --side) {
      const Axis& axis = sides[side];
      const int tap = is_filtered(depth_axis + side) ? rest % int(axis.taps) : 0;
      if (is_filtered(depth_axis + side)) rest /= int(axis.taps);
      const Index source =
          resolve(axis, position.along[depth_axis + side] * axis.stride - axis.left + tap * axis.dilation);
      is_blank |= source == outside;
      sample += source * axis.x_step;
      offset += tap * axis.tap_step;
    }
    const auto weight = convert<WideOf<Weight>>(convert<Weight>(kernel[offset]));
    const Wide value = convert<Wide>(is_blank ? problem.cval : loaded(x[sample]));
    if (!is_zero(weight)) total.add(multiply_add(weight, value, Wide{}));
  }
  return sum_lanes(total.value());
}

struct alignas(16) Suspects {
  Wide parts[most_suspects];
  int names[most_suspects];  // a point's index, times two, plus which tile
  int count;                 // it starts at zero, and goes on past the end of the list

  // Returns the count just after these, if there are any.
  DEVICE int add(Slots found) {
    if (!found) return 0;
    int place = atomicAdd(&count, __popcll(found));
    const int end = place + __popcll(found);
    for (; found && place < most_suspects; found &= found - 1) {
      const int bit = __ffsll(found) - 1;
      names[place++] = 2 * (threadIdx.x | slot_bits(bit % 32)) + bit / 32;
    }
    return end;
  }

  // After a barrier, if the list has not overflowed: calls deliver(which tile, index, exact sum) for each.
  template <class Deliver>
  DEVICE void repair(const Input* x, const Problem& problem, const Weights& weights,
                     const Inspection& inspection, Deliver deliver) {
    constexpr int warps = threads_per_tile / warp_size;
    if (count == 0) return;
    // With few suspects, several warps take a slice of each window.
    int slice_bits = 0;
    while (count << (slice_bits + 1) <= warps) ++slice_bits;
    const int slices = 1 << slice_bits;
    for (int item = threadIdx.x / warp_size; item < count * slices; item += warps) {
      const int name = names[item >> slice_bits];
      const Position position = inspection.tile(name % 2).position(name / 2);
      const Wide sum = sum_taps(x, problem, weights, position, item & (slices - 1), slices);
      if (threadIdx.x % warp_size == 0) parts[item] = sum;
    }
    __syncthreads();
    for (int suspect = threadIdx.x; suspect < count; suspect += threads_per_tile) {
      Wide sum = {};
      for (int slice = 0; slice < slices; ++slice) sum = sum + parts[suspect * slices + slice];
      deliver(names[suspect] % 2, names[suspect] / 2, convert<Accumulator>(sum));
    }
  }
};
