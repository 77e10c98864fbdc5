// The definition, one output a thread:  out[i] = sum over j of weights[j] * x[i + j].
// Every multiplication takes two loads from global memory.
//
// Given: taps, threads.

extern "C" __global__ void __launch_bounds__(threads)
    correlate(const float* x, float* out, int length, const float* weights) {
  const int i = blockIdx.x * threads + threadIdx.x;
  if (i + taps > length) return;

  float sum = 0;
#pragma unroll 32
  for (int j = 0; j < taps; ++j) sum += weights[j] * x[i + j];
  out[i] = sum;
}
