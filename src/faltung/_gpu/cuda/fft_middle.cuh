// The pass over a lower digit of tiles that are larger than a block, in place. See fft_outer.cuh.

#include "fft_digits.cuh"
#include "fft_tally.cuh"

using OwnPass = DigitPass<Config::digit>;

constexpr uint32 blocks_per_transform = Config::stored_points / OwnPass::radix / threads_per_tile;
constexpr Direction direction = Config::is_inverse ? inverse : forward;

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    fft_middle(const __grid_constant__ Guard guard, Point* __restrict__ scratch, Notes* notes) {
  // The weights' passes have no notes.
  if (notes && Round(notes, guard, blockIdx.x / blocks_per_transform).is_skipped()) return;
  constexpr uint32 blocks_per_group = OwnPass::stride / threads_per_tile;
  const int position = blockIdx.x % blocks_per_group * threads_per_tile + threadIdx.x;
  scratch += int64(blockIdx.x / blocks_per_group) * OwnPass::radix * OwnPass::stride + position;
  Point points[OwnPass::radix];
  OwnPass::read(points, scratch);
  OwnPass::run<direction>(points, index_at(position));
  OwnPass::write(points, scratch);
}
