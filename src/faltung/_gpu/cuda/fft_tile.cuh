// Overlap-save in one kernel, for weights that fit a block's tile. x is read once and out written once.
//
//     x --> registers --forward--> * spectrum --inverse--> guard --> out

#include "fft_block.cuh"
#include "fft_store.cuh"

struct Shared {
  Exchange exchange;
  Suspects suspects;
};

// Where NaN is omitted, the samples' ones ride beside their values and share their noise. This returns the
// power of two that brings the ones to the values' size.
DEVICE Real balance(const Points& points, Exchange& shared) {
  Real energy = 0;
#pragma unroll
  for (int slot = 0; slot < points_per_thread; ++slot) energy += points[slot].re * points[slot].re;
  energy = sum_lanes(energy);
  if (threadIdx.x % warp_size == 0) shared.by_warp[threadIdx.x / warp_size] = {energy, 0};
  __syncthreads();
  const float rms = sqrt(block_total(shared.by_warp).input / points_per_block);
  return rms > 1e-30f && is_finite(rms) ? __uint_as_float(__float_as_uint(rms) & 0x7f800000) : 1;
}

DEVICE void scale_imaginary(Points& points, Real factor) {
#pragma unroll
  for (int slot = 0; slot < points_per_thread; ++slot) points[slot].im *= factor;
}

extern "C" __global__ void __launch_bounds__(block_threads, Config::blocks_per_multiprocessor)
    fft_tile(const Input* __restrict__ x, Output* __restrict__ out, const __grid_constant__ Problem problem,
             const __grid_constant__ Tiling tiling, const __grid_constant__ Overlap overlap,
             const __grid_constant__ Guard guard, const __grid_constant__ Weights weights,
             const Point* __restrict__ spectra, const Energy<double>* __restrict__ weight_energies,
             bool* marks) {
  Shared& shared = shared_memory<Shared>();
  const Position origin = tiling.origin(blockIdx.x);
  const Index kernel = kernel_at(overlap, origin);
  if (threadIdx.x == 0) shared.suspects.count = 0;

  Points points;
  load_samples(points, x, problem, overlap, origin, threadIdx.x);
  const double weight_energy = weight_energies[kernel].input;
  const Real level = Config::mask_nan ? balance(points, shared.exchange) : 1;
  scale_imaginary(points, level);

  const Energy<Real> energy =
      filter_block(points, spectra + int64(kernel) * points_per_block, shared.exchange);

  Inspection inspection(problem, overlap, guard, origin, threadIdx.x, marks, shared.suspects);
  inspection.list(inspection.find(points, scale_of({energy.input, energy.output}, weight_energy)));
  scale_imaginary(points, 1 / level);
  if constexpr (Config::pool_size == 1) {
    store_unpooled(points, inspection, x, out, problem, weights);
  } else {
    __syncthreads();  // the store buffer takes the exchange's place
    store_pooled(points, inspection, x, out, problem, weights,
                 reinterpret_cast<Result*>(shared.exchange.points));
  }
}
