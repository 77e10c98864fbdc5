// The last step of the gradient in the weights: a team of lanes adds up the shares of one lag.

using Sum = Config::Sum;
using Wide = WideOf<Sum>;
constexpr int lanes = Config::lanes_per_lag;

extern "C" __global__ void __launch_bounds__(Config::threads)
    lags_total(const Wide* __restrict__ shares, Sum* __restrict__ lags, int64 count, int64 slices) {
  const int64 lag = (int64(blockIdx.x) * Config::threads + threadIdx.x) / lanes;
  // Teams past the end repeat the last lag, because every lane has to take part in a shuffle.
  const Wide* own = shares + least(lag, count - 1) * slices;
  Wide total = {};
#pragma unroll 8
  for (int slice = threadIdx.x % lanes; slice < slices; slice += lanes) total = total + own[slice];
  total = sum_lanes<lanes>(total);
  if (lag < count && threadIdx.x % lanes == 0) lags[lag] = convert<Sum>(total);
}
