// The top pass of `fft_outer.cuh`, for the weights.

#include "fft_digits.cuh"
#include "fft_tiles.cuh"

using TopPass = DigitPass<0>;

constexpr uint32 blocks_per_kernel = TopPass::stride / threads_per_tile;

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    fft_outer_weights(const __grid_constant__ Problem problem, const __grid_constant__ Overlap overlap,
                      const __grid_constant__ Weights weights, Point* __restrict__ spectra, Notes* notes) {
  const uint32 kernel = blockIdx.x / blocks_per_kernel;
  const int position = blockIdx.x % blocks_per_kernel * threads_per_tile + threadIdx.x;
  Points points = {};
  load_weights(points, problem, weights, overlap, kernel, index_at(position));
  if (notes) note_negatives(points, notes->any_negative_weight);
  TopPass::run<forward>(points, index_at(position));
  TopPass::write(points, spectra + int64(kernel) * Config::stored_points + position);
}
