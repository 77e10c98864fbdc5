// The weights' spectrum, as `filter_block` reads it, and their sum of squares.
//
// If the tile is larger than a block, outer passes have left the weights in `spectra` already, and each block
// finishes its own box of them in place.

#include "fft_block.cuh"
#include "fft_tiles.cuh"

using Shared = Exchange;

extern "C" __global__ void __launch_bounds__(block_threads)
    fft_spectrum(const __grid_constant__ Problem problem, const __grid_constant__ Overlap overlap,
                 const __grid_constant__ Weights weights, Point* spectra, Energy<double>* energies,
                 Notes* notes) {
  Point* own = spectra + int64(blockIdx.x) * points_per_block;
  Points points;
  if constexpr (Config::digit_count == 0) {
    load_weights(points, problem, weights, overlap, blockIdx.x, threadIdx.x);
    if (notes) note_negatives(points, notes->any_negative_weight);
  } else {
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot)
      points[slot] = own[threadIdx.x | FirstPass::slot_bits(slot)];
  }
  const double energy = make_spectrum(points, own, shared_memory<Shared>());
  if (threadIdx.x == 0) energies[blockIdx.x] = {energy * copies_of(blockIdx.x % boxes_per_tile), 0};
}
