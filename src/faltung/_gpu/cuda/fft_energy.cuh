// Adds up the energies of each large transform's blocks: a warp for each transform, in a fixed order.

#include "numbers.cuh"

extern "C" __global__ void __launch_bounds__(warp_size)
    fft_energy(const complex128* parts, int64 count, complex128* totals) {
  complex128 total = {};  // the two sums of an `Energy<double>`
#pragma unroll 8
  for (int64 part = threadIdx.x; part < count; part += warp_size)
    total = total + parts[blockIdx.x * count + part];
  total = sum_lanes(total);
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
}
