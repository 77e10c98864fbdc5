// The last step of the weight gradient: a team of lanes adds up one weight's partial sums.

using Accumulator = Config::Accumulator;
using Wide = WideOf<Accumulator>;
constexpr int lanes = Config::lanes_per_weight;

extern "C" __global__ void __launch_bounds__(Config::threads)
    weight_gradient_total(const Wide* __restrict__ partials, Accumulator* __restrict__ out, int64 count,
                          int64 slices) {
  const int64 weight = (int64(blockIdx.x) * Config::threads + threadIdx.x) / lanes;
  // Teams past the end repeat the last weight, because every lane has to take part in a shuffle.
  const Wide* own = partials + least(weight, count - 1) * slices;
  Wide total = {};
#pragma unroll 8
  for (int slice = threadIdx.x % lanes; slice < slices; slice += lanes) total = total + own[slice];
  total = sum_lanes<lanes>(total);
  if (weight < count && threadIdx.x % lanes == 0) out[weight] = convert<Accumulator>(total);
}
