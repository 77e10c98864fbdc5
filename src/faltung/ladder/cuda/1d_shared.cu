// A block copies the samples it needs into shared memory, once, and sums from there.
//
//   tile:  [ a sample for each thread | halo: taps - 1 more ]
//
// Given: taps, threads.

constexpr int tile_length = threads + taps - 1;

__constant__ float weights[taps];

extern "C" __global__ void __launch_bounds__(threads) correlate(const float* x, float* out, int length) {
  __shared__ float tile[tile_length];
  const int first = blockIdx.x * threads;

  // The halo may be many times as long as the block. Threads that have no output load their share too.
  for (int n = threadIdx.x; n < tile_length; n += threads) tile[n] = first + n < length ? x[first + n] : 0;
  __syncthreads();

  float sum = 0;
#pragma unroll 32
  for (int j = 0; j < taps; ++j) sum += weights[j] * tile[threadIdx.x + j];

  const int i = first + threadIdx.x;
  if (i + taps <= length) out[i] = sum;
}
