// The pass over the lower digits of tiles that are larger than a block, in place. See fft_outer.cuh.
//
// A block takes two digits where it can, for a warp's width of positions, and so saves a trip through memory:
//
//     scratch --upper digit--> shared memory --lower digit--> scratch

#include "fft_digits.cuh"
#include "fft_tally.cuh"

using Upper = DigitPass<Config::digit>;
using Lower = DigitPass<Config::digit + Config::takes_two>;

constexpr Direction direction = Config::is_inverse ? inverse : forward;
constexpr int width = Config::takes_two ? warp_size : threads_per_tile;
constexpr int group = Upper::radix * Upper::stride;  // of points that the digits' values span
constexpr uint32 blocks_per_group = Lower::stride / width;

using Shared = Point[Upper::radix * Lower::radix * warp_size];

// For each value of the `Other` digit, one warp makes the pass over its `Own`.
template <class Own, class Other, bool from_memory>
DEVICE void make_pass(Point* scratch, int position) {
  constexpr int own_pitch = Own::stride / Lower::stride * warp_size,
                other_pitch = Other::stride / Lower::stride * warp_size;
#pragma unroll 1
  for (int value = threadIdx.x / warp_size; value < Other::radix; value += threads_per_tile / warp_size) {
    Point* staged = shared_memory<Shared>() + value * other_pitch + threadIdx.x % warp_size;
    Point* stored = scratch + value * Other::stride;
    Point points[Own::radix];
    Own::read(points, from_memory ? stored : staged, from_memory ? Own::stride : own_pitch);
    Own::template run<direction>(points, index_at(position + value * Other::stride));
    Own::write(points, from_memory ? staged : stored, from_memory ? own_pitch : Own::stride);
  }
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    fft_middle(const __grid_constant__ Guard guard, Point* __restrict__ scratch, Notes* notes) {
  const uint32 transform = blockIdx.x / (Config::stored_points / group * blocks_per_group);
  if (notes && Round(notes, guard, transform).is_skipped()) return;  // the weights' passes have no notes
  const int position = blockIdx.x % blocks_per_group * width + threadIdx.x % width;
  scratch += int64(blockIdx.x / blocks_per_group) * group + position;
  if constexpr (Config::takes_two) {
    using First = Either<direction == forward, Upper, Lower>;
    using Second = Either<direction == forward, Lower, Upper>;
    make_pass<First, Second, true>(scratch, position);
    __syncthreads();
    make_pass<Second, First, false>(scratch, position);
  } else {
    Point points[Upper::radix];
    Upper::read(points, scratch);
    Upper::run<direction>(points, index_at(position));
    Upper::write(points, scratch);
  }
}
