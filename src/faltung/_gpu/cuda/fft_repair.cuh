// A block's few suspects without a witness: they are listed, and summed again exactly.

#pragma once

#include "fft_guard.cuh"

constexpr int most_suspects = 256;

// A warp's part of the exact sum at `position`.
OUT_OF_LINE Wide sum_taps(const Input* x, const Problem& problem, const Weights& weights, Position position,
                          int slice, int slices) {
  constexpr int in_flight = 2;
  const Axis* sides = problem.axes + depth_axis;
  x += offset_of<&Axis::x_step, depth_axis>(problem, position);
  const StoredWeight* kernel = weights.arrays[0] + offset_of<&Axis::kernel_step>(problem, position);
  // A lane's tap and its step are numbers with a digit for each side, so that the loop divides nothing.
  int tap[3], step[3];
  Index start[3];
#pragma unroll
  for (int side = 2, own = slice * warp_size + threadIdx.x % warp_size, all = slices * warp_size; side >= 0;
       --side) {
    const int taps = is_filtered(depth_axis + side) ? sides[side].taps : 1;
    tap[side] = side ? own % taps : own, step[side] = side ? all % taps : all;
    own /= taps, all /= taps;
    start[side] = position.along[depth_axis + side] * side_stride(side) - sides[side].left;
  }
  Compensated<Wide> total;
#pragma unroll 1
  while (tap[0] < sides[0].taps) {
    Wide part = {};
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      const bool exists = tap[0] < sides[0].taps;
      Index sample = 0, offset = 0;
      bool is_blank = !exists;
#pragma unroll
      for (int side = 2, carry = 0; side >= 0; --side) {
        const Axis& axis = sides[side];
        const Index source = resolve(axis, start[side] + tap[side] * axis.dilation);
        is_blank |= source == outside;
        sample += source * axis.x_step;
        offset += tap[side] * axis.tap_step;
        tap[side] += step[side] + carry;
        carry = side > 0 && tap[side] >= axis.taps;
        tap[side] -= carry ? axis.taps : 0;
      }
      const Weight weight = exists ? convert<Weight>(kernel[offset]) : Weight{};
      const Wide value = convert<Wide>(is_blank ? problem.cval : loaded(problem, x[sample]));
      part = is_zero(weight) ? part : multiply_add(convert<WideOf<Weight>>(weight), value, part);
    }
    total.add(part);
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
