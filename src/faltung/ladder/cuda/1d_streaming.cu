// The caches are told what will happen to the data. Nothing writes x while the kernel runs, so it may come by
// the read-only path. Nothing reads the results, so they should be the first to be evicted.

#include "1d_vectors.cuh"

struct Streaming {
  __device__ static float4 load(const float4* source) { return __ldg(source); }
  __device__ static void store(float4* target, float4 vector) { __stcs(target, vector); }
};

extern "C" __global__ void __launch_bounds__(threads) correlate(const float* x, float* out, int length) {
  correlate_by_vectors<Streaming>(x, out, length);
}
