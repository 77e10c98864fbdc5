// The middle of a large tile's transform, in place: each block filters one box of points. See fft_outer.cuh.

#include "fft_block.cuh"
#include "fft_tally.cuh"

using Shared = Exchange;

extern "C" __global__ void __launch_bounds__(block_threads, Config::blocks_per_multiprocessor)
    fft_inner(const __grid_constant__ Tiling tiling, const __grid_constant__ Overlap overlap,
              const __grid_constant__ Guard guard, Point* __restrict__ scratch, int64 first_transform,
              const Point* __restrict__ spectra, const Energy<double>* __restrict__ weight_energies,
              Energy<double>* energies, Notes* notes) {
  const uint32 transform = blockIdx.x / boxes_per_tile, box = blockIdx.x % boxes_per_tile;
  const Round round(notes, guard, transform);
  if (round.is_skipped()) return;
  const Real unit = unit_for(round.peak());
  const Index kernel = overlap.kernel_at(tiling.origin(first_transform + transform));
  const Real weights_unit = unit_of_weights(weight_energies[kernel].input);
  const Point* spectrum = spectra + (int64(kernel) * boxes_per_tile + box) * points_per_block;
  Point* own = scratch + int64(blockIdx.x) * points_per_block + threadIdx.x;
  Points points;
#pragma unroll
  for (int slot = 0; slot < points_per_thread; ++slot) points[slot] = own[FirstPass::slot_bits(slot)];
  if (unit != 1) scale_points(points, 1 / unit, 1 / unit);
  transform_forward(points, shared_memory<Shared>());
  const Energy<Real> energy = filter_block(points, spectrum, shared_memory<Shared>(), weights_unit);
#pragma unroll
  for (int slot = 0; slot < points_per_thread; ++slot) own[FirstPass::slot_bits(slot)] = points[slot];
  if (threadIdx.x == 0)
    energies[blockIdx.x] = {energy.input * copies_of(box), energy.output * copies_of(box)};
}
