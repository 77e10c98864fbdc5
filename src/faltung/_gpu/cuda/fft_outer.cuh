// One pass over the upper bits of tiles that are larger than a block, through global memory.
//
//     x --outer--> scratch --outer...--> fft_inner: forward, multiply, inverse --outer...--> scratch
//     --outer--> out
//
// A thread's points lie far apart but its neighbours' are adjacent, so every access coalesces and nothing is
// exchanged. The top pass meets x or the weights on the way in, and the guard and out on the way back.

#include "fft_store.cuh"

using OuterPass = Pass<Config::low_bit, Config::low_bit + thread_bits>;
using Shared = Suspects;

constexpr bool is_top = is_same<OuterPass, TopPass>;
constexpr Direction direction = Config::is_inverse ? inverse : forward;
constexpr uint32 blocks_per_transform = (1ll << tile_bits) / (points_per_thread * threads_per_tile);

// A block's results are strewn over a large tile, so they are judged where they lie. One slot's results in a
// warp are neighbours: where several are suspect their direct tile is marked, and the lone ones are returned.
DEVICE Slots mark_crowds(const Inspection& inspection, Slots found) {
  constexpr int crowd = 3;
  Slots crowded = 0;
  for (Slots rest = reduce_lanes<warp_size>(found, [](Slots a, Slots b) { return a | b; }); rest;
       rest &= rest - 1) {
    const Slots bit = rest & -rest;
    if (__popc(__ballot_sync(full_warp_mask, (found & bit) != 0)) >= crowd) crowded |= bit;
  }
  inspection.mark(found & crowded);
  return found & ~crowded;
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    fft_outer(const Input* __restrict__ x, Output* __restrict__ out, const __grid_constant__ Problem problem,
              const __grid_constant__ Tiling tiling, const __grid_constant__ Overlap overlap,
              const __grid_constant__ Guard guard, const __grid_constant__ Weights weights,
              Point* __restrict__ scratch, int64 first_transform, const Energy<double>* __restrict__ energies,
              const Energy<double>* __restrict__ weight_energies, bool* marks, Worklist* worklist) {
  const uint32 transform = blockIdx.x / blocks_per_transform;
  const int thread = blockIdx.x % blocks_per_transform * threads_per_tile + threadIdx.x;
  const Position origin = tiling.origin(first_transform + transform);
  Point* own = scratch + (int64(transform) << tile_bits) + OuterPass::own_bits(thread);

  Points points;
  if constexpr (!is_top || direction == inverse) {
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot) points[slot] = own[OuterPass::slot_bits(slot)];
  } else if constexpr (Config::of_weights) {
    load_weights(points, problem, weights, overlap, transform, thread);
  } else {
    load_samples(points, x, problem, overlap, origin, thread);
  }

  if constexpr (is_top && direction == inverse) {
    Suspects& suspects = shared_memory<Shared>();
    if (threadIdx.x == 0) suspects.count = 0;
    __syncthreads();
    const Scale scale = scale_of(energies[transform], weight_energies[kernel_at(overlap, origin)].input);
    OuterPass::run<direction>(points, thread);
    Inspection inspection(problem, overlap, guard, origin, thread, marks, suspects);
    const Slots lone = mark_crowds(inspection, inspection.find(points, scale));
    inspection.list(lone);
    write_unpooled(points, inspection, thread, out, problem);
    if (inspection.count() > most_suspects) {
      inspection.mark(lone);
    } else if (int(threadIdx.x) < inspection.count()) {
      worklist->positions()[atomicAdd(&worklist->count, 1)] = inspection.listed(threadIdx.x);
    }
  } else {
    OuterPass::run<direction>(points, thread);
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot) own[OuterPass::slot_bits(slot)] = points[slot];
  }
}
