// A thread sums a run of adjacent outputs. Their windows overlap, so it keeps `run` samples in registers and
// slides them along: each tap takes one new sample from shared memory, and does `run` multiplications.
//
//   tap j:      [ s0 s1 s2 s3 s4 s5 s6 s7 ]
//   tap j + 1:     [ s1 s2 s3 s4 s5 s6 s7 s8 ]
//
// Given: taps, threads, run.

constexpr int tile_runs = threads + (taps + run - 1) / run;

__constant__ float weights[taps];

extern "C" __global__ void __launch_bounds__(threads) correlate(const float* x, float* out, int length) {
  // A run is a column. As a row, it would put the samples that a warp reads together into just four banks.
  __shared__ float tile[run][tile_runs];
  const int first = blockIdx.x * threads * run;

  for (int n = threadIdx.x; n < tile_runs * run; n += threads) {
    tile[n % run][n / run] = first + n < length ? x[first + n] : 0;
  }
  __syncthreads();

  float window[run], sums[run] = {};
  for (int k = 0; k < run; ++k) window[k] = tile[k][threadIdx.x];

  // Once this is unrolled, sliding only renames registers.
#pragma unroll 32
  for (int j = 0; j < taps; ++j) {
    for (int k = 0; k < run; ++k) sums[k] += weights[j] * window[k];
    for (int k = 0; k < run - 1; ++k) window[k] = window[k + 1];
    window[run - 1] = tile[j % run][threadIdx.x + 1 + j / run];
  }

  const int i = first + threadIdx.x * run;
  for (int k = 0; k < run; ++k) {
    if (i + k + taps <= length) out[i + k] = sums[k];
  }
}
