// Dense weights on 8- and 16-bit samples, by tensor cores: a row of the kernel is a banded matrix.
//
//     x --stage--> patch of halves --times a band for each row of weights--> fragments --store--> out

#include "band_repair.cuh"

// It stores the sums too, so that the caller keeps nothing across the call. `sums` are in local memory.
OUT_OF_LINE void finish_slowly(Sums& sums, Round round, Output* out, const Problem& problem, Weights weights,
                               Position origin) {
  Shared& shared = shared_memory<Shared>();
  if constexpr (!is_bfloat) add_later_rounds(sums, round, problem, weights, origin, shared);
  if (__syncthreads_or(!sums.is_finite())) repair(sums, problem, weights, origin, shared);
  store(sums, out, problem, origin, shared.store_buffer);
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    banded(const Input* __restrict__ x, Output* __restrict__ out, const __grid_constant__ Problem problem,
           const __grid_constant__ Tiling tiling, const __grid_constant__ Taps weights) {
  Shared& shared = shared_memory<Shared>();
  const Position origin = tiling.origin(blockIdx.x);
  HalfPatch(x, problem, origin).stage(shared.patch);
  clear_bands(shared);

  const Round round = next_round({}, problem, locate(weights), origin, shared);
  Sums sums = {};
#pragma unroll
  for (int strip = 0; strip < fragments_across; strip += 2)
    accumulate<least(fragments_across, 2), parts>(sums.strips + strip, strip, round.unit, problem, shared,
                                                  unchanged, unchanged);

  // This barrier also lets the store buffer take the patch's place.
  const bool may_be_spoiled = sizeof(Input) > 1 || !problem.weights_are_safe;
  if (__syncthreads_or(!round.is_last || (may_be_spoiled && !sums.is_finite()))) {
    Sums copy = sums;
    return finish_slowly(copy, round, out, problem, locate(weights), origin);
  }
  store(sums, out, problem, origin, shared.store_buffer);
}
