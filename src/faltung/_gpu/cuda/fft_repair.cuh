// Sums the lone suspects of large transforms again, a block for each, and overwrites their results.
//
// Their windows are long. Summed by the blocks that found them, a few would keep the whole GPU waiting.

#include "fft_store.cuh"

struct Shared {
  Wide by_warp[threads_per_tile / warp_size];
};

extern "C" __global__ void __launch_bounds__(threads_per_tile)
    fft_repair(const Input* __restrict__ x, Output* __restrict__ out, const __grid_constant__ Problem problem,
               const __grid_constant__ Weights weights, const Worklist* worklist) {
  constexpr int warps = threads_per_tile / warp_size;
  Shared& shared = shared_memory<Shared>();
  for (int suspect = blockIdx.x; suspect < worklist->count; suspect += gridDim.x) {
    const Position position = worklist->positions()[suspect];
    const Wide slice = sum_slice(x, problem, weights, position, threadIdx.x / warp_size, warps);
    if (threadIdx.x % warp_size == 0) shared.by_warp[threadIdx.x / warp_size] = slice;
    __syncthreads();
    if (threadIdx.x == 0) {
      Wide sum = {};
      for (int warp = 0; warp < warps; ++warp) sum = sum + shared.by_warp[warp];
      out[offset_of<&Axis::out_step>(problem, position)] =
          rounded(Epilogue(problem, position)(convert<Accumulator>(sum)));
    }
    __syncthreads();
  }
}
