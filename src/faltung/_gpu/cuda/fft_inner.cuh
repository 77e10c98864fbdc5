// The middle of a large tile's transform, in place: each block filters one run of points. See fft_outer.cuh.

#include "fft_block.cuh"
#include "fft_census.cuh"

using Shared = Exchange;

constexpr uint32 blocks_per_transform = 1 << (tile_bits - block_bits);

extern "C" __global__ void __launch_bounds__(block_threads, Config::blocks_per_multiprocessor)
    fft_inner(const __grid_constant__ Tiling tiling, const __grid_constant__ Overlap overlap,
              const __grid_constant__ Guard guard, Point* __restrict__ scratch, int64 first_transform,
              const Point* __restrict__ spectra, Energy<double>* energies, Notes* notes) {
  const Census census(notes, guard, blockIdx.x / blocks_per_transform);
  if (census.is_skipped()) return;
  const Real unit = unit_for(census.peak());
  const Index kernel = kernel_at(overlap, tiling.origin(first_transform + blockIdx.x / blocks_per_transform));
  const int64 run = int64(kernel) * blocks_per_transform + blockIdx.x % blocks_per_transform;
  Point* own = scratch + int64(blockIdx.x) * points_per_block + threadIdx.x;
  Points points;
#pragma unroll
  for (int slot = 0; slot < points_per_thread; ++slot) points[slot] = own[FirstPass::slot_bits(slot)];
  if (unit != 1) scale_points(points, 1 / unit, 1 / unit);
  transform_forward(points, shared_memory<Shared>());
  const Energy<Real> energy = filter_block(points, spectra + run * points_per_block, shared_memory<Shared>());
#pragma unroll
  for (int slot = 0; slot < points_per_thread; ++slot) own[FirstPass::slot_bits(slot)] = points[slot];
  if (threadIdx.x == 0) energies[blockIdx.x] = {energy.input, energy.output};
}
