// Before `fft_tile`, a warp looks at one sample in 256 of each transform. A NaN or a run of zeros among them
// makes it likely that the transform would be rejected, so it goes to `fft_levels` without being loaded.
//
// This launch also takes the place of clearing the notes.

#include "fft_guard.cuh"

constexpr int run_length = 8, loads = ceil_div(1 << tile_bits, 256 * warp_size);

extern "C" __global__ void __launch_bounds__(threads_per_tile)
    fft_probe(const Input* __restrict__ x, const __grid_constant__ Problem problem,
              const __grid_constant__ Tiling tiling, const __grid_constant__ Overlap overlap,
              const __grid_constant__ Guard guard, Notes* notes) {
  const uint32 thread = blockIdx.x * threads_per_tile + threadIdx.x, transform = thread / warp_size;
  for (int64 at = 4 * int64(thread); at < guard.skipped_at; at += 4 * int64(gridDim.x) * threads_per_tile)
    *notes->at<uint32>(at) = 0;
  if (transform >= tiling.tiles) return;

  const int lane = threadIdx.x % warp_size;
  const Position origin = tiling.origin(transform);
  Sample samples[tiles_per_transform][loads];
#pragma unroll
  for (int which = 0; which < tiles_per_transform; ++which) {
    const SampleLoader loader(x, problem, FftTile(problem, overlap, origin, which), 0);
#pragma unroll
    for (int load = 0; load < loads; ++load) {
      const uint32 run = (load * warp_size + lane) / run_length + 1;
      const int start = int(run * golden_ratio >> 32 - tile_bits) & -run_length;
      samples[which][load] = loader.sample_or(start + lane % run_length, convert<Sample>(Real(1)));
    }
  }
  int silent = 0;  // runs
  bool any_spoiled = false;
#pragma unroll
  for (int i = 0; i < tiles_per_transform * loads; ++i) {
    const Sample sample = samples[i / loads][i % loads];
    silent += common_to_lanes<run_length>(size_of(sample) == 0) && lane % run_length == 0;
    any_spoiled |= !is_finite(sample);
  }
  // A dark image has short runs by chance, and no empty window.
  const bool is_silent = 8 * sum_lanes(silent) > tiles_per_transform * loads * warp_size / run_length;
  any_spoiled = __any_sync(full_warp_mask, any_spoiled);
  if (lane == 0) notes->at<bool>(guard.skipped_at)[transform] = is_silent || any_spoiled;
}
