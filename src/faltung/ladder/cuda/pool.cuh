// What both pooling stages are made of.
//
// A block's threads form teams of `team` neighbours, one team for each pooling window. A team that is smaller
// than its window walks along it. Threads left over after the last whole team only keep the barriers.
//
// Given: taps, pool, team, threads.

constexpr int teams = threads / team;

__constant__ float weights[taps];

__device__ float sample(const float* x, int length, int i) { return i >= 0 && i < length ? x[i] : 0; }

// The sum centred on tile[n], where the tile holds the samples from x[first] on. It has no halo: the blocks
// on either side load those samples at about the same time, so they are likely to be in the cache.
template <int tile_length>
__device__ float sum_at(const float (&tile)[tile_length], int n, const float* x, int length, int first) {
  float sum = 0;
  for (int j = 0; j < taps; ++j) {
    const int m = n + j - taps / 2;
    sum += weights[j] * (m >= 0 && m < tile_length ? tile[m] : sample(x, length, first + m));
  }
  return sum;
}

__device__ float minus_infinity() { return __uint_as_float(0xff800000); }

// fmaxf would hide a NaN.
__device__ float larger(float a, float b) { return a > b || a != a ? a : b; }

// The largest value of each team, for its first member. Every round folds the upper half of the candidates
// onto the lower. Rounding the half up lets a team be of any size.
__device__ float team_maximum(float value) {
  __shared__ float best[threads];
  const int t = threadIdx.x, member = t % team;
  best[t] = value;
  for (int left = team; left > 1; left = (left + 1) / 2) {
    const int half = (left + 1) / 2;
    __syncthreads();
    if (member + half < left && t < teams * team) best[t] = larger(best[t], best[t + half]);
  }
  return best[t];
}
