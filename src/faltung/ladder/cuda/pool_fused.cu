// One kernel, in which the sums never leave the chip: one trip over x. Each thread computes `coarsening` sums
// and keeps the largest, which takes the tree's first round, and its barrier, off shared memory.
//
//   a team's part of the tile:  [ each member's first sum | each member's second sum ]
//
// Given: coarsening, and what pool.cuh names.

#include "pool.cuh"

constexpr int tile_length = threads * coarsening;

extern "C" __global__ void __launch_bounds__(threads) correlate(const float* x, float* out, int length) {
  __shared__ float tile[tile_length];
  const int own_team = threadIdx.x / team, member = threadIdx.x % team;
  const int window = blockIdx.x * teams + own_team;
  const bool has_window = own_team < teams && window < length / pool;

  // Either the tile holds all of the block's windows, or the block has one window and takes it tile by tile.
  float best = minus_infinity();
  for (int done = 0; done < pool; done += tile_length) {
    const int first = blockIdx.x * teams * pool + done;
    if (done > 0) __syncthreads();
    for (int k = 0; k < coarsening; ++k) {
      const int n = threadIdx.x + k * threads;
      tile[n] = sample(x, length, first + n);
    }
    __syncthreads();

    for (int k = 0; k < coarsening; ++k) {
      const int n = member + k * team;
      if (has_window && done + n < pool)
        best = larger(best, sum_at(tile, own_team * pool + n, x, length, first));
    }
  }
  best = team_maximum(best);
  if (has_window && member == 0) out[window] = best;
}
