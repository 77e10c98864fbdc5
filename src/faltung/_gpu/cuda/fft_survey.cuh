// For the fade exception: the group of sizes that holds the median of some thousands of
// samples from all over x.
//
//     exponents, in bins:   . . # # . # # . . . # . # # # . .
//                                               |-------|       no two empty bins in a row
//
// Leaving samples out can only open gaps, so the group that this finds lies within one of all the samples'.

#include "fft_notes.cuh"
#include "load.cuh"

constexpr int bins = 2048 / Config::exponents_per_bin, probes_per_thread = 8;

struct Shared {
  int counts[bins];
};

// An index below `length`. Those of one probe along different axes are unrelated.
DEVICE Index scattered(uint32 probe, int axis, Index length) {
  return __umulhi(probe * (golden_ratio + 0x6a09e667 * axis), least<int64>(length, 0xffffffff));
}

DEVICE double start_of(int bin) { return __longlong_as_double(int64(bin * Config::exponents_per_bin) << 52); }

extern "C" __global__ void __launch_bounds__(Config::threads)
    fft_survey(const Input* __restrict__ x, const __grid_constant__ Problem problem,
               const __grid_constant__ Weights weights, Notes* notes) {
  int* counts = shared_memory<Shared>().counts;
  for (int bin = threadIdx.x; bin < bins; bin += Config::threads) counts[bin] = 0;
  complex128 samples[probes_per_thread];
  bool is_negative = false;
#pragma unroll
  for (int i = 0; i < probes_per_thread; ++i) {
    Index sample = 0, weight = 0;
#pragma unroll
    for (int axis = 0; axis < rank; ++axis) {
      const Axis& along = problem.axes[axis];
      const uint32 probe = i * Config::threads + threadIdx.x;
      sample += scattered(probe, axis, along.length) * along.x_step;
      weight += scattered(probe, axis, along.taps) * along.tap_step +
                scattered(probe, axis, along.outputs) * along.kernel_step;
    }
    samples[i] = loaded<complex128>(problem, x[sample]);
    is_negative |= samples[i].re < 0 || convert<complex128>(weights.arrays[0][weight]).re < 0;
  }
  is_negative = __syncthreads_or(is_negative);
#pragma unroll
  for (int i = 0; i < probes_per_thread; ++i) {
    const double size = fmax(fabs(samples[i].re), fabs(samples[i].im));
    if (size > 0 && is_finite(size))
      atomicAdd(counts + (__double_as_longlong(size) >> 52) / Config::exponents_per_bin, 1);
  }
  __syncthreads();
  if (threadIdx.x >= warp_size) return;

  // The highest bin for which `test` holds, or -1.
  const auto highest = [](auto test) {
    int found = -1;
    for (int bin = threadIdx.x; bin < bins; bin += warp_size) found = test(bin) ? bin : found;
    return reduce_lanes<warp_size>(found, [](int a, int b) { return greatest(a, b); });
  };
  const auto is_occupied = [&](int bin) { return is_inside(bin, bins) && counts[bin] > 0; };
  // Each lane adds up a run of bins, so that one of them meets the median.
  constexpr int run = ceil_div(bins, warp_size);
  const int first = threadIdx.x * run;
  int own = 0;
  for (int bin = first; bin < least(first + run, bins); ++bin) own += counts[bin];
  int below = 0, median = -1;
  for (int lane = 0; lane < warp_size; ++lane) below += from_lane(own, lane) * (lane < threadIdx.x);
  const int half = (sum_lanes(own) + 1) / 2;
  for (int bin = first; bin < least(first + run, bins); below += counts[bin++]) {
    if (below < half && below + counts[bin] >= half) median = bin;
  }
  median = reduce_lanes<warp_size>(median, [](int a, int b) { return greatest(a, b); });
  const auto ends_group = [&](int bin, int way) {
    return is_occupied(bin) && !is_occupied(bin + way) && !is_occupied(bin + 2 * way);
  };
  const int low = highest([&](int bin) { return bin <= median && ends_group(bin, -1); });
  const int top = bins - 1 - highest([&](int from_top) {
                    return bins - 1 - from_top >= median && ends_group(bins - 1 - from_top, 1);
                  });
  if (threadIdx.x > 0) return;
  // A sample this near to the group would not open a gap, even if it is complex.
  notes->least_loud = fmax(2 * start_of(greatest(low - 2, 0)), Config::least_sample);
  notes->most_loud = median < 0 ? 0 : start_of(top) * (Config::gap / 2);
  notes->seems_nonnegative = !is_negative;
}
