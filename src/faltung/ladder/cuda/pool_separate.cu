// Two kernels. The first writes every sum to global memory, and the second reads them all back to pool them:
// three trips over an array of x's size.

#include "pool.cuh"

extern "C" __global__ void __launch_bounds__(threads) correlate(const float* x, float* sums, int length) {
  __shared__ float tile[threads];
  const int first = blockIdx.x * threads, i = first + threadIdx.x;

  tile[threadIdx.x] = sample(x, length, i);
  __syncthreads();
  if (i < length) sums[i] = sum_at(tile, threadIdx.x, x, length, first);
}

extern "C" __global__ void __launch_bounds__(threads) max_pool(const float* sums, float* out, int length) {
  const int own_team = threadIdx.x / team, member = threadIdx.x % team;
  const int window = blockIdx.x * teams + own_team;
  const bool has_window = own_team < teams && window < length / pool;

  float best = minus_infinity();
  if (has_window) {
    for (int n = member; n < pool; n += team) best = larger(best, sums[window * pool + n]);
  }
  best = team_maximum(best);
  if (has_window && member == 0) out[window] = best;
}
