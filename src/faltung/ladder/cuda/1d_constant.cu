// The weights move to constant memory. All threads of a warp want the same weight at the same time, and the
// constant cache hands it to them without a trip through the load unit: one load a multiplication is left.
//
// Given: taps, threads.

__constant__ float weights[taps];

extern "C" __global__ void __launch_bounds__(threads) correlate(const float* x, float* out, int length) {
  const int i = blockIdx.x * threads + threadIdx.x;
  if (i + taps > length) return;

  float sum = 0;
#pragma unroll 32
  for (int j = 0; j < taps; ++j) sum += weights[j] * x[i + j];
  out[i] = sum;
}
