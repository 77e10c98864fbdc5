// The top pass of tiles that are larger than a block. It meets x on the way in, and the guard and out on the
// way back.
//
//     x --outer--> --middle...--> inner: forward, multiply, inverse --middle...--> --outer--> out
//
// A thread's points lie far apart but its neighbours' are adjacent,
// so every access coalesces and nothing is exchanged.

#include "fft_store.cuh"

using TopPass = DigitPass<0>;

constexpr uint32 blocks_per_transform = TopPass::stride / threads_per_tile;

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    fft_outer(const __grid_constant__ Problem problem, const __grid_constant__ Tiling tiling,
              const __grid_constant__ Overlap overlap, const __grid_constant__ Guard guard,
              Point* __restrict__ scratch, int64 first_transform, const Energy<double>* __restrict__ energies,
              const Energy<double>* __restrict__ weight_energies, Notes* notes) {
  const auto [x, out, weights] = Addresses(notes);
  const uint32 transform = blockIdx.x / blocks_per_transform;
  const Census census(notes, guard, transform);
  if (Config::is_inverse ? census.skips_store() : census.is_idle()) return;

  const int position = blockIdx.x % blocks_per_transform * threads_per_tile + threadIdx.x;
  const int thread = index_at(position);
  const Position origin = tiling.origin(first_transform + transform);
  const double weight_energy = weight_energies[overlap.kernel_at(origin)].input;
  Point* own = scratch + int64(transform) * Config::stored_points + position;
  Points points = {};
  if constexpr (Config::is_inverse) {
    TopPass::read(points, own);
    const Energy<double> energy = energies[transform];
    const Real unit = unit_for(census.peak());
    TopPass::run<inverse>(points, thread);
    store_or_defer(points, {problem, overlap, guard, origin, thread, *notes}, energy, weight_energy, unit,
                   census, thread, x, out, problem, weights, [&](int slot, int which) -> Sample& {
                     return raw_sum(own, slot * TopPass::stride, which);
                   });
  } else {
    load_samples(points, x, problem, overlap, origin, thread);
    census.take(points, thread, weight_energy);
    TopPass::run<forward>(points, thread);
    TopPass::write(points, own);
  }
}
