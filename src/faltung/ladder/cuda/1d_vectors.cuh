// The sliding window again, with every sample moved as part of a 16-byte vector: from global to shared
// memory, from there to registers, and out. The window slides by a whole vector, once for every four taps.
//
//   window:  [ the thread's run of samples | the next vector ]
//
// `Access` says how a vector comes from and goes to global memory. x and out must be aligned to 16 bytes.
//
// Given: taps, threads, run.

constexpr int width = 4;  // floats in a vector
constexpr int run_vectors = run / width;
constexpr int tile_runs = threads + (taps + run - 1) / run;
static_assert(run % width == 0, "every run must start on a vector");

__constant__ __align__(16) float weights[taps];

__device__ void unpack(float4 vector, float* values) {
  values[0] = vector.x, values[1] = vector.y, values[2] = vector.z, values[3] = vector.w;
}

// A vector that would cross the end of an array is moved a float at a time.
template <class Access>
__device__ float4 load_vector(const float* x, int i, int length) {
  if (i + width <= length) return Access::load(reinterpret_cast<const float4*>(x + i));
  return {i < length ? x[i] : 0, i + 1 < length ? x[i + 1] : 0, i + 2 < length ? x[i + 2] : 0, 0};
}

template <class Access>
__device__ void store_vector(float* out, int i, int length, const float* values) {
  if (i + width <= length) {
    Access::store(reinterpret_cast<float4*>(out + i), {values[0], values[1], values[2], values[3]});
  } else {
    for (int k = 0; k < width; ++k) {
      if (i + k < length) out[i + k] = values[k];
    }
  }
}

template <class Access>
__device__ void correlate_by_vectors(const float* x, float* out, int length) {
  __shared__ float4 tile[run_vectors][tile_runs];  // a run is a column, as before
  const int first = blockIdx.x * threads * run;

  for (int n = threadIdx.x; n < tile_runs * run_vectors; n += threads) {
    tile[n % run_vectors][n / run_vectors] = load_vector<Access>(x, first + n * width, length);
  }
  __syncthreads();

  float window[run + width], sums[run] = {};
  for (int v = 0; v < run_vectors; ++v) unpack(tile[v][threadIdx.x], window + v * width);

  // Adds the first `count` taps of the v-th vector of weights.
  const auto slide = [&](int v, int count) {
    unpack(tile[v % run_vectors][threadIdx.x + 1 + v / run_vectors], window + run);
    for (int j = 0; j < count; ++j) {
      for (int k = 0; k < run; ++k) sums[k] += weights[v * width + j] * window[j + k];
    }
    for (int k = 0; k < run; ++k) window[k] = window[k + width];
  };
#pragma unroll 8
  for (int v = 0; v < taps / width; ++v) slide(v, width);
  if (taps % width > 0) slide(taps / width, taps % width);

  const int i = first + threadIdx.x * run;
  for (int k = 0; k < run; k += width) store_vector<Access>(out, i + k, length - taps + 1, sums + k);
}
