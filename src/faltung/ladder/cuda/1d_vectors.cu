// Vectors, moved by ordinary loads and stores.

#include "1d_vectors.cuh"

struct Ordinary {
  __device__ static float4 load(const float4* source) { return *source; }
  __device__ static void store(float4* target, float4 vector) { *target = vector; }
};

extern "C" __global__ void __launch_bounds__(threads) correlate(const float* x, float* out, int length) {
  correlate_by_vectors<Ordinary>(x, out, length);
}
