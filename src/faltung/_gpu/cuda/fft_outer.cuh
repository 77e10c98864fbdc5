// One pass over the upper bits of tiles that are larger than a block, through global memory.
//
//     x --outer--> scratch --outer...--> fft_inner: forward, multiply, inverse --outer...--> scratch
//     --outer--> out
//
// A thread's points lie far apart but its neighbours' are adjacent, so every access coalesces and nothing is
// exchanged. The top pass meets x or the weights on the way in, and the guard and out on the way back.

#include "fft_store.cuh"

using OuterPass = Pass<Config::low_bit, Config::low_bit + thread_bits>;

constexpr bool is_top = Config::low_bit + thread_bits == tile_bits;
constexpr Direction direction = Config::is_inverse ? inverse : forward;
constexpr uint32 blocks_per_transform = (1ll << tile_bits) / (points_per_thread * threads_per_tile);

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    fft_outer(const Input* __restrict__ x, Output* __restrict__ out, const __grid_constant__ Problem problem,
              const __grid_constant__ Tiling tiling, const __grid_constant__ Overlap overlap,
              const __grid_constant__ Guard guard, const __grid_constant__ Weights weights,
              Point* __restrict__ scratch, int64 first_transform, const Energy<double>* __restrict__ energies,
              const Energy<double>* __restrict__ weight_energies, Notes* notes) {
  const uint32 transform = blockIdx.x / blocks_per_transform;
  const int thread = blockIdx.x % blocks_per_transform * threads_per_tile + threadIdx.x;
  const Position origin = tiling.origin(first_transform + transform);
  Point* own = scratch + (int64(transform) << tile_bits) + OuterPass::own_bits(thread);
  if (!Config::of_weights && notes) {  // the weights' passes have none
    const Census census(notes, guard, transform);
    if (is_top && direction == forward ? census.is_idle() : census.is_skipped()) return;
  }

  Points points;
  if constexpr (!is_top || direction == inverse) {
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot) points[slot] = own[OuterPass::slot_bits(slot)];
  } else if constexpr (Config::of_weights) {
    load_weights(points, problem, weights, overlap, transform, thread);
  } else {
    load_samples(points, x, problem, overlap, origin, thread);
    Census(notes, guard, transform).take(points, thread, weight_energies[kernel_at(overlap, origin)].input);
  }

  if constexpr (is_top && direction == inverse) {
    const Energy<double> energy = energies[transform];
    const double weight_energy = weight_energies[kernel_at(overlap, origin)].input;
    const Census census(notes, guard, transform);
    const Real unit = unit_for(census.peak());
    OuterPass::run<direction>(points, thread);
    store_or_defer(points, {problem, overlap, guard, origin, thread, *notes}, energy, weight_energy, unit,
                   census, thread, x, out, problem, weights, own);
  } else {
    OuterPass::run<direction>(points, thread);
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot) own[OuterPass::slot_bits(slot)] = points[slot];
  }
}
