// Overlap-save in one kernel, for weights that fit a block's tile. x is read once and out written once.
//
//     x --> registers --forward--> * spectrum --inverse--> guard --> out

#include "fft_block.cuh"
#include "fft_store.cuh"

struct Shared {
  Exchange exchange;
  Suspects suspects;
};

// A way out before the transform slows plain data by a hundredth, but by much more with fewer points to a
// thread.
constexpr bool leaves_early = Config::has_levels && points_per_thread == 32;

// Whether a whole row of the warp's samples is zero. Empty windows are likely then, and `fft_levels` finds
// them without a transform. `inside` has a bit for each tile that has no padding.
DEVICE bool looks_silent(Points& points, int inside) {
  bool found = false;
#pragma unroll
  for (int which = 0; which < tiles_per_transform; ++which) {
#pragma unroll
    for (int slot = 0; slot < points_per_thread; slot += 8) {
      found |= !__any_sync(full_warp_mask, size_of(part(points[slot], which)) != 0) && (inside >> which & 1);
    }
  }
  return found;
}

extern "C" __global__ void __launch_bounds__(block_threads, Config::blocks_per_multiprocessor)
    fft_tile(const Input* __restrict__ x, Output* __restrict__ out, const __grid_constant__ Problem problem,
             const __grid_constant__ Tiling tiling, const __grid_constant__ Overlap overlap,
             const __grid_constant__ Guard guard, const __grid_constant__ Weights weights,
             const Point* __restrict__ spectra, const Energy<double>* __restrict__ weight_energies,
             Notes* notes) {
  Shared& shared = shared_memory<Shared>();
  const Position origin = tiling.origin(blockIdx.x);
  const Index kernel = kernel_at(overlap, origin);
  if (threadIdx.x == 0) shared.suspects.count = 0;

  Points points;
  const int inside = load_samples(points, x, problem, overlap, origin, threadIdx.x);
  const double weight_energy = weight_energies[kernel].input;
  const Real level = Config::mask_nan ? balance(points, shared.exchange) : 1;
  scale_points(points, 1, level);
  if constexpr (!Config::exact_integer) note_peak(points, shared.exchange);
  if constexpr (!leaves_early) {
    transform_forward(points, shared.exchange);
  } else if (!transform_forward_unless(looks_silent(points, inside), points, shared.exchange)) {
    Inspection(problem, overlap, guard, origin, threadIdx.x, *notes).reject(blockIdx.x);
    return;
  }
  const Energy<Real> energy =
      filter_block(points, spectra + int64(kernel) * points_per_block, shared.exchange);

  Inspection inspection(problem, overlap, guard, origin, threadIdx.x, *notes);
  const Findings found = inspection.inspect(
      points, scale_of({energy.input, energy.output}, weight_energy, block_peak(shared.exchange)));
  scale_points(points, 1, 1 / level);
  if constexpr (Config::pool_size == 1) {
    const int most = Config::has_levels ? guard.affordable_suspects : most_suspects;
    write_unpooled(points, inspection, threadIdx.x, out, problem);
    settle(inspection, found, x, problem, weights, shared.suspects, most,
           overwriter(inspection, out, problem));
  } else {
    __syncthreads();  // the store buffer takes the exchange's place
    store_pooled(points, inspection, found, x, out, problem, weights, shared.suspects,
                 reinterpret_cast<Result*>(shared.exchange.points));
  }
}
